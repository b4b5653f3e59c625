// Where a batch of transformed tiles lies. Every stride within a block of registers is a constant.
#pragma once

#include <algorithm>

#include "cpu/engine/vector.h"

namespace csu::engine {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;  // of outputs, in a block of registers

// Vectors of channels that lie side by side. A product reads one position of many tiles, so a cache
// line that held several positions would take room in L1 for nothing.
constexpr int kBundle = std::min(kLineFloats / kLanes, kPanelVectors);
constexpr int kBundleFloats = kBundle * kLanes;

inline int bundles_for(int64_t channels) { return ceil_div(channels, kBundleFloats); }

// Transformed tiles, laid out [bundle of channels][tile][position][channel]. With kRow, each row of
// so many positions lies apart instead, so that one position of many tiles takes few pages.
template <int kPositions, int kRow = 0>
struct Stack {
  static constexpr int kTileStride = (kRow ? kRow | 1 : kPositions) * kBundleFloats;

  float* data;
  int64_t bundle_stride, row_stride;

  // There is room for whole groups of kLanes tiles. An odd number of cache lines between rows, and
  // between bundles, spreads them over the cache's sets.
  static Stack of(float* data, int tiles) {
    const auto spread = [](int64_t floats) {
      return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
    };
    const int64_t row = spread(tiles * kTileStride + kLanes * kBundleFloats);
    return {data, kRow ? spread(row * kRow) : row, row};
  }

  CSU_INLINE float* at(unsigned vector, int tile, unsigned position = 0) const {
    float* found =
        data + vector / kBundle * bundle_stride + vector % kBundle * kLanes + tile * kTileStride;
    if constexpr (kRow > 0) found += position / kRow * row_stride, position %= kRow;
    return found + position * kBundleFloats;
  }
  Stack from(int bundle, int tile, int position = 0) const {
    return {at(bundle * kBundle, tile, position), bundle_stride, row_stride};
  }
  // Transforms write through this, so that they can fill other kinds of stack too.
  template <int kCount>
  CSU_INLINE void put(int vector, int tile, int position, const Vector (&values)[kCount]) const {
    float* to = at(vector, tile, position);
    CSU_UNROLL
    for (int i = 0; i < kCount; ++i) store(to + i * kBundleFloats, values[i]);
  }
};

}  // namespace csu::engine
