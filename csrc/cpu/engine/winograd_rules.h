// Winograd's F(m, 3) along one axis (Lavin and Gray 2016): m outputs from m + 2 products, one at
// each of the points 0, m / 2 pairs ±p, and ∞, in that order.
#pragma once

#include <array>

#include "cpu/engine/vector.h"

namespace csu::engine {

template <int kTile>
struct WinogradRules {
  static_assert(kTile == 4 || kTile == 6 || kTile == 8);
  static constexpr int kSide = kTile + 2, kPairs = kTile / 2;

  // Each position filters the inputs with the polynomial that is zero at all the other points.
  static CSU_INLINE void input(const Vector* d, Vector* out) {
    // Nearly all of them have the factor x² - 1, which takes no multiplier.
    Vector steps[kTile];
    CSU_UNROLL
    for (int i = 0; i < kTile; ++i) steps[i] = d[i + 2] - d[i];
    out[0] = filtered<kPairs>(steps);
    for_each_constant<kPairs>([&](auto pair) __attribute__((always_inline)) {
      const Vector* from = pair == 0 ? d : steps;
      butterfly(filtered<pair>(from + 2), kPower<pair, 1>, filtered<pair>(from + 1),
                out + 1 + 2 * pair);
    });
    out[kSide - 1] = filtered<kPairs>(steps + 1);
  }

  // Less the factor `weight_scale`.
  static CSU_INLINE void weight(const Vector* w, Vector* out) { evaluate<3>(w, out); }
  static CSU_INLINE float weight_scale(int position) {
    constexpr auto kScales = weight_scales();
    return kScales[position];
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
    CSU_UNROLL
    for (int i = 0; i < kSide; ++i) scaled[i] = u[i] * weight_scale(i);
    combine<3>(scaled, out);
  }
  static CSU_INLINE void output_adjoint(const Vector* g, Vector* out) { evaluate<kTile>(g, out); }

 private:
  // These points amplify rounding about 10, 20 and 170 times. That is near the least for any that
  // include ±1, which sum a tile and cancel an upsampled one.
  static constexpr float power(int pair, int exponent) {
    constexpr double kFew[] = {1, 2, 0.5, 0}, kMany[] = {1, 0.75, 0.40625, 2.75};
    double result = 1;
    for (; exponent > 0; --exponent) result *= (kTile < 8 ? kFew : kMany)[pair];
    return result;
  }
  // The coefficients, by powers of x², of the product of x² - p² over the pairs from `first` on,
  // but one.
  static constexpr std::array<double, kPairs + 1> roots_but(int left_out, int first = 0) {
    std::array<double, kPairs + 1> terms = {1};
    for (int pair = first; pair < kPairs; ++pair) {
      if (pair == left_out) continue;
      for (int i = kPairs; i >= 0; --i)
        terms[i] = (i ? terms[i - 1] : 0) - power(pair, 2) * terms[i];
    }
    return terms;
  }
  // One over each of `input`'s polynomials at its own point.
  static constexpr std::array<float, kSide> weight_scales() {
    std::array<float, kSide> scales = {float(1 / roots_but(kPairs)[0])};
    for (int pair = 0; pair < kPairs; ++pair) {
      double value = 0;
      for (int i = kPairs; i >= 0; --i) value = value * power(pair, 2) + roots_but(pair)[i];
      scales[1 + 2 * pair] = scales[2 + 2 * pair] = 1 / (2 * power(pair, 2) * value);
    }
    scales[kSide - 1] = 1;
    return scales;
  }
  // By the product of x² - p² over all pairs but ±1 and kLeftOut.
  template <int kLeftOut>
  static CSU_INLINE Vector filtered(const Vector* d) {
    constexpr int kDegree = kPairs - 1 - (kLeftOut > 0 && kLeftOut < kPairs);
    Vector sum = d[2 * kDegree];
    for_each_constant<kDegree>([&](auto i) __attribute__((always_inline)) {
      constexpr float kTerm = roots_but(kLeftOut, 1)[i];
      sum += kTerm * d[2 * i];
    });
    return sum;
  }
  static CSU_INLINE void butterfly(Vector even, float factor, Vector odd, Vector* out) {
    out[0] = even + factor * odd;
    out[1] = even - factor * odd;
  }

  template <int kPair, int kExponent>
  static constexpr float kPower = power(kPair, kExponent);

  // A polynomial's values at the points.
  template <int kTerms>
  static CSU_INLINE void evaluate(const Vector* terms, Vector* out) {
    out[0] = terms[0];
    for_each_constant<kPairs>([&](auto pair) __attribute__((always_inline)) {
      Vector halves[2] = {terms[0], terms[1]};
      for_each_constant<kTerms - 2>([&](auto i) __attribute__((always_inline)) {
        halves[i % 2] += kPower<pair, i + 2 - i % 2> * terms[i + 2];
      });
      butterfly(halves[0], kPower<pair, 1>, halves[1], out + 1 + 2 * pair);
    });
    out[kSide - 1] = terms[kTerms - 1];
  }

  // The adjoint of `evaluate`.
  template <int kTerms>
  static CSU_INLINE void combine(const Vector* values, Vector* out) {
    for_each_constant<kPairs>([&](auto pair) __attribute__((always_inline)) {
      Vector halves[2];
      butterfly(values[1 + 2 * pair], 1.f, values[2 + 2 * pair], halves);
      for_each_constant<kTerms>([&](auto i) __attribute__((always_inline)) {
        out[i] = pair == 0 ? halves[i % 2] : out[i] + kPower<pair, i> * halves[i % 2];
      });
    });
    out[0] += values[0];
    out[kTerms - 1] += values[kSide - 1];
  }
};

}  // namespace csu::engine
