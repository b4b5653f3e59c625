// Where each row lives while the tasks run, and which rows will have left the caches.
#pragma once

#include "cpu/engine/task.h"

namespace csu::engine {

// Between the buffers of two workers. A processor prefetches many strides past the end of one, and
// each line that it takes from another core's buffer stalls that core's next store.
constexpr int64_t kGapFloats = 1 << 18;

// Sets the row offsets of every value written, and returns the floats of both arenas. A row is
// reused after its last reader, unless its value is saved. `row_members` is how many workers of a
// team share out the rows of a task.
std::array<int64_t, 2> place_rows(const std::vector<Task>& tasks, int groups, int row_members);

// In the order that a worker needs them.
struct ColdRows {
  std::vector<ColdRow> rows;
  std::vector<Range> to_fetch;  // during each task
};

// For each worker, where each team is one worker.
std::vector<ColdRows> find_cold_rows(const std::vector<Task>& tasks, Division division);

}  // namespace csu::engine
