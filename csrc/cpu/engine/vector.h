// The widest vector of the instruction set that this module is built for.
#pragma once

#include <utility>

#include "common/scalar.h"

namespace csu::engine {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

constexpr int kLineFloats = 16;  // in a cache line

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using UnalignedVector = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(4)));
using Integers = int32_t __attribute__((vector_size(sizeof(Vector))));
using Bits = uint32_t __attribute__((vector_size(sizeof(Vector))));

CSU_INLINE Vector load(const float* from) {
  return *reinterpret_cast<const UnalignedVector*>(from);
}
CSU_INLINE void store(float* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }
// With no arithmetic, so the float may hold two 16-bit numbers.
CSU_INLINE Vector broadcast_bits(const float* from) {
  uint32_t bits;
  memcpy(&bits, from, sizeof bits);
  return (Vector)(Bits{} | bits);
}
// A slope of zero turns -inf into 0, not NaN.
CSU_INLINE Vector leaky(Vector x, float slope) {
  return x < 0.f ? (Vector)((Integers)(x * slope) & -int{slope != 0.f}) : x;
}

constexpr std::make_integer_sequence<int, kLanes> kEachLane;

template <int... kLane>
CSU_INLINE Integers as_integers(std::integer_sequence<int, kLane...>) {
  return Integers{kLane...};
}
CSU_INLINE Integers lane_numbers() { return as_integers(kEachLane); }

// Every other lane of `a` and then of `b`, from lane kFirst.
template <int kFirst, int... kLane>
CSU_INLINE Vector alternate_lanes(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kFirst + 2 * kLane)...);
#else
  return __builtin_shuffle(a, b, Integers{(kFirst + 2 * kLane)...});
#endif
}

// Lane i is the sum of vector i's lanes.
template <int kCount>
CSU_INLINE Vector lane_sums(const Vector* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Vector a = lane_sums<kCount / 2>(vectors),
                 b = lane_sums<kCount / 2>(vectors + kCount / 2);
    return alternate_lanes<0>(a, b, kEachLane) + alternate_lanes<1>(a, b, kEachLane);
  }
}

// Calls body(std::integral_constant<int, value>) for a value from 1 to kMost.
template <int kMost, class Body>
CSU_INLINE void with_constant(int value, const Body& body) {
  if constexpr (kMost > 1) {
    if (value < kMost) return with_constant<kMost - 1>(value, body);
  }
  body(std::integral_constant<int, kMost>{});
}

inline int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}
inline int vectors_for(int64_t channels) { return static_cast<int>(ceil_div(channels, kLanes)); }

}  // namespace csu::engine
