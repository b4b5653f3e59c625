// The order in which bands are computed, and where each row lives meanwhile.
#pragma once

#include "cpu/engine/kernel.h"

namespace csu::engine {

using Kernels = std::vector<std::unique_ptr<Kernel>>;

struct Task {
  const Kernel* kernel;
  Range bands;
};

// Depth-first: a strip of a layer is computed only when a later layer needs it, so that it is
// read while still in cache. `kernels` must be in dependency order.
std::vector<Task> order_tasks(const Kernels& kernels, int threads);

// Sets the row offsets of every value that the tasks write. A row is reused after its last
// reader, unless its value is saved. Returns the floats that the two arenas need.
std::array<int64_t, 2> place_rows(const std::vector<Task>& tasks);

}  // namespace csu::engine
