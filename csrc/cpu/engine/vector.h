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
// Of the first channel of a vector. The others in its line need no fetching of their own.
constexpr bool starts_line(uint64_t channel) {
  return kLanes == kLineFloats || channel % kLineFloats == 0;
}

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using UnalignedVector = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(4)));
using Integers = int32_t __attribute__((vector_size(sizeof(Vector))));
using Bits = uint32_t __attribute__((vector_size(sizeof(Vector))));

CSU_INLINE Vector load(const float* from) {
  return *reinterpret_cast<const UnalignedVector*>(from);
}
CSU_INLINE void store(float* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }
// A pixel of so few channels takes no more room than this, so only these lanes may be stored.
constexpr int kThinPitch = 4;
CSU_INLINE void store(float* to, Vector value, int64_t pitch) {
  if (pitch >= kLanes) return store(to, value);
  memcpy(to, &value, kThinPitch * sizeof(float));
}
// With no arithmetic, so the float may hold two 16-bit numbers.
CSU_INLINE Vector broadcast_bits(const float* from) {
  uint32_t bits;
  memcpy(&bits, from, sizeof bits);
  return (Vector)(Bits{} | bits);
}

constexpr std::make_integer_sequence<int, kLanes> kEachLane;

template <int... kLane>
CSU_INLINE Integers as_integers(std::integer_sequence<int, kLane...>) {
  return Integers{kLane...};
}
CSU_INLINE Integers lane_numbers() { return as_integers(kEachLane); }

// Lane i is lane from(i) of `a` followed by `b`.
template <int from(int), int... kLane>
CSU_INLINE Vector pick(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, from(kLane)...);
#else
  return __builtin_shuffle(a, b, Integers{from(kLane)...});
#endif
}
template <int from(int)>
CSU_INLINE Vector pick(Vector a, Vector b) {
  return pick<from>(a, b, kEachLane);
}

// Half of the lanes of two vectors that are kApart rows apart in a transposition. Each pattern is
// one cheap instruction: within groups of four lanes at first, and then on whole groups.
template <int kApart, int kHalf>
constexpr int exchanged(int lane) {
  const int group = lane & ~3, low = lane & 1, high = lane >> 1 & 1;
  if (kApart == 1) return group + 2 * kHalf + high + low * kLanes;
  if (kApart == 2) return group + 2 * kHalf + low + high * kLanes;
  return 2 * group + 4 * kHalf + lane % 4;
}

// Lane i is the sum of vector i's lanes.
template <int kCount = kLanes>
CSU_INLINE Vector lane_sums(const Vector* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    constexpr int kApart = kCount / 2;
    const Vector a = lane_sums<kApart>(vectors), b = lane_sums<kApart>(vectors + kApart);
    return pick<exchanged<kApart, 0>>(a, b) + pick<exchanged<kApart, 1>>(a, b);
  }
}

// Swaps lane i of vector j with lane j of vector i.
template <int kApart = 1>
CSU_INLINE void transpose_lanes(Vector (&square)[kLanes]) {
  if constexpr (kApart == kLanes) {
    CSU_UNROLL
    for (int i = 0; i < kLanes; i += 4) std::swap(square[i + 1], square[i + 2]);
  } else {
    CSU_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & kApart) continue;
      const Vector a = square[i], b = square[i + kApart];
      square[i] = pick<exchanged<kApart, 0>>(a, b);
      square[i + kApart] = pick<exchanged<kApart, 1>>(a, b);
    }
    transpose_lanes<2 * kApart>(square);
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

// Calls body(std::integral_constant<int, i>) for each i from 0 to kCount - 1.
template <int kCount, class Body>
CSU_INLINE void for_each_constant(const Body& body) {
  if constexpr (kCount > 0) {
    for_each_constant<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>{});
  }
}

inline int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}
inline int vectors_for(int64_t channels) { return static_cast<int>(ceil_div(channels, kLanes)); }
inline int padded(int64_t channels) { return vectors_for(channels) * kLanes; }

// Calls body(first channel, std::integral_constant<int, vectors>) for up to kMost vectors at a
// time.
template <int kMost, class Body>
CSU_INLINE void for_each_block_of_vectors(int channels, const Body& body) {
  for (int first = 0; first < channels; first += kMost * kLanes) {
    with_constant<kMost>(vectors_for(channels - first),
                         [&](auto vectors) { body(first, vectors); });
  }
}

}  // namespace csu::engine
