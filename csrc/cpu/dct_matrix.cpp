// Masking the DCT by matrix products. Two things spare most of their work. Even frequencies see
// only an axis's symmetric part and odd ones its antisymmetric part, which makes four problems of
// a quarter the size. And a band needs only the coefficients within its outer radius.
#include <cmath>

#include "common/dct.h"
#include "cpu/matrix.h"
#include "cpu/runs.h"

namespace csu {
namespace {

// The orthonormal DCT-II's frequencies of each parity, on the first half of an axis.
struct Basis {
  int64_t length, half;
  Matrix by_frequency[2], by_pixel[2];

  explicit Basis(int64_t length) : length(length), half((length + 1) / 2) {
    std::vector<float> wave(4 * length);
    for (int64_t i = 0; i < 4 * length; ++i)
      wave[i] = std::sqrt(2.0 / length) * std::cos(M_PI * i / (2 * length));
    for (int odd : {0, 1}) by_frequency[odd] = by_pixel[odd] = Matrix(half, half);
    for (int64_t u = 0; u < length; ++u) {
      for (int64_t x = 0, at = u; x < half; ++x, at += 2 * u) {
        if (at >= 4 * length) at -= 4 * length;
        by_frequency[u % 2][u / 2][x] = by_pixel[u % 2][x][u / 2] =
            u ? wave[at] : wave[0] * M_SQRT1_2;
      }
    }
  }

  // How many frequencies of this parity have a square of at most `limit`.
  int64_t count(int odd, int64_t limit) const {
    if (limit < 0) return 0;
    return (std::min<int64_t>(std::sqrt(static_cast<double>(limit)), length - 1) + 2 - odd) / 2;
  }
};

class PlaneMasker {
 public:
  PlaneMasker(const Basis& down, const Basis& across) : down_(down), across_(across) {
    for (Matrix* matrices : {parts_, coefficients_}) {
      for (int part = 0; part < 4; ++part) matrices[part] = Matrix(down.half, across.half);
    }
    between_ = chosen_ = parts_[0];
    rows_ = Matrix(2, across.length);
  }

  // `plane` is (1, 1, H, W). Finds the coefficients up to u² + v² = `limit`.
  void analyse(const View& plane, int64_t limit) {
    for (int64_t y = 0; y < down_.half; ++y) {
      const int64_t last = across_.length - 1;
      float *top = rows_[0], *bottom = rows_[1];
      read_row(plane, y, top);
      // A middle row or column is its own mirror image, and must count once.
      const float once = 2 * y + 1 == down_.length ? 0.5f : 1.f;
      read_row(plane, down_.length - 1 - y, bottom);
      if (last % 2 == 0) top[last / 2] *= 0.5f, bottom[last / 2] *= 0.5f;
      float *p = parts_[0][y], *q = parts_[1][y], *r = parts_[2][y], *s = parts_[3][y];
#pragma omp simd
      for (int64_t x = 0; x < across_.half; ++x) {
        butterflies(top[x] * once, top[last - x] * once, bottom[x] * once, bottom[last - x] * once,
                    p[x], q[x], r[x], s[x]);
      }
    }
    for (int part = 0; part < 4; ++part) {
      const int64_t us = down_.count(part / 2, limit), vs = across_.count(part % 2, limit);
      multiply(down_.by_frequency[part / 2], parts_[part], us, down_.half, across_.half, between_);
      multiply(between_, across_.by_pixel[part % 2], us, across_.half, vs, coefficients_[part]);
    }
  }

