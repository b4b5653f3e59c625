// What the two ways to convolve have in common. A scheme cuts the output into tiles and turns
// each tile's inputs into kPositions vectors of channels. Every position is then a matrix product.
#pragma once

#include "cpu/engine/gemm.h"
#include "cpu/engine/steps.h"

namespace csu::engine {

// Consecutive tiles of one row of tiles.
struct TileRun {
  int64_t n, row, column;
  int count;
};

// A weight gradient's last source is the gradient of the output. The others are the input.
struct Operands {
  const Source *first, *last;

  explicit Operands(const Layer& layer)
      : first(layer.sources.data()), last(first + layer.sources.size() - !layer.output) {}
  const Source* begin() const { return first; }
  const Source* end() const { return last; }
};

inline int64_t input_channels(const Layer& layer) {
  int64_t channels = 0;
  for (const Source& source : Operands(layer)) channels += source.channels;
  return channels;
}

}  // namespace csu::engine
