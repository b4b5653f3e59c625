// Matrix products leave memory idle, and the rest of a layer waits for it. So the products fetch
// the rows that the next tasks will need and that no cache is likely to hold.
#pragma once

#include <algorithm>

#include "cpu/engine/vector.h"

namespace csu::engine {

struct ColdRow {
  bool saved;  // which arena it is in
  int64_t offset, floats;
};

// One worker's way through its cold rows.
class alignas(64) Lookahead {
 public:
  // From now on, fetches those from `first` to `last` that it has not yet fetched.
  void allow(float* const* arenas, const ColdRow* first, const ColdRow* last) {
    if (!row_ || row_ <= first) row_ = first, next_ = end_;
    arenas_[0] = arenas[0], arenas_[1] = arenas[1], last_ = last;
  }

  // During `products` vector products. Memory gives about a line for every 24 lines of them.
  CSU_INLINE void fetch(int64_t products) {
    if (next_ == end_) {
      if (row_ >= last_) return;
      next_ = arenas_[row_->saved] + row_->offset;
      end_ = next_ + row_->floats;
      ++row_;
    }
    const float* line = next_;
    next_ += std::min<int64_t>(end_ - line, products / (24 * kLineFloats / kLanes) * kLineFloats);
    for (const float* stop = next_; line != stop; line += kLineFloats)
      __builtin_prefetch(line, 0, 1);
  }

 private:
  const float *next_ = nullptr, *end_ = nullptr, *arenas_[2] = {};
  const ColdRow *row_ = nullptr, *last_ = nullptr;
};

}  // namespace csu::engine
