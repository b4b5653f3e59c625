// Choices that were settled by timing: for AVX-512 on Zen 5, and for narrower vectors on Zen 2.
// They never change a run's results but by rounding, and no timing is taken at run time.
#pragma once

#include "cpu/engine/vector.h"

namespace csu::engine {

struct Tuning {
  // Tiles at a time: a multiple of every block of registers, that repays a pass over the weights.
  int batch_tiles;
  // Fetching or making a weight costs about as much as using it on so many tiles.
  int tiles_per_weight;
  // A convolution may go by outputs if it has at most so many pixels for each.
  int pixels_per_output;
  // A worker with at most so many tiles makes its own copy of float32 weights that change at every
  // step, since taking a line from another core costs more than making it.
  int most_tiles_for_own_weights;
  // Whether mixed precision may spend its allowance of error on tiles of 8×8.
  bool has_largest_tiles;
  // Whether to fetch only the very next lines that a loop needs. Further ahead, they would push
  // others out of a small L1.
  bool fetches_just_in_time;
  // Whether a weight gradient's stacks keep their rows of positions apart.
  bool has_rows_apart;
  // Whether a weight gradient never keeps its totals from batch to batch, for want of room in L2.
  bool restores_each_batch;
};

constexpr Tuning kTuning = kLanes == 16 ? Tuning{48, 10, 2, 0, false, false, false, false}
                                        : Tuning{66, 4, 8, 128, true, true, true, true};

}  // namespace csu::engine
