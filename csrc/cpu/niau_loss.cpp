#include "common/niau_loss.h"

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {

void niau_loss_forward(Context context, View prediction, View target, View log_variance, View mask,
                       float lam, View loss, View weight, View partial_sums) {
  coalesce({&prediction, &target, &log_variance, &mask});
  // A cache line for each thread's two sums.
  constexpr int kPitch = 8;
  const int parts = std::min<int>(context.threads, partial_sums.numel() / kPitch);
  double* sums = partial_sums.as<double>();
  std::fill_n(sums, parts * kPitch, 0.0);
  for_each_run(prediction, parts, [&](int part, const Run& run) {
    const RunReader p(prediction, run), t(target, run), theta(log_variance, run), m(mask, run);
    float terms = 0.f, weights = 0.f;
#pragma omp simd reduction(+ : terms, weights)
    for (int i = 0; i < run.length; ++i) {
      terms += weighted(niau_term(p[i] - t[i], theta[i], lam), m[i]);
      weights += m[i];
    }
    sums[part * kPitch] += terms;
    sums[part * kPitch + 1] += weights;
  });
  for (int part = 1; part < parts; ++part) {
    sums[0] += sums[part * kPitch];
    sums[1] += sums[part * kPitch + 1];
  }
  weight.store(0, sums[1]);
  loss.store(0, sums[0] * reciprocal_or_zero(sums[1]));
}

void niau_loss_backward(Context context, View prediction, View target, View log_variance, View mask,
                        float lam, View grad_loss, View weight, View grad_prediction,
                        View grad_log_variance) {
  coalesce({&grad_prediction, &grad_log_variance, &prediction, &target, &log_variance, &mask});
  const float share = grad_loss.load(0) * reciprocal_or_zero(weight.load(0));
  for_each_run(grad_prediction, context.threads, [&](int, const Run& run) {
    const RunReader p(prediction, run), t(target, run), theta(log_variance, run), m(mask, run);
    RunWriter grad_p(grad_prediction, run), grad_theta(grad_log_variance, run);
#pragma omp simd
    for (int i = 0; i < run.length; ++i) {
      const auto [for_p, for_theta] = niau_gradient(p[i] - t[i], theta[i], lam, share * m[i]);
      grad_p[i] = for_p;
      grad_theta[i] = for_theta;
    }
  });
}

}  // namespace csu
