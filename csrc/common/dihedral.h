// The 8 flips and rotations, in the order of the ensemble-fusion paper. Even modes are upright,
// and odd ones turned: their rows are the original's columns.
#pragma once

#include "common/view.h"

namespace csu {

// Each mode's image with its flips undone: the original, or for a turned mode its transpose.
struct Unflipped {
  View upright[4], turned[4];

  Unflipped(const Views& even, const Views& odd)
      : upright{even[0], even[1].flipped(2), even[2].flipped(3), even[3].flipped(2).flipped(3)},
        turned{odd[0], odd[1].flipped(3), odd[2].flipped(2), odd[3].flipped(2).flipped(3)} {}
};

}  // namespace csu
