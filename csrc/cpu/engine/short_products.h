// Matrix products of 16-bit integers, which take half the time and half the weights' memory.
//
// Each tile's inputs, and each output's weights, are scaled to a fixed Euclidean length. By
// Cauchy-Schwarz no sum can then overflow 32 bits, and a product keeps about 13 bits.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>

#include "cpu/engine/gemm.h"

namespace csu::engine {

// Rounding lengthens a vector of n entries by at most √n / 2, so these suit 250,000 inputs.
constexpr float kInputLength = 32512, kWeightLength = 65024, kLargestWeight = 32512;
constexpr float kLeastSquare = 1e-32f;  // stands in for squares that underflow
constexpr float kRounder = 3 << 22;     // added, it leaves the nearest integer in the lowest bits

#if defined(__AVX512F__)
inline bool processor_has_short_products() { return __builtin_cpu_supports("avx512vnni"); }

CSU_INLINE void add_pair_products(Integers& sums, Vector inputs, Vector weights) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
}
// Both vectors rounded to 16-bit integers, one after the other.
CSU_INLINE Vector shortened(Vector first, Vector second) {
  const Integers even_halves = 4 * lane_numbers() | (4 * lane_numbers() + 2) << 16;
  return (Vector)_mm512_permutex2var_epi16((__m512i)(first + kRounder), (__m512i)even_halves,
                                           (__m512i)(second + kRounder));
}
#else
inline bool processor_has_short_products() { return true; }

CSU_INLINE void add_pair_products(Integers& sums, Vector inputs, Vector weights) {
  sums += (Integers)_mm256_madd_epi16((__m256i)inputs, (__m256i)weights);
  asm("" : "+x"(sums));  // or GCC puts off the additions, and runs out of registers
}
constexpr int kHalvesInOrder = 0b11'01'10'00;  // AVX2 works within each half of a vector
CSU_INLINE Vector shortened(Vector first, Vector second) {
  const __m256i both = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
  return (Vector)_mm256_permute4x64_epi64(both, kHalvesInOrder);
}
#endif

// Two vectors rounded to 16-bit integers, side by side in each lane.
CSU_INLINE Vector interleaved(Vector low, Vector high) {
  return (Vector)(((Bits)(low + kRounder) & 0xffff) | (Bits)(high + kRounder) << 16);
}

CSU_INLINE Vector square_root(Vector x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// What to multiply weights by, from the sums of their squares and their largest squares.
CSU_INLINE Vector weight_factors(Vector sums, Vector largest) {
  const Vector by_length = kWeightLength / square_root(sums + kLeastSquare);
  const Vector by_largest = kLargestWeight / square_root(largest + kLeastSquare);
  return by_largest < by_length ? by_largest : by_length;
}

// Up to two vectors of input channels, which become one of 16-bit integers.
struct ShortBlock {
  int vector, channel, channels;  // as in a Block
};

// Shortens `count` consecutive rows of inputs, and notes what each was divided by. Both `to` and
// `scales` need room for a whole number of kLanes rows.
inline void shorten(const float* from, int64_t from_stride, const std::vector<ShortBlock>& blocks,
                    int count, float* to, int64_t to_stride, float* scales) {
  for (int first = 0; first < count; first += kLanes) {
    const auto for_each_row = [&](const auto& body) {
      float* out = to + first * kLanes;
      for (const ShortBlock& block : blocks) {
        const float* low = from + block.vector * from_stride + first * kLanes;
        const float* high = block.channels > kLanes ? low + from_stride : low;
        const auto visit = [&](const auto& read) {
#pragma GCC unroll 16
          for (int row = 0; row < kLanes; ++row) {
            body(row, read(low + row * kLanes, 0), read(high + row * kLanes, kLanes),
                 out + row * kLanes);
          }
        };
        if (block.channels == 2 * kLanes) {
          visit([](const float* at, int) { return load(at); });
        } else {
          visit([&](const float* at, int before) {
            return lane_numbers() < block.channels - before ? load(at) : Vector{};
          });
        }
        out += to_stride;
      }
    };
    Vector squares[kLanes] = {};
    for_each_row([&](int row, Vector low, Vector high, float*) {
      squares[row] += low * low;
      squares[row] += high * high;
    });
    const Vector lengths = square_root(lane_sums<kLanes>(squares) + kLeastSquare);
    store(scales + first, lengths * (1 / kInputLength));
    alignas(Vector) float factors[kLanes];
    store(factors, kInputLength / lengths);
    asm("" : "+m"(factors));  // a broadcast is free from memory, and not from a register
    for_each_row([&](int row, Vector low, Vector high, float* out) {
      store(out, shortened(low * factors[row], high * factors[row]));
    });
  }
}

// For `multiply`. A "channel" of its blocks is then a pair of channels.
struct ShortProducts {
  using Sum = Integers;
  static constexpr int kTilesAtLeast = 2;

  const float *input_scales, *weight_scales;

  static CSU_INLINE void add(Sum& sums, const float* input, Vector weights) {
    add_pair_products(sums, broadcast_bits(input), weights);
  }
  CSU_INLINE Vector result(Sum sums, int64_t row, int vector) const {
    return __builtin_convertvector(sums, Vector) * load(weight_scales + vector * kLanes) *
           input_scales[row];
  }
  ShortProducts from(int64_t row) const { return {input_scales + row, weight_scales}; }
};

}  // namespace csu::engine
#endif
