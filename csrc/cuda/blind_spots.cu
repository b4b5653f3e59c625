#include "common/blind_spots.h"
#include "cuda/launch.cuh"

namespace csu {

void blind_spot_mask(Context context, Views images, View seed, View footprint, Extent box,
                     Extent window, bool median, Views masked, View spots, View hidden) {
  const BlindSpots rule(images, seed, footprint, box, window, median, masked, spots, hidden);
  launch_over(context, spots, [=] __device__(const Element& at) {
    spots.as<uint8_t>()[spots.offset(at.n, at.c, at.y, at.x)] = 0;
    hidden.as<uint8_t>()[hidden.offset(at.n, at.c, at.y, at.x)] = 0;
    for (Element pixel{0, at.c, at.y, at.x}; pixel.n < images.first.size[0]; ++pixel.n) {
      pixel.write(masked[at.n], pixel.read(images[at.n]));
    }
  });
  using Point = BlindSpots::Point;
  launch_over(context, rule.boxes(), [=] __device__(const Element& at) {
    rule.for_each_hidden(at.n, {{at.c, at.y, at.x}}, [&](const Point& spot, const Point& pixel) {
      rule.mark(at.n, spot, pixel);
    });
  });
  launch_over(context, rule.boxes(), [=] __device__(const Element& at) {
    rule.for_each_hidden(at.n, {{at.c, at.y, at.x}},
                         [&](const Point&, const Point& pixel) { rule.fill(at.n, pixel); });
  });
}

}  // namespace csu