  // Makes what lies within the band and subtracts it, or for a low-pass, what lies below.
  void synthesise(const View& plane, Band band, bool low_pass, const View& out) {
    if (low_pass) band = {0, band.first - 1};
    for (int part = 0; part < 4; ++part) {
      const int64_t us = down_.count(part / 2, band.second),
                    vs = across_.count(part % 2, band.second);
      for (int64_t u = 0; u < us; ++u) {
        const float* from = coefficients_[part][u];
        float* to = chosen_[u];
        const int64_t square = (2 * u + part / 2) * (2 * u + part / 2);
        const int64_t first = across_.count(part % 2, band.first - 1 - square);
        std::fill_n(to, vs, 0.f);
        for (int64_t v = first, end = across_.count(part % 2, band.second - square); v < end; ++v)
          to[v] = from[v];
      }
      multiply(chosen_, across_.by_frequency[part % 2], us, vs, across_.half, between_);
      multiply(down_.by_pixel[part / 2], between_, down_.half, us, across_.half, parts_[part]);
    }
    for (int64_t y = 0; y < down_.half; ++y) {
      const int64_t last = across_.length - 1;
      float *top = rows_[0], *bottom = rows_[1];
      const float *p = parts_[0][y], *q = parts_[1][y], *r = parts_[2][y], *s = parts_[3][y];
#pragma omp simd
      for (int64_t x = 0; x < across_.half; ++x) {
        butterflies(p[x], q[x], r[x], s[x], top[x], top[last - x], bottom[x], bottom[last - x]);
      }
      write_row(plane, y, top, low_pass, out);
      write_row(plane, down_.length - 1 - y, bottom, low_pass, out);
    }
  }

 private:
  static CSU_INLINE void butterflies(float a, float b, float c, float d, float& p, float& q,
                                     float& r, float& s) {
    p = (a + b) + (c + d);
    q = (a - b) + (c - d);
    r = (a + b) - (c + d);
    s = (a - b) - (c - d);
  }
  template <class Body>
  static void along_row(const View& plane, int64_t y, const Body& body) {
    for (int64_t x = 0; x < plane.size[3]; x += kRunLength) {
      const Run run{0, 0, y, x, static_cast<int>(std::min<int64_t>(kRunLength, plane.size[3] - x))};
      body(run, RunReader(plane, run));
    }
  }
  static void read_row(const View& plane, int64_t y, float* to) {
    along_row(plane, y, [&](const Run& run, const RunReader& in) {
      for (int i = 0; i < run.length; ++i) to[run.x + i] = in[i];
    });
  }
  static void write_row(const View& plane, int64_t y, const float* made, bool keep,
                        const View& out) {
    along_row(plane, y, [&](const Run& run, const RunReader& in) {
      RunWriter to(out, run);
      for (int i = 0; i < run.length; ++i) to[i] = keep ? made[run.x + i] : in[i] - made[run.x + i];
    });
  }

  const Basis &down_, &across_;
  Matrix parts_[4], coefficients_[4], between_, chosen_, rows_;
};

}  // namespace

void dct_mask(Context context, View images, const std::vector<Band>& bands, Views masked) {
  const Basis down(images.size[2]), across(images.size[3]);
  const int64_t corner =
      (down.length - 1) * (down.length - 1) + (across.length - 1) * (across.length - 1);
  int64_t limit = 0;
  for (const auto& [low, high] : bands) limit = std::max(limit, high >= corner ? low - 1 : high);
  const int64_t count = bands.size(), channels = images.size[1];
  // Threads share a plane's bands when there are few planes, and then each analyses it.
  const auto mask_planes = [&](int, int64_t begin, int64_t end) {
    PlaneMasker masker(down, across);
    for (int64_t item = begin; item < end; ++item) {
      const auto plane_of = [&](const View& all) {
        return all.sliced(0, item / count / channels, 1).sliced(1, item / count % channels, 1);
      };
      const Band band = bands[item % count];
      if (item == begin || item % count == 0) masker.analyse(plane_of(images), limit);
      masker.synthesise(plane_of(images), band, band.second >= corner,
                        plane_of(masked[item % count]));
    }
  };
  parallel_ranges(threads_for(context.threads, images.numel() * count),
                  images.size[0] * channels * count, mask_planes);
}

}  // namespace csu
