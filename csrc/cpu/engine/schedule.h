// The order in which bands are computed.
#pragma once

#include "cpu/engine/placement.h"

namespace csu::engine {

using Kernels = std::vector<std::unique_ptr<Kernel>>;

struct Schedule {
  Division division;
  std::vector<Task> tasks;
  std::array<int64_t, 2> arena_floats;
  std::vector<ColdRows> cold;  // for each worker, or for none
};

// Orders the work depth-first: a strip of a layer is computed only when a later layer needs it, so
// that it is read while still in cache. Also places the rows.
// `kernels` must be in dependency order.
Schedule make_schedule(const Kernels& kernels, int threads);

}  // namespace csu::engine
