// A program's layers, as csu_fast/engine/graph.py plans them. That file documents each field.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "cpu/engine/vector.h"

namespace csu::engine {

// An intermediate result: rows of pixels of `pitch` floats. Each row has its own place in the
// arena, so a row can be reused as soon as it has been read. Lanes past `channels` mean nothing.
struct Value {
  int samples = 0, channels = 0, height = 0, width = 0;
  bool saved = false;  // kept whole, in an arena of its own, for the backward program
  std::vector<int64_t> row_offsets;

  int pitch() const { return channels <= kThinPitch ? kThinPitch : padded(channels); }
  int64_t row_floats() const { return round_up(int64_t{width} * pitch(), kLineFloats); }
};

using IndexMap = std::vector<int32_t>;  // -1 reads as zero

struct Source {
  const Value* value;
  int first_channel, channels;
  IndexMap samples, rows, columns;
  bool transposed;
  int spacing;         // from its first column to the next
  bool evenly_spaced;  // all its columns lie so far apart, and none reads as zero
};

enum class StepKind {
  kLinear,
  kLeaky,
  kLeakyGradient,
  kSigmoid,
  kSigmoidGradient,
  kNormalCdf,
  kNormalCdfGradient,
  kAdd,
  kMultiply,
  kMultiplyAdd,
  kAddProduct,
};

constexpr size_t kMostSteps = 6;  // of one layer

struct Step {
  StepKind kind;
  std::vector<Source> operands;
  float alpha, beta;
};

// Output i is the sum, for j in [starts[i], starts[i + 1]), of weights[j] × input indices[j].
struct Taps {
  IndexMap starts, indices;
  std::vector<float> weights;
};

struct Layer {
  std::string kind;
  int samples, channels, height, width;
  int workers;
  Value* output;  // null if the layer writes to the caller's tensors alone
  std::vector<Source> sources, addends;
  std::vector<Step> steps;
  std::vector<int> tensors;  // positions among the caller's tensors; -1 if absent
  std::array<int, 2> kernel, stride, dilation;
  int adjoint_from;
  bool learning, mixed;
  float epsilon, momentum;
  std::vector<Taps> taps;
};

}  // namespace csu::engine
