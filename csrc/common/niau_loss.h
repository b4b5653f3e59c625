// The noise-intensity-aware uncertainty loss of one element: exp(-θ)·r² + λθ.
#pragma once

#include "common/scalar.h"

namespace csu {

constexpr float kLogVarianceLimit = 30.f;

// An element of weight zero counts for nothing, even if it is NaN.
CSU_INLINE float weighted(float value, float weight) {
  return weight != 0.f ? value * weight : 0.f;
}

CSU_INLINE float reciprocal_or_zero(float total) { return total != 0.f ? 1.f / total : 0.f; }

CSU_INLINE float niau_term(float residual, float log_variance, float lam) {
  const float theta = clamp(log_variance, -kLogVarianceLimit, kLogVarianceLimit);
  return bounded_exp(-theta) * residual * residual + lam * theta;
}

struct NiauGradient {
  float prediction, log_variance;
};

CSU_INLINE NiauGradient niau_gradient(float residual, float log_variance, float lam, float weight) {
  const float theta = clamp(log_variance, -kLogVarianceLimit, kLogVarianceLimit);
  const float pull = bounded_exp(-theta) * residual;
  return {weighted(2.f * pull, weight),
          weighted(lam - pull * residual, theta == log_variance ? weight : 0.f)};
}

}  // namespace csu
