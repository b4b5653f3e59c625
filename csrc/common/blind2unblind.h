// Blind2Unblind's 16 masks. Between them they hide each pixel once.
#pragma once

#include "common/scalar.h"

namespace csu {

constexpr int kMasks = 16;

CSU_INLINE int mask_hiding(int64_t y, int64_t x) { return static_cast<int>((y & 3) * 4 + (x & 3)); }

// at(dy, dx) gives a neighbour, or zero beyond the edge as in the paper's code.
template <class At>
CSU_INLINE float interpolated(const At& at) {
  const float sides = at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1);
  return (2.f * sides + (at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1))) * (1.f / 12);
}

}  // namespace csu
