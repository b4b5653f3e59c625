// Choices that were settled by timing: for AVX-512 on Zen 5, and for AVX2 on Zen 2, whose caches
// are smaller. The portable build follows AVX2. Nothing is timed at run time.
#pragma once

#include "cpu/engine/vector.h"

namespace csu::engine {

constexpr bool kSmallCaches = kLanes < 16;

// A multiple of the usual block of registers, and enough to repay a pass over the weights.
constexpr int kBatchTiles = kSmallCaches ? 66 : 48;
// Making a weight, or fetching one that was kept, costs about as much as using it on so many tiles.
constexpr int tiles_per_weight(bool made) { return made && kSmallCaches ? 4 : 10; }
// A convolution with more pixels than this for each output channel does not go by outputs.
constexpr int kPixelsPerOutput = kSmallCaches ? 8 : 2;
// With at most so many tiles, a worker makes its own float32 weights if they change at every step.
// Taking a line from another core costs more than making it.
constexpr int kTilesForOwnWeights = kSmallCaches ? 128 : 0;
// Whether mixed precision may spend its allowance of error on tiles of 8×8.
constexpr bool kHasLargestTiles = kLanes == 8;
// Whether loops fetch only the very next lines that they need. More would push others out of L1.
constexpr bool kFetchesJustInTime = kSmallCaches;

}  // namespace csu::engine
