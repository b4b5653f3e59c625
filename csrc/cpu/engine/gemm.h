// Register-blocked matrix products. Activations are laid out as a Stack, so every stride within a
// block of registers is a constant.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/engine/lookahead.h"

namespace csu::engine {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kAccumulators = kRegisters * 3 / 4;

// Transformed tiles, laid out [vector of channels][tile][position][lane].
template <int kStride>
struct Stack {
  static constexpr int kTileStride = kStride;

  float* data;
  int64_t vector_stride;

  CSU_INLINE float* at(int vector, int tile, int position = 0) const {
    return data + vector * vector_stride + tile * kTileStride + position * kLanes;
  }
  Stack from(int vector, int tile, int position = 0) const {
    return {at(vector, tile, position), vector_stride};
  }
  // Transforms write through this, so that they can fill other kinds of stack too.
  template <int kCount>
  CSU_INLINE void put(int vector, int tile, int position, const Vector (&values)[kCount]) const {
    CSU_UNROLL
    for (int i = 0; i < kCount; ++i) store(at(vector, tile, position + i), values[i]);
  }
};

// One vector of input channels.
struct Block {
  int vector;    // its place among the activations
  int channel;   // its first row of the weights
  int channels;  // lanes in use
};

// Up to kPanelVectors vectors of output channels. Weights are laid out [panel][input][output].
struct Panel {
  int first, vectors;
};

inline std::vector<Panel> split_into_panels(int vectors, int first = 0,
                                            int widest = kPanelVectors) {
  const int count = static_cast<int>(ceil_div(vectors, widest));
  std::vector<Panel> panels;
  for (int i = 0; i < count; ++i) {
    const int begin = vectors * i / count;
    panels.push_back({first + begin, vectors * (i + 1) / count - begin});
  }
  return panels;
}

// Weights come from L3, too slowly for the first tiles. The next panel's are fetched meanwhile.
struct WeightsAhead {
  const char* next;
  int64_t step;
};

// The kind of number that the products are made in.
struct FloatProducts {
  using Sum = Vector;
  static constexpr int kTilesAtLeast = 1;  // with more, fewer blocks of registers are compiled

  static CSU_INLINE void add(Sum& sums, const float* input, Vector weights) {
    sums += *input * weights;
  }
  CSU_INLINE Vector result(Sum sums, int /*tile*/, int /*vector*/) const { return sums; }
  FloatProducts from(int /*tile*/) const { return {}; }
};

template <int kTileStride, int kTiles, int kVectors, class Products>
__attribute__((noinline)) void multiply_tiles(Products products, const float* inputs,
                                              const std::vector<Block>& blocks,
                                              const float* weights, float* outputs,
                                              int64_t vector_stride, WeightsAhead ahead,
                                              int repeats, Lookahead& lookahead) {
  const Block *const first = blocks.data(), *const last = first + blocks.size();
  for (; repeats > 0; --repeats) {
    typename Products::Sum sums[kTiles][kVectors] = {};
    for (const Block* block = first; block != last; ++block) {
      const float* a = inputs + block->vector * vector_stride;
      const float* b = weights + int64_t{block->channel} * kVectors * kLanes;
      lookahead.fetch(block->channels * kTiles * kVectors);
      if constexpr (kTileStride > kLanes) {
        CSU_UNROLL
        for (int tile = 0; tile < kTiles; ++tile)
          __builtin_prefetch(a + tile * kTileStride + kLanes);
      }
      for (const float* end = a + block->channels; a != end; ++a, b += kVectors * kLanes) {
        __builtin_prefetch(ahead.next, 0, 2);
        ahead.next += ahead.step;
        CSU_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          CSU_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            Products::add(sums[tile][v], a + tile * kTileStride, load(b + v * kLanes));
          }
        }
      }
    }
    CSU_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      CSU_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        store(outputs + v * vector_stride + tile * kTileStride,
              products.result(sums[tile][v], tile, v));
      }
    }
    products = products.from(kTiles);
    inputs += kTiles * kTileStride, outputs += kTiles * kTileStride;
  }
}

