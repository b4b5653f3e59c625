// What the two ways to convolve have in common. A scheme cuts the output into tiles and turns
// each tile's inputs into kPositions vectors of channels. Every position is then a matrix product.
#pragma once

#include "cpu/engine/gemm.h"
#include "cpu/engine/kernel.h"

namespace csu::engine {

// Consecutive tiles of one row of tiles.
struct TileRun {
  int64_t n, row, column;
  int count;
};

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

// What is done to each sum while it is in a register: leaky(sum · scale + shift).
struct Epilogue {
  const float *scale, *shift;
  float slope;
  size_t steps;  // how many of the layer's steps that accounts for

  CSU_INLINE Vector operator()(Vector sum, int vector) const {
    return leaky(sum * load(scale + vector * kLanes) + load(shift + vector * kLanes), slope);
  }
};

// A weight gradient's last source is the gradient of the output. The others are the input.
struct Operands {
  const Source *first, *last;

  explicit Operands(const Layer& layer)
      : first(layer.sources.data()), last(first + layer.sources.size() - !layer.output) {}
  const Source* begin() const { return first; }
  const Source* end() const { return last; }
};

}  // namespace csu::engine
