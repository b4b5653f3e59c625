// Element-wise steps, applied while a layer's output is still in cache.
#include "cpu/engine/kernel.h"

namespace csu::engine {
namespace {

CSU_INLINE float exp_of_negative(float x) { return bounded_exp(clamp(-x, -86.f, 86.f)); }

// Abramowitz and Stegun 26.2.17, within 1e-7.
CSU_INLINE float normal_density(float x) { return 0.39894228f * exp_of_negative(0.5f * x * x); }
CSU_INLINE float normal_cdf(float x) {
  const float t = 1.f / (1.f + 0.2316419f * __builtin_fabsf(x));
  const float high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
  const float tail = normal_density(x) * t * (0.319381530f + t * (-0.356563782f + t * high));
  return x > 0.f ? 1.f - tail : tail;
}

template <class Rule>
CSU_INLINE void update(float* __restrict out, const float* __restrict p, const float* __restrict q,
                       int64_t vectors, int64_t lead, Rule rule) {
  for (int64_t at = 0; at < vectors * kLanes; at += kLanes) {
    __builtin_prefetch(p + at + lead);
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      out[at + lane] = rule(out[at + lane], p[at + lane], q[at + lane]);
    }
  }
}

// rule(value, first operand, second operand). Operands that the step lacks read as zero.
template <class Rule>
void apply(const Worker& worker, const Layer& layer, const Step& step, const Segment& at,
           Rule rule) {
  const int64_t vectors = vectors_for(layer.channels), pitch = vectors * kLanes;
  float* out = worker.row(*layer.output, at.n, at.y);
  if (step.operands.empty()) {
    const bool flat = at.step == 1;
    for (int i = 0; i < (flat ? 1 : at.count); ++i) {
      update(out + (at.x + i * at.step) * pitch, worker.zeros, worker.zeros,
             flat ? at.count * vectors : vectors, 0, rule);
    }
    return;
  }
  const Source &first = step.operands.front(), &last = step.operands.back();
  const Line p = worker.line(first, at.n, at.y), q = worker.line(last, at.n, at.y);
  if (at.step == 1 && first.dense && last.dense) {
    return update(out + at.x * pitch, p[at.x], q[at.x], at.count * vectors, worker.lead, rule);
  }
  for (int64_t i = 0, x = at.x; i < at.count; ++i, x += at.step) {
    update(out + x * pitch, p[x], q[x], vectors, worker.lead, rule);
  }
}

}  // namespace

void apply_steps(const Worker& worker, const Layer& layer, const Segment& segment, size_t first) {
  for (size_t number = first; number < layer.steps.size(); ++number) {
    const Step& step = layer.steps[number];
    const float alpha = step.alpha, beta = step.beta;
    const auto run = [&](auto rule) { apply(worker, layer, step, segment, rule); };
    switch (step.kind) {
      case StepKind::kLinear:
        run([=](float v, float, float) { return v * alpha + beta; });
        break;
      case StepKind::kLeaky:
        // A slope of zero must turn -inf into 0, not NaN.
        run([=](float v, float, float) { return v < 0.f ? (alpha != 0.f ? v * alpha : 0.f) : v; });
        break;
      case StepKind::kLeakyGradient:
        run([=](float v, float result, float) { return result > 0.f ? v : v * alpha; });
        break;
      case StepKind::kSigmoid:
        run([](float v, float, float) { return 1.f / (1.f + exp_of_negative(v)); });
        break;
      case StepKind::kSigmoidGradient:
        run([](float v, float result, float) { return v * result * (1.f - result); });
        break;
      case StepKind::kNormalCdf:
        run([](float v, float, float) { return normal_cdf(v); });
        break;
      case StepKind::kNormalCdfGradient:
        run([](float v, float input, float) { return v * normal_density(input); });
        break;
      case StepKind::kAdd:
        run([=](float v, float p, float) { return v * beta + p * alpha; });
        break;
      case StepKind::kMultiply:
        run([](float v, float p, float) { return v * p; });
        break;
      case StepKind::kMultiplyAdd:
        run([](float v, float p, float q) { return v * p + q; });
        break;
      case StepKind::kAddProduct:
        run([](float v, float p, float q) { return v + p * q; });
        break;
    }
  }
}

}  // namespace csu::engine
