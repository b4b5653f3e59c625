#include <cmath>

#include "common/dct.h"
#include "cpu/runs.h"

namespace csu {
namespace {

Complex phase(int64_t frequency, int64_t length) {
  const double angle = -M_PI * frequency / (2 * length);
  return {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
}

}  // namespace

void dct_reorder(Context context, View images, bool inverse, View reordered) {
  reorder_for_fft(images, inverse, reordered,
                  [&](const View& from, const View& to) { copy_view(from, to, context.threads); });
}

// Spectra are contiguous float32, of shape (planes, height, width / 2 + 1, 2).
void dct_mask_spectrum(Context context, View spectrum, int64_t width, Band band, View masked) {
  const int64_t height = spectrum.size[1], bins = spectrum.size[2];
  std::vector<Complex> across(bins);
  for (int64_t v = 0; v < bins; ++v) across[v] = phase(v, width);
  const auto mask_rows = [&](int, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t u = row % height;
      const Complex down = phase(u, height), *own = spectrum.as<Complex>() + row * bins;
      const Complex* mirrored = own + ((height - u) % height - u) * bins;
      Complex* __restrict out = masked.as<Complex>() + row * bins;
      for (int64_t v = 0; v < bins; ++v) {
        const auto [re, im] = masked_bin(own[v], mirrored[v], down, across[v], u, v, height, width,
                                         band.first, band.second);
        out[v].re = re;
        out[v].im = im;
      }
    }
  };
  parallel_ranges(threads_for(context.threads, spectrum.numel()), spectrum.size[0] * height,
                  mask_rows);
}

}  // namespace csu
