// Scalar arithmetic shared by host and device. All of it is branch-free, so that loops vectorise.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define CSU_INLINE __host__ __device__ __forceinline__
#define CSU_UNROLL
#else
#define CSU_INLINE inline __attribute__((always_inline))
#define CSU_UNROLL _Pragma("GCC unroll 16")
#endif

namespace csu {

template <class To, class From>
CSU_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// NaN passes through.
template <class T>
CSU_INLINE T clamp(T x, T low, T high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

CSU_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// exp(x) for |x| < 87, within 3e-7. libm's expf would keep the loop around it scalar.
CSU_INLINE float bounded_exp(float x) {
  constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: the sum's low bits hold round(x / ln 2)
  const float shifted = x * 1.44269504f + kRounder;
  const float k = shifted - kRounder;
  const float r = (x - k * 0.693359375f) + k * 2.12194440e-4f;  // ln 2 in two parts
  const float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
  const float series = 1.f + r * (1.f + r * (0.5f + r * tail));
  return series * bit_cast<float>((bit_cast<uint32_t>(shifted) + 127u) << 23);
}

CSU_INLINE float from_bfloat16(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }

CSU_INLINE uint16_t to_bfloat16(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  const uint32_t nearest_even = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  return static_cast<uint16_t>(x == x ? nearest_even : 0x7fc0u);
}

CSU_INLINE float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffu;
  const uint32_t rebias = magnitude >= 0x7c00u ? 224u << 23 : 112u << 23;
  const uint32_t subnormal = bit_cast<uint32_t>(static_cast<int32_t>(magnitude) * 0x1p-24f);
  const uint32_t widened = magnitude < 0x400u ? subnormal : (magnitude << 13) + rebias;
  return bit_cast<float>(widened | (bits & 0x8000u) << 16);
}

CSU_INLINE uint16_t to_float16(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7fffffffu;
  // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds for us.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  const uint32_t normal = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  uint32_t narrowed = magnitude < (113u << 23) ? subnormal : normal;
  narrowed = magnitude >= (143u << 23) ? 0x7c00u : narrowed;
  narrowed = magnitude > 0x7f800000u ? 0x7e00u : narrowed;
  return static_cast<uint16_t>(narrowed | ((bits >> 16) & 0x8000u));
}

}  // namespace csu
