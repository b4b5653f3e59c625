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
// Both vectors rounded to 16-bit integers, side by side in each lane.
CSU_INLINE Vector interleaved(Vector low, Vector high) {
  const Integers low_halves = 2 * lane_numbers() | (2 * lane_numbers() + 2 * kLanes) << 16;
  return (Vector)_mm512_permutex2var_epi16((__m512i)(low + kRounder), (__m512i)low_halves,
                                           (__m512i)(high + kRounder));
}
CSU_INLINE Vector larger_magnitude(Vector a, Vector b) { return _mm512_range_ps(a, b, 0b1011); }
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
CSU_INLINE Vector interleaved(Vector low, Vector high) {
  return (Vector)(((Bits)(low + kRounder) & 0xffff) | (Bits)(high + kRounder) << 16);
}
CSU_INLINE Vector larger_magnitude(Vector a, Vector b) {
  return _mm256_max_ps(a, (Vector)((Bits)b & 0x7fffffff));
}
#endif

// Zen and Zen 2 have one multiplier for them, and two for floats.
inline bool short_products_are_faster() { return !__builtin_cpu_is("amdfam17h"); }

CSU_INLINE Vector square_root(Vector x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// What to multiply weights by, from the sums of their squares and their largest sizes.
CSU_INLINE Vector weight_factors(Vector sums, Vector largest) {
  const Vector by_length = kWeightLength / square_root(sums + kLeastSquare);
  const Vector by_largest = kLargestWeight / (largest + __builtin_sqrtf(kLeastSquare));
  return by_largest < by_length ? by_largest : by_length;
}

// Up to two bundles of input channels, which become one of 16-bit integers.
struct ShortBlock {
  int bundle, channel, channels;  // as in a Block
};

// What each of `count` rows of inputs must be multiplied by, and the inverses. Both need room for
// a whole number of kLanes rows.
inline void find_factors(const float* rows, int64_t bundle_stride, const std::vector<Block>& blocks,
                         int count, float* factors, float* scales) {
  for (int first = 0; first < count; first += kLanes) {
    Vector squares[kLanes] = {};
    for (const Block& block : blocks) {
      const float* from = rows + block.bundle * bundle_stride + first * kBundleFloats;
      for (int left = block.channels; left > 0; left -= kLanes, from += kLanes) {
        const auto add = [&](auto used) __attribute__((always_inline)) {
          CSU_UNROLL
          for (int row = 0; row < kLanes; ++row) {
            const Vector inputs = used(load(from + row * kBundleFloats));
            squares[row] += inputs * inputs;
          }
        };
        if (left >= kLanes) {
          add([](Vector all) { return all; });
        } else {
          add([&](Vector all) { return lane_numbers() < left ? all : Vector{}; });
        }
      }
    }
    store(factors + first, lane_sums(squares));
  }
  // In a loop of its own, or each square root would hold up the next rows.
  for (int first = 0; first < count; first += kLanes) {
    const Vector lengths = square_root(load(factors + first) + kLeastSquare);
    store(scales + first, lengths * (1 / kInputLength));
    store(factors + first, kInputLength / lengths);
  }
}

// Lanes past the block's channels mean nothing, and meet no weight but zero.
CSU_INLINE void shorten(const float* rows, int64_t bundle_stride, const ShortBlock& block,
                        int count, const float* factors, float* to) {
  const float* low = rows + block.bundle * bundle_stride;
  const float* high = block.channels > kBundleFloats ? low + bundle_stride : low;
#pragma GCC unroll 4
  for (int64_t row = 0; row < count; ++row) {
    const auto scaled = [&, factor = factors[row]](int v) {
      return load((v < kBundle ? low : high) + row * kBundleFloats + v % kBundle * kLanes) * factor;
    };
    CSU_UNROLL
    for (int v = 0; v < kBundle; ++v) {
      store(to + row * kBundleFloats + v * kLanes, shortened(scaled(2 * v), scaled(2 * v + 1)));
    }
  }
}

// For `multiply`. A "channel" of its blocks is then a pair of channels.
template <int kPositions>
struct ShortProducts {
  using Sum = Integers;
  static constexpr int kTilesAtLeast = 2;

  const float *input_scales, *weight_scales;

  static CSU_INLINE void add(Sum& sums, const float* input, Vector weights) {
    add_pair_products(sums, broadcast_bits(input), weights);
  }
  CSU_INLINE Vector result(Sum sums, int tile, int vector) const {
    return __builtin_convertvector(sums, Vector) * load(weight_scales + vector * kLanes) *
           input_scales[tile * kPositions];
  }
  ShortProducts from(int tile) const { return {input_scales + tile * kPositions, weight_scales}; }
};

}  // namespace csu::engine
#endif
