// Masking an image's DCT through one FFT of the same size (Makhoul 1980).
#pragma once

#include "common/kernels.h"

namespace csu {

CSU_INLINE bool in_band(int64_t u, int64_t v, int64_t low, int64_t high) {
  return u * u + v * v >= low && u * u + v * v <= high;
}

// The FFT takes each axis's even pixels in order, then its odd ones backwards. Calls
// copy(from, to) for each of the four parts.
template <class Copy>
void reorder_for_fft(const View& from, bool inverse, const View& to, const Copy& copy) {
  for (int parity = 0; parity < 4; ++parity) {
    View natural = inverse ? to : from, reordered = inverse ? from : to;
    for (int dim : {2, 3}) {
      const int64_t odd = (parity >> (dim - 2)) & 1, length = from.size[dim];
      const int64_t count = (length + 1 - odd) / 2;
      natural = natural.sliced(dim, odd, count, 2);
      reordered =
          odd ? reordered.sliced(dim, length - 1, count, -1) : reordered.sliced(dim, 0, count);
    }
    inverse ? copy(reordered, natural) : copy(natural, reordered);
  }
}

struct Complex {
  float re, im;

  CSU_INLINE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  CSU_INLINE Complex conjugate() const { return {re, -im}; }
};

// Bins (u, v) and (-u, v) together hold four DCT coefficients. `down` is exp(-iπu / 2H), and
// `across` is exp(-iπv / 2W). Returns bin (u, v) with the band's coefficients removed.
CSU_INLINE Complex masked_bin(Complex bin, Complex mirrored, Complex down, Complex across,
                              int64_t u, int64_t v, int64_t height, int64_t width, int64_t low,
                              int64_t high) {
  const Complex a = down * across * bin, b = down.conjugate() * across * mirrored;
  const auto kept = [&](int64_t row, int64_t column, float twice) {
    return in_band(row, column, low, high) ? 0.f : 0.5f * twice;
  };
  const float re = kept(u, v, a.re + b.re) - kept(height - u, width - v, b.re - a.re);
  const float im = kept(u, width - v, a.im + b.im) - kept(height - u, v, b.im - a.im);
  return (down * across).conjugate() * Complex{re, im};
}

}  // namespace csu
