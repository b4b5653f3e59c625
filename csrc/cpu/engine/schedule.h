// The order in which bands are computed, and where each row lives meanwhile.
#pragma once

#include "cpu/engine/kernel.h"

namespace csu::engine {

using Kernels = std::vector<std::unique_ptr<Kernel>>;

// Between the buffers of two workers. A processor prefetches many strides past the end of one, and
// each line that it takes from another core's buffer stalls that core's next store.
constexpr int64_t kGapFloats = 1 << 18;

struct Task {
  const Kernel* kernel;
  std::array<Range, 2> bands;  // of each half
  bool waits;                  // for every worker to finish the tasks before it
};

// In the order that a worker needs them.
struct ColdRows {
  std::vector<ColdRow> rows;
  std::vector<Range> to_fetch;  // during each task
};

struct Schedule {
  Division division;
  std::vector<Task> tasks;
  std::array<int64_t, 2> arena_floats;
  std::vector<ColdRows> cold;  // for each worker, or for none
};

// Orders the work depth-first: a strip of a layer is computed only when a later layer needs it, so
// that it is read while still in cache. Also sets the row offsets of every value written; a row is
// reused after its last reader, unless its value is saved. `kernels` must be in dependency order.
Schedule make_schedule(const Kernels& kernels, int threads);

}  // namespace csu::engine
