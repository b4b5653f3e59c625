// Weight gradients' products in bfloat16, where each lane holds a channel of two tiles.
#pragma once

#include "cpu/engine/vector.h"

namespace csu::engine {

#if defined(__AVX512F__)
inline bool processor_has_brain_floats() { return __builtin_cpu_supports("avx512bf16"); }

// For `correlate`.
struct BrainFloatProducts {
  static CSU_INLINE void add(Vector& sums, const float* input, Vector gradients) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(broadcast_bits(input)), "v"(gradients));
  }
};

// A stack that rounds each two tiles into the room of one.
template <class Tiles>
struct Pairs {
  Tiles pairs;
  int first_tile = 0;

  Pairs from(int bundle, int tile) const { return {pairs.from(bundle, 0), first_tile + tile}; }
  template <int kCount>
  CSU_INLINE void put(int vector, int tile, int position, const Vector (&values)[kCount]) const {
    constexpr uint32_t kHalf = 0x8000;
    tile += first_tile;
    float* to = pairs.at(vector, tile >> 1, position);
    if (tile & 1) {
      CSU_UNROLL
      for (int i = 0; i < kCount; ++i, to += kLanes) {
        store(to, (Vector)((Bits)load(to) | (((Bits)values[i] + kHalf) & 0xffff0000)));
      }
    } else {
      CSU_UNROLL
      for (int i = 0; i < kCount; ++i, to += kLanes)
        store(to, (Vector)(((Bits)values[i] + kHalf) >> 16));
    }
  }
};
#else
inline bool processor_has_brain_floats() { return false; }
#endif

}  // namespace csu::engine
