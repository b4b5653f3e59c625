// Transposing in square blocks that stay in registers.
#pragma once

#include <algorithm>

#include "common/scalar.h"

namespace csu {

// to[y * to_pitch + x] = from[x * from_pitch + y], for `height` rows y of `width` elements x.
// A pitch may be negative.
template <class T>
void transpose(const T* from, int64_t from_pitch, T* to, int64_t to_pitch, int64_t height,
               int64_t width) {
  constexpr int kSide = 16, kHalf = kSide * kSide / 2;
  const auto interleave = [](const T* halves, T* mixed) {
    for (int i = 0; i < kHalf; ++i) mixed[2 * i] = halves[i], mixed[2 * i + 1] = halves[kHalf + i];
  };
  for (int64_t x = 0; x < width; x += kSide) {
    for (int64_t y = 0; y < height; y += kSide) {
      const T* in = from + x * from_pitch + y;
      T* out = to + y * to_pitch + x;
      if (x + kSide > width || y + kSide > height) {
        for (int64_t i = 0; i < std::min<int64_t>(kSide, height - y); ++i) {
          for (int64_t j = 0; j < std::min<int64_t>(kSide, width - x); ++j) {
            out[i * to_pitch + j] = in[j * from_pitch + i];
          }
        }
        continue;
      }
      // Interleaving the halves rotates the bits of each index, so four rounds swap x and y.
      alignas(64) T block[2 * kHalf], spare[2 * kHalf];
      for (int i = 0; i < kSide; ++i)
        memcpy(block + i * kSide, in + i * from_pitch, kSide * sizeof(T));
      for (int pair = 0; pair < 2; ++pair) interleave(block, spare), interleave(spare, block);
      for (int i = 0; i < kSide; ++i)
        memcpy(out + i * to_pitch, block + i * kSide, kSide * sizeof(T));
    }
  }
}

}  // namespace csu
