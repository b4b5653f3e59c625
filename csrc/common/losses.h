// The losses of one element, of a residual r and up to two more operands u and v.
#pragma once

#include <cmath>

#include "common/scalar.h"

namespace csu {

enum class Loss {
  kNiau,           // exp(-u)·r² + λu
  kNiauAbsolute,   // exp(-u)·|r| + λu
  kSquared,        // r²
  kNeighbour,      // r² + λ(r - (u - v))²
  kBlind2Unblind,  // r² + (r + λ(u - v))²
};

constexpr float kLogVarianceLimit = 30.f;

// An element of weight zero counts for nothing, even if it is NaN.
CSU_INLINE float weighted(float value, float weight) {
  return weight != 0.f ? value * weight : 0.f;
}

CSU_INLINE float reciprocal_or_zero(float total) { return total != 0.f ? 1.f / total : 0.f; }

CSU_INLINE float loss_term(Loss rule, float r, float u, float v, float lam) {
  if (rule == Loss::kSquared) return r * r;
  if (rule == Loss::kNeighbour) return r * r + lam * (r - (u - v)) * (r - (u - v));
  if (rule == Loss::kBlind2Unblind) return r * r + (r + lam * (u - v)) * (r + lam * (u - v));
  const float theta = clamp(u, -kLogVarianceLimit, kLogVarianceLimit);
  return bounded_exp(-theta) * (rule == Loss::kNiau ? r * r : fabsf(r)) + lam * theta;
}

struct LossGradient {
  float residual, u;
};

CSU_INLINE LossGradient loss_gradient(Loss rule, float r, float u, float v, float lam,
                                      float weight) {
  if (rule == Loss::kSquared) return {weighted(2.f * r, weight), 0.f};
  if (rule == Loss::kNeighbour) return {weighted(2.f * (r + lam * (r - (u - v))), weight), 0.f};
  if (rule == Loss::kBlind2Unblind) return {weighted(2.f * (2.f * r + lam * (u - v)), weight), 0.f};
  const float theta = clamp(u, -kLogVarianceLimit, kLogVarianceLimit);
  const float sign = r > 0.f ? 1.f : r < 0.f ? -1.f : r;
  const float pull = bounded_exp(-theta) * (rule == Loss::kNiau ? r : sign);
  return {weighted(rule == Loss::kNiau ? 2.f * pull : pull, weight),
          weighted(lam - pull * r, theta == u ? weight : 0.f)};
}

}  // namespace csu
