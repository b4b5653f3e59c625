#include "common/softmax_sum.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

struct Sums {
  float peak = kLowestLogit, total = 0.f, sum = 0.f;

  __device__ Sums(const Views& branches, const Views& logits, const Element& at) {
    for (int64_t branch = 0; branch < branches.count; ++branch) {
      add_branch(at.read(branches[branch]), at.read(logits[branch]), peak, total, sum);
    }
  }
};

}  // namespace

void softmax_weighted_sum(Context context, Views branches, Views logits, View fused) {
  coalesce({&fused, &branches.first, &logits.first});
  launch_over(context, fused, [=] __device__(const Element& at) {
    const Sums sums(branches, logits, at);
    at.write(fused, sums.sum / sums.total);
  });
}

void softmax_weighted_sum_backward(Context context, Views branches, Views logits, View grad_fused,
                                   Views grad_branches, Views grad_logits) {
  coalesce({&grad_branches.first, &grad_logits.first, &branches.first, &logits.first, &grad_fused});
  launch_over(context, grad_fused, [=] __device__(const Element& at) {
    const Sums sums(branches, logits, at);
    for (int64_t branch = 0; branch < branches.count; ++branch) {
      const BranchGradient gradient =
          branch_gradient(at.read(branches[branch]), at.read(logits[branch]), sums.peak, sums.total,
                          sums.sum, at.read(grad_fused));
      at.write(grad_branches[branch], gradient.value);
      at.write(grad_logits[branch], gradient.logit);
    }
  });
}

}  // namespace csu
