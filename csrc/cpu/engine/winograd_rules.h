// Winograd's F(m, 3) along one axis (Lavin and Gray 2016): m outputs from m + 2 products, one at
// each of the points 0, ±1, ±2, (±1/2 if m = 6) and ∞, in that order.
#pragma once

#include "cpu/engine/vector.h"

namespace csu::engine {

template <int kTile>
struct WinogradRules {
  static_assert(kTile == 4 || kTile == 6);
  static constexpr int kSide = kTile + 2, kPairs = kTile / 2;

  static CSU_INLINE void input(const Vector* d, Vector* out) {
    if constexpr (kTile == 4) {
      const Vector even = d[4] - d[2], odd = d[3] - d[1];
      out[0] = 4.f * (d[0] - d[2]) + even;
      butterfly(d[4] - 4.f * d[2], 1.f, d[3] - 4.f * d[1], out + 1);
      butterfly(even, 2.f, odd, out + 3);
      out[5] = (d[5] - d[3]) - 4.f * odd;
    } else {
      out[0] = (d[0] - d[6]) + 5.25f * (d[4] - d[2]);
      butterfly(d[2] + d[6] - 4.25f * d[4], 1.f, d[1] + d[5] - 4.25f * d[3], out + 1);
      butterfly(d[6] + 0.25f * d[2] - 1.25f * d[4], 0.5f, d[1] - 5.f * d[3] + 4.f * d[5], out + 3);
      butterfly(d[6] + 4.f * d[2] - 5.f * d[4], 0.5f, d[5] - 5.f * d[3] + 4.f * d[1], out + 5);
      out[7] = (d[7] - d[1]) + 5.25f * (d[3] - d[5]);
    }
  }

  // Less the factor `weight_scale`.
  static CSU_INLINE void weight(const Vector* w, Vector* out) { evaluate<3>(w, out); }
  static constexpr float weight_scale(int position) {
    constexpr float kFour[] = {1.f / 4, -1.f / 6, 1.f / 24, 1.f};
    constexpr float kSix[] = {1.f, -2.f / 9, 1.f / 90, 32.f / 45, 1.f};
    return (kTile == 4 ? kFour : kSix)[(position + 1) / 2];
  }
  // The sum of the squares of what `weight` multiplies the taps by.
  static constexpr float weight_gain(int position) {
    const int pair = (position - 1) / 2;
    return position == 0 || pair == kPairs ? 1.f : 1.f + power(pair, 2) + power(pair, 4);
  }
  static CSU_INLINE void output(const Vector* m, Vector* out) { combine<kTile>(m, out); }

  // Their adjoints.
  static CSU_INLINE void weight_adjoint(const Vector* u, Vector* out) {
    Vector scaled[kSide];
    for (int i = 0; i < kSide; ++i) scaled[i] = u[i] * weight_scale(i);
    combine<3>(scaled, out);
  }
  static CSU_INLINE void output_adjoint(const Vector* g, Vector* out) { evaluate<kTile>(g, out); }

 private:
  static constexpr float power(int pair, int exponent) {
    return pair == 0 ? 1.f : pair == 1 ? 1 << exponent : 1.f / (1 << exponent);
  }
  static CSU_INLINE void butterfly(Vector even, float factor, Vector odd, Vector* out) {
    out[0] = even + factor * odd;
    out[1] = even - factor * odd;
  }

  // A polynomial's values at the points.
  template <int kTerms>
  static CSU_INLINE void evaluate(const Vector* terms, Vector* out) {
    out[0] = terms[0];
#pragma GCC unroll 3
    for (int pair = 0; pair < kPairs; ++pair) {
      Vector halves[2] = {terms[0], terms[1]};
#pragma GCC unroll 4
      for (int i = 2; i < kTerms; ++i) halves[i % 2] += power(pair, i - i % 2) * terms[i];
      butterfly(halves[0], power(pair, 1), halves[1], out + 1 + 2 * pair);
    }
    out[kSide - 1] = terms[kTerms - 1];
  }

  // The adjoint of `evaluate`.
  template <int kTerms>
  static CSU_INLINE void combine(const Vector* values, Vector* out) {
#pragma GCC unroll 3
    for (int pair = 0; pair < kPairs; ++pair) {
      Vector halves[2];
      butterfly(values[1 + 2 * pair], 1.f, values[2 + 2 * pair], halves);
#pragma GCC unroll 6
      for (int i = 0; i < kTerms; ++i) {
        out[i] = pair == 0 ? halves[i % 2] : out[i] + power(pair, i) * halves[i % 2];
      }
    }
    out[0] += values[0];
    out[kTerms - 1] += values[kSide - 1];
  }
};

}  // namespace csu::engine
