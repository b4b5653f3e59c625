// Gaussian and Poisson noise. A draw serves four elements, 16 apart, so vector lanes never mix.
#pragma once

#include <cmath>

#include "common/philox.h"

namespace csu {

constexpr int kNoiseLanes = 16, kNoiseGroup = 4 * kNoiseLanes;
constexpr float kFewPhotons = 12.f;
constexpr int kMostCounted = 40;  // a mean under kFewPhotons passes this once in 10^10

enum NoiseStream { kReadNoise, kManyPhotons, kFewPhotonsStream };

CSU_INLINE uint64_t noise_draw(int64_t group, int lane, NoiseStream stream) {
  return static_cast<uint64_t>(group * kNoiseLanes + lane) * 4 + stream;
}

// In (0, 1), on a grid of 2^23.
CSU_INLINE float uniform(uint32_t word) {
  return (static_cast<float>(static_cast<int32_t>(word >> 9)) + 0.5f) * 0x1p-23f;
}

// Series in place of libm, whose calls would keep the loops scalar.
CSU_INLINE float logarithm(float x) {
  const int32_t exponent = (bit_cast<int32_t>(x) - 0x3f3504f3) >> 23;  // leaves √½ ≤ m < √2
  const float m = bit_cast<float>(bit_cast<int32_t>(x) - exponent * (1 << 23));
  const float s = (m - 1.f) / (m + 1.f), q = s * s;
  const float series = 1.f + q * (1.f / 3 + q * (1.f / 5 + q * (1.f / 7 + q * (1.f / 9))));
  return exponent * 0.69314718f + 2.f * s * series;
}

struct Normals {
  float first, second;
};

// Box and Muller, at the angle 2π(u - ½). Its half is small enough for short series.
CSU_INLINE Normals normals(uint32_t for_radius, uint32_t for_angle) {
  const float radius = sqrtf(-2.f * logarithm(uniform(for_radius)));
  const float half = 3.14159265f * (uniform(for_angle) - 0.5f), q = half * half;
  float sine = 1.f, cosine = 1.f;
  CSU_UNROLL
  for (int term = 12; term > 0; term -= 2) {
    sine = 1.f - sine * q * (1.f / (term * (term + 1)));
    cosine = 1.f - cosine * q * (1.f / (term * (term - 1)));
  }
  sine *= half;
  return {radius * (cosine * cosine - sine * sine), radius * 2.f * sine * cosine};
}

// The Poisson quantile at a normal's, by the Cornish-Fisher expansion (Giles 2016).
CSU_INLINE float many_photons(float mean, float z) {
  const float root = sqrtf(mean), skew = 1.f / 3 + z * z * (1.f / 6);
  const float count = floorf(mean + (root * z + skew - z * (2.f + z * z) / (72.f * root)));
  return count < 0.f ? 0.f : count;
}

// Inverts the distribution a count at a time. `left` starts as a uniform, `term` as exp(-mean).
CSU_INLINE void count_photon(float mean, int number, float& left, float& term, float& count) {
  left -= term;
  term *= mean * (1.f / number);
  // Rounding can leave a little over once the terms have died out.
  count += left > 0.f && term > 1e-8f ? 1.f : 0.f;
}

// No light below zero. NaN passes through.
CSU_INLINE float mean_photons(float clean, float gain) {
  return clean < 0.f || !(gain > 0.f) ? 0.f : clean / gain;
}

CSU_INLINE float photographed(float clean, float gain, float photons, float sigma, float z) {
  return (gain > 0.f ? gain * photons : clean) + sigma * z;
}

}  // namespace csu
