// Register-blocked matrix products. Activations are laid out as a Stack, so every stride within a
// block of registers is a constant.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/engine/vector.h"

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

inline std::vector<Panel> split_into_panels(int vectors) {
  const int count = static_cast<int>(ceil_div(vectors, kPanelVectors));
  std::vector<Panel> panels;
  for (int i = 0; i < count; ++i) {
    panels.push_back({vectors * i / count, vectors * (i + 1) / count - vectors * i / count});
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
  // `row` counts vectors along the stack.
  CSU_INLINE Vector result(Sum sums, int64_t /*row*/, int /*vector*/) const { return sums; }
  FloatProducts from(int64_t /*row*/) const { return {}; }
};

template <int kTileStride, int kTiles, int kVectors, class Products>
__attribute__((noinline)) void multiply_tiles(const Products products, const float* inputs,
                                              const std::vector<Block>& blocks,
                                              const float* weights, float* outputs,
                                              int64_t vector_stride, WeightsAhead ahead) {
  typename Products::Sum sums[kTiles][kVectors] = {};
  for (const Block& block : blocks) {
    const float* a = inputs + block.vector * vector_stride;
    const float* b = weights + int64_t{block.channel} * kVectors * kLanes;
    if constexpr (kTileStride > kLanes) {
#pragma GCC unroll 24
      for (int tile = 0; tile < kTiles; ++tile) __builtin_prefetch(a + tile * kTileStride + kLanes);
    }
    for (const float* end = a + block.channels; a != end; ++a, b += kVectors * kLanes) {
      __builtin_prefetch(ahead.next, 0, 2);
      ahead.next += ahead.step;
#pragma GCC unroll 24
      for (int tile = 0; tile < kTiles; ++tile) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          Products::add(sums[tile][v], a + tile * kTileStride, load(b + v * kLanes));
        }
      }
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 24
    for (int tile = 0; tile < kTiles; ++tile) {
      store(outputs + v * vector_stride + tile * kTileStride,
            products.result(sums[tile][v], tile * kTileStride / kLanes, v));
    }
  }
}

// outputs[tile][o] = Σ inputs[tile][i] · weights[i][o], for one panel of `depth` rows. The outputs
// are laid out as the inputs are.
template <int kTileStride, class Products>
void multiply(const Products& products, Stack<kTileStride> inputs, const std::vector<Block>& blocks,
              const float* weights, int64_t depth, int vectors, float* outputs, int tiles) {
  with_constant<kPanelVectors>(vectors, [&](auto width) {
    constexpr int kVectors = width, kMost = std::min(kAccumulators / kVectors, 12);
    constexpr int kLeast = Products::kTilesAtLeast;
    const int passes = (tiles + kMost - 1) / kMost;
    const int row_bytes = kVectors * kLanes * sizeof(float);
    WeightsAhead ahead{reinterpret_cast<const char*>(weights) + depth * row_bytes,
                       std::min(row_bytes / passes, 64)};
    for (int tile = 0; tile < tiles; tile += kMost, ahead.next += depth * ahead.step) {
      with_constant<kMost / kLeast>(ceil_div(tiles - tile, kLeast), [&](auto count) {
        multiply_tiles<kTileStride, count * kLeast, kVectors>(
            products.from(tile * kTileStride / kLanes), inputs.at(0, tile), blocks, weights,
            outputs + tile * kTileStride, inputs.vector_stride, ahead);
      });
    }
  });
}

template <class Products, int kTileStride, int kRows, int kVectors>
__attribute__((noinline)) void correlate_rows(const float* inputs, const float* gradients,
                                              float* totals, int tiles, int64_t vector_stride) {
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
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* total = totals + (row * kVectors + v) * kLanes;
      store(total, load(total) + sums[row][v]);
    }
  }
}

// totals[i][o] += Σ inputs[tile][i] · gradients[tile][o], for one block and one panel. There are
// kLanes rows of totals, whatever the block's channels.
template <class Products, int kTileStride>
void correlate(const float* inputs, int channels, const float* gradients, int vectors,
               float* totals, int tiles, int64_t vector_stride) {
  with_constant<kPanelVectors>(vectors, [&](auto width) {
    constexpr int kVectors = width, kFit = kAccumulators / kVectors;
    constexpr int kRows = std::min(kLanes, kFit >= 16 ? 16 : kFit >= 8 ? 8 : 4);
    if (channels <= 4) {
      return correlate_rows<Products, kTileStride, 4, kVectors>(inputs, gradients, totals, tiles,
                                                                vector_stride);
    }
    for (int row = 0; row < channels; row += kRows) {
      correlate_rows<Products, kTileStride, kRows, kVectors>(
          inputs + row, gradients, totals + row * kVectors * kLanes, tiles, vector_stride);
    }
  });
}

}  // namespace csu::engine
