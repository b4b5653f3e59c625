#include "common/blind_spots.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

using Point = BlindSpots::Point;

// The driver reserves a kernel's stack for every thread that the GPU can hold. So only a median
// of a larger window than this, 11² or 5³, gets the kernel with room for any.
constexpr int kUsualWindowPixels = 125;

template <int kMost>
void fill_hidden(const Context& context, const BlindSpots rule) {
  launch_over(context, rule.boxes(), [=] __device__(const Element& at) {
    rule.for_each_hidden(at.n, {{at.c, at.y, at.x}},
                         [&](const Point&, const Point& pixel) { rule.fill<kMost>(at.n, pixel); });
  });
}

}  // namespace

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
  launch_over(context, rule.boxes(), [=] __device__(const Element& at) {
    rule.for_each_hidden(at.n, {{at.c, at.y, at.x}}, [&](const Point& spot, const Point& pixel) {
      rule.mark(at.n, spot, pixel);
    });
  });
  if (median && window[0] * window[1] * window[2] > kUsualWindowPixels) {
    fill_hidden<kMostWindowPixels>(context, rule);
  } else {
    fill_hidden<kUsualWindowPixels>(context, rule);
  }
}

}  // namespace csu
