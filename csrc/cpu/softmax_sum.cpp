#include "common/softmax_sum.h"

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {
namespace {

struct Sums {
  alignas(64) float peak[kRunLength], total[kRunLength], sum[kRunLength];

  Sums(const Views& branches, const Views& logits, const Run& run) {
    std::fill_n(peak, run.length, kLowestLogit);
    std::fill_n(total, run.length, 0.f);
    std::fill_n(sum, run.length, 0.f);
    for (int64_t branch = 0; branch < branches.count; ++branch) {
      const RunReader value(branches[branch], run), logit(logits[branch], run);
#pragma omp simd
      for (int i = 0; i < run.length; ++i)
        add_branch(value[i], logit[i], peak[i], total[i], sum[i]);
    }
  }
};

}  // namespace

void softmax_weighted_sum(Context context, Views branches, Views logits, View fused) {
  coalesce({&fused, &branches.first, &logits.first});
  const auto visit = [&](int, const Run& run) {
    const Sums sums(branches, logits, run);
    RunWriter out(fused, run);
    for (int i = 0; i < run.length; ++i) out[i] = sums.sum[i] / sums.total[i];
  };
  for_each_run(fused, context.threads, visit, kRunLength, branches.count);
}

void softmax_weighted_sum_backward(Context context, Views branches, Views logits, View grad_fused,
                                   Views grad_branches, Views grad_logits) {
  coalesce({&grad_branches.first, &grad_logits.first, &branches.first, &logits.first, &grad_fused});
  const auto visit = [&](int, const Run& run) {
    const Sums sums(branches, logits, run);
    const RunReader gradient(grad_fused, run);
    for (int64_t branch = 0; branch < branches.count; ++branch) {
      const RunReader value(branches[branch], run), logit(logits[branch], run);
      RunWriter for_value(grad_branches[branch], run), for_logit(grad_logits[branch], run);
#pragma omp simd
      for (int i = 0; i < run.length; ++i) {
        const auto [of_value, of_logit] = branch_gradient(value[i], logit[i], sums.peak[i],
                                                          sums.total[i], sums.sum[i], gradient[i]);
        for_value[i] = of_value;
        for_logit[i] = of_logit;
      }
    }
  };
  for_each_run(grad_fused, context.threads, visit, kRunLength, branches.count);
}

}  // namespace csu
