#include "cpu/engine/steps.h"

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

}  // namespace

void apply_slow_step(StepKind kind, Vector* values, Strided operand, int count) {
  const auto each = [&](auto rule) {
    for (int i = 0; i < count; ++i) {
      float* __restrict lanes = reinterpret_cast<float*>(values + i);
      const float* __restrict p = operand.first + i * operand.stride;
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = rule(lanes[lane], p[lane]);
    }
  };
  if (kind == StepKind::kSigmoid) {
    each([](float v, float) { return 1.f / (1.f + exp_of_negative(v)); });
  } else if (kind == StepKind::kNormalCdf) {
    each([](float v, float) { return normal_cdf(v); });
  } else {
    each([](float v, float input) { return v * normal_density(input); });
  }
}

void OutputRow::aim(const Worker& worker, const Layer& layer, int64_t n, int64_t y) {
  row_ = worker.row(*layer.output, n, y);
  pitch_ = layer.output->pitch();
  lead_ = worker.lead;
  count_ = 0;
  for (const Step& step : layer.steps) {
    Aimed& aimed = steps_[count_++];
    aimed.kind = step.kind, aimed.alpha = step.alpha, aimed.beta = step.beta;
    aimed.operand_count = step.operands.size();
    InputRow* operand = aimed.operands;
    if (step.operands.empty()) *operand = Strided{worker.zeros, 0};
    for (const Source& source : step.operands) *operand++ = {worker, source, n, y};
    aimed.scales_channels = step.kind == StepKind::kMultiplyAdd &&
                            aimed.operands[0].has_spacing(0) && aimed.operands[1].has_spacing(0);
  }
}

// Thin pixels go several to a vector if all that is read lies as they do. Returns how many went.
int OutputRow::finish_thin(const InputRow& from, const Segment& at) const {
  constexpr int kEach = kLanes / kThinPitch;
  bool alike = true;
  const auto packed = [&](const InputRow& row) -> InputRow {
    alike &= row.has_spacing(kThinPitch);
    return Strided{row.from(at.x).first, kLanes};
  };
  OutputRow flat;
  flat.row_ = row_ + at.x * kThinPitch, flat.pitch_ = kLanes, flat.lead_ = 0, flat.count_ = count_;
  for (int i = 0; i < count_; ++i) {
    Aimed& step = flat.steps_[i] = steps_[i];
    for (int j = 0; j < step.operand_count; ++j) step.operands[j] = packed(step.operands[j]);
  }
  const InputRow source = packed(from);
  if (!alike) return 0;
  flat.finish_all(source, {at.n, at.y, 0, at.count / kEach});
  return at.count / kEach * kEach;
}

void OutputRow::finish_all(const InputRow& from, Segment at) const {
  if (pitch_ < kLanes) {
    const int done = finish_thin(from, at);
    at.x += done, at.count -= done;
  }
  make_all(at, [&](Vector* values, const Pixels& pixels) {
    Vector spare[kTogether];
    const Strided read = from.read<kTogether>(pixels, spare);
    CSU_UNROLL
    for (int i = 0; i < kTogether; ++i) values[i] = read[i];
  });
}

}  // namespace csu::engine