// outputs[tile][o] = Σ inputs[tile][i] · weights[i][o], for one panel of `depth` rows. The outputs
// are laid out as the inputs are.
template <int kTileStride, class Products>
void multiply(const Products& products, Stack<kTileStride> inputs, const std::vector<Block>& blocks,
              const float* weights, int64_t depth, int vectors, float* outputs, int tiles,
              Lookahead& lookahead) {
  with_constant<kPanelVectors>(vectors, [&](auto width) {
    constexpr int kVectors = width, kMost = std::min(kAccumulators / kVectors, 12);
    constexpr int kLeast = Products::kTilesAtLeast, kRowBytes = kVectors * sizeof(Vector);
    const int whole = tiles / kMost, done = whole * kMost;
    WeightsAhead ahead{reinterpret_cast<const char*>(weights) + depth * kRowBytes,
                       std::min(kRowBytes / (whole + (done < tiles)), 64)};
    multiply_tiles<kTileStride, kMost, kVectors>(products, inputs.data, blocks, weights, outputs,
                                                 inputs.vector_stride, ahead, whole, lookahead);
    if (done == tiles) return;
    ahead.next += whole * depth * ahead.step;
    with_constant<kMost / kLeast>(ceil_div(tiles - done, kLeast), [&](auto count) {
      multiply_tiles<kTileStride, count * kLeast, kVectors>(
          products.from(done), inputs.at(0, done), blocks, weights, outputs + done * kTileStride,
          inputs.vector_stride, ahead, 1, lookahead);
    });
  });
}

template <class Products, int kTileStride, int kRows, int kVectors>
__attribute__((noinline)) void correlate_rows(const float* inputs, const float* gradients,
                                              float* totals, bool adds, int tiles,
                                              int64_t vector_stride) {
  constexpr int kFloats = kRows * kVectors * kLanes;
  Vector sums[kRows][kVectors] = {};
  for (int tile = 0; tile < tiles; ++tile, inputs += kTileStride, gradients += kTileStride) {
    __builtin_prefetch(inputs + kLanes);
    __builtin_prefetch(totals + kFloats + tile * kLineFloats, 1, 3);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Products::add(sums[row][v], inputs + row, load(gradients + v * vector_stride));
      }
    }
  }
  const auto write = [&](auto total) __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i, totals += kLanes) {
      store(totals, total(sums[i / kVectors][i % kVectors]));
    }
  };
  if (adds) return write([&](Vector sum) { return load(totals) + sum; });
  write([](Vector sum) { return sum; });
}

// totals[i][o] = Σ inputs[tile][i] · gradients[tile][o], or with `adds` +=, for one block and one
// panel. There are kLanes rows of totals, whatever the block's channels.
template <class Products, int kTileStride>
void correlate(const float* inputs, int channels, const float* gradients, int vectors,
               float* totals, bool adds, int tiles, int64_t vector_stride, Lookahead& lookahead) {
  with_constant<kPanelVectors>(vectors, [&](auto width) {
    constexpr int kVectors = width, kFit = kAccumulators / kVectors;
    constexpr int kRows = std::min(kLanes, kFit >= 16 ? 16 : kFit >= 8 ? 8 : 4);
    if (channels <= 4) {
      return correlate_rows<Products, kTileStride, 4, kVectors>(inputs, gradients, totals, adds,
                                                                tiles, vector_stride);
    }
    for (int row = 0; row < channels; row += kRows) {
      lookahead.fetch(tiles * kRows * kVectors);
      correlate_rows<Products, kTileStride, kRows, kVectors>(
          inputs + row, gradients, totals + row * kVectors * kLanes, adds, tiles, vector_stride);
    }
  });
}

}  // namespace csu::engine
