#include "common/dct.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

__device__ Complex phase(int64_t frequency, int64_t length) {
  Complex z;
  sincospif(-static_cast<float>(frequency) / (2 * length), &z.im, &z.re);
  return z;
}

void copy_view(const Context& context, View from, View to) {
  launch_over(context, to, [=] __device__(const Element& at) { at.write(to, at.read(from)); });
}

}  // namespace

void dct_reorder(Context context, View images, bool inverse, View reordered) {
  reorder_for_fft(images, inverse, reordered,
                  [&](const View& from, const View& to) { copy_view(context, from, to); });
}

void dct_mask_spectrum(Context context, View spectrum, int64_t width, Band band, View masked) {
  const int64_t height = spectrum.size[1], bins = spectrum.size[2];
  const int64_t low = band.first, high = band.second;
  View shape;
  shape.size[0] = spectrum.size[0];
  shape.size[2] = height;
  shape.size[3] = bins;
  launch_over(context, shape, [=] __device__(const Element& at) {
    const Complex* plane = spectrum.as<Complex>() + at.n * height * bins;
    masked.as<Complex>()[(at.n * height + at.y) * bins + at.x] =
        masked_bin(plane[at.y * bins + at.x], plane[(height - at.y) % height * bins + at.x],
                   phase(at.y, height), phase(at.x, width), at.y, at.x, height, width, low, high);
  });
}

}  // namespace csu
