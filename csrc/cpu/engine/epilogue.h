// What every convolution does beside its products. Tensors: weight, bias.
#pragma once

#include <algorithm>

#include "cpu/engine/kernel.h"

namespace csu::engine {

// The weights as [output][input][row][column]. The adjoint swaps inputs with outputs and turns
// the kernel round.
inline View oriented_weights(const Worker& worker, const Layer& layer) {
  View weight = worker.tensor(layer.tensors[0]);
  if (layer.adjoint_from < 0) return weight;
  weight.data = weight.as<float>() +
                weight.offset(0, layer.adjoint_from, weight.size[2] - 1, weight.size[3] - 1);
  std::swap(weight.stride[0], weight.stride[1]);
  weight.stride[2] *= -1;
  weight.stride[3] *= -1;
  return weight;
}

// What is done to each sum while it is in a register: leaky(sum · scale + shift).
struct Epilogue {
  const float *scale, *shift;
  float slope;
  size_t steps;  // how many of the layer's steps that accounts for

  struct OfVector {
    Vector scale, shift;
    float slope;

    CSU_INLINE Vector operator()(Vector sum) const { return leaky(sum * scale + shift, slope); }
  };
  CSU_INLINE OfVector of(int vector) const {
    return {load(scale + vector * kLanes), load(shift + vector * kLanes), slope};
  }
};

// Finds the layer's first steps that an epilogue can take: BatchNorm, and then an activation.
class EpiloguePlan {
 public:
  explicit EpiloguePlan(const Layer& layer) : layer_(layer) {
    const auto next_is = [&](StepKind kind) {
      return steps_ < layer.steps.size() && layer.steps[steps_].kind == kind;
    };
    const auto per_channel = [](const Source& source) {
      const auto constant = [](const IndexMap& map) {
        return std::equal(map.begin() + 1, map.end(), map.begin());
      };
      return constant(source.samples) && constant(source.rows) && constant(source.columns);
    };
    if (next_is(StepKind::kMultiplyAdd)) {
      const auto& operands = layer.steps[0].operands;
      steps_ = folds_norm_ = std::all_of(operands.begin(), operands.end(), per_channel);
    }
    if (next_is(StepKind::kLeaky)) slope_ = layer.steps[steps_++].alpha;
  }

  int64_t floats() const { return 2 * layer_.output->pitch(); }

  // In `floats()` of scratch.
  Epilogue make(const Worker& worker, float* room) const {
    const int pitch = layer_.output->pitch();
    float *scale = room, *shift = room + pitch;
    std::fill_n(scale, pitch, 1.f);
    std::fill_n(shift, pitch, 0.f);
    if (folds_norm_) {
      std::copy_n(worker.line(layer_.steps[0].operands[0], 0, 0)[0], layer_.channels, scale);
      std::copy_n(worker.line(layer_.steps[0].operands[1], 0, 0)[0], layer_.channels, shift);
    }
    const View bias = layer_.tensors.empty() ? View{} : worker.tensor(layer_.tensors[1]);
    for (int c = 0; bias.given() && c < layer_.channels; ++c) {
      shift[c] += scale[c] * bias.as<float>()[bias.offset(c)];
    }
    return {scale, shift, slope_, steps_};
  }

 private:
  const Layer& layer_;
  size_t steps_ = 0;
  bool folds_norm_ = false;
  float slope_ = 1.f;
};

}  // namespace csu::engine
