#include "common/blind_spots.h"
#include "cuda/launch.cuh"

namespace csu {

void blind_spot_mask(Context context, Views images, View seed, View footprint, Extent box,
                     Extent window, bool median, Views masked, View spots, View hidden) {
  const BlindSpots rule(images, seed, footprint, box, window, median, masked, spots, hidden);
  launch_over(context, rule.boxes(),
              [=] __device__(const Element& at) { rule.mark(at.n, {{at.c, at.y, at.x}}); });
  launch_over(context, rule.boxes(),
              [=] __device__(const Element& at) { rule.fill(at.n, {{at.c, at.y, at.x}}); });
}

}  // namespace csu
