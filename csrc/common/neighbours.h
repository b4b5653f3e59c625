// Neighbor2Neighbor: an ordered pair of adjacent pixels from each 2×2 cell, numbered 0 1 / 2 3.
#pragma once

#include "common/philox.h"

namespace csu {

constexpr int kCellsPerDraw = 32;

// One of the eight pairs, from the draw number `cell` / kCellsPerDraw.
CSU_INLINE int pair_of(const RandomWords& random, int64_t cell) {
  return (random.word[cell / 8 % 4] >> (cell % 8 * 4)) & 7u;
}

// The pairs are (0,1) (0,2) (1,3) (2,3) (1,0) (2,0) (3,1) (3,2): a hex digit each, lowest first.
CSU_INLINE int first_of(int pair) { return (0x33212100u >> (4 * pair)) & 3u; }
CSU_INLINE int second_of(int pair) { return (0x21003321u >> (4 * pair)) & 3u; }

// By masks, since GCC turns the four corners' selects into branches on the random pair.
CSU_INLINE float spread_to(int corner, int pair, float first, float second) {
  return bit_cast<float>((bit_cast<int32_t>(first) & -int32_t{corner == first_of(pair)}) |
                         (bit_cast<int32_t>(second) & -int32_t{corner == second_of(pair)}));
}

}  // namespace csu
