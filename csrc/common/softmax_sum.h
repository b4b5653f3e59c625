// A softmax-weighted sum over branches, taken in one pass (Milakov and Gimelshein 2018).
#pragma once

#include "common/scalar.h"

namespace csu {

constexpr float kLowestLogit = -3.4e38f;

// exp(x) for x ≤ 0, down to -inf.
CSU_INLINE float decay(float x) { return x < -86.f ? 0.f : bounded_exp(clamp(x, -86.f, 0.f)); }

// `total` and `sum` are relative to exp(`peak`), the largest logit so far.
CSU_INLINE void add_branch(float value, float logit, float& peak, float& total, float& sum) {
  const bool leads = logit > peak;
  const float ratio = decay(leads ? peak - logit : logit - peak);
  const float old_weight = leads ? ratio : 1.f, weight = leads ? 1.f : ratio;
  total = total * old_weight + weight;
  sum = sum * old_weight + weight * value;
  peak = leads ? logit : peak;
}

struct BranchGradient {
  float value, logit;
};

CSU_INLINE BranchGradient branch_gradient(float value, float logit, float peak, float total,
                                          float sum, float gradient) {
  const float inverse = 1.f / total, share = gradient * decay(logit - peak) * inverse;
  return {share, share * (value - sum * inverse)};
}

}  // namespace csu
