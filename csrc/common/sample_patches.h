// Where a random patch lies and how it is turned.
#pragma once

#include "common/philox.h"
#include "common/view.h"

namespace csu {

// Pixel (c, y, x) of the patch is at origin + c * stride[1] + y * row_step + x * column_step.
struct PatchWalk {
  int64_t origin, row_step, column_step;
};

CSU_INLINE PatchWalk draw_patch(const View& images, const View& seed, const View& extents,
                                int64_t patch, int64_t size, bool transpose) {
  const RandomWords random = SampleDraws(seed, patch)[0];
  const int64_t image = below(random.word[0], images.size[0]);
  int64_t origin = images.offset(image), step[2];
  for (int axis = 0; axis < 2; ++axis) {
    int64_t extent = images.size[2 + axis];
    if (extents.given()) {
      extent = clamp(extents.as<int64_t>()[extents.offset(image, axis)], size, extent);
    }
    const bool flip = (random.word[3] >> axis) & 1u;
    const int64_t start = below(random.word[1 + axis], extent - size + 1);
    origin += (flip ? start + size - 1 : start) * images.stride[2 + axis];
    step[axis] = flip ? -images.stride[2 + axis] : images.stride[2 + axis];
  }
  const bool swap = transpose && (random.word[3] & 4u);
  return {origin, swap ? step[1] : step[0], swap ? step[0] : step[1]};
}

}  // namespace csu
