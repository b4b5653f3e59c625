// The widest vector of the instruction set that this module is built for.
#pragma once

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

CSU_INLINE Vector load(const float* from) {
  return *reinterpret_cast<const UnalignedVector*>(from);
}
CSU_INLINE void store(float* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }
CSU_INLINE Vector leaky(Vector x, float slope) { return x > 0.f ? x : x * slope; }

inline int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}
inline int vectors_for(int64_t channels) { return static_cast<int>(ceil_div(channels, kLanes)); }

}  // namespace csu::engine
