#include "common/losses.h"

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {
namespace {

// Calls body(std::integral_constant<Loss, rule>), so that each rule gets a loop of its own.
template <int kRule = 0, class Body>
void with_rule(int rule, const Body& body) {
  if (rule == kRule) return body(std::integral_constant<Loss, static_cast<Loss>(kRule)>{});
  if constexpr (kRule < static_cast<int>(Loss::kBlind2Unblind)) with_rule<kRule + 1>(rule, body);
}

}  // namespace

void pixel_loss(Context context, int rule, View prediction, View target, View u, View v, View mask,
                float lam, View scheduled, View loss, View weight, View partial_sums) {
  coalesce({&prediction, &target, &u, &v, &mask});
  if (scheduled.given()) lam = scheduled.load(0);
  // A cache line for each thread's two sums.
  constexpr int kPitch = 8;
  const int parts = std::min<int>(context.threads, partial_sums.numel() / kPitch);
  double* sums = partial_sums.as<double>();
  std::fill_n(sums, parts * kPitch, 0.0);
  for_each_run(prediction, parts, [&](int part, const Run& run) {
    const RunReader p(prediction, run), t(target, run), us(u, run), vs(v, run), m(mask, run);
    with_rule(rule, [&, lam](auto known) {
      float terms = 0.f, weights = 0.f;
#pragma omp simd reduction(+ : terms, weights)
      for (int i = 0; i < run.length; ++i) {
        terms += weighted(loss_term(known, p[i] - t[i], us[i], vs[i], lam), m[i]);
        weights += m[i];
      }
      sums[part * kPitch] += terms;
      sums[part * kPitch + 1] += weights;
    });
  });
  for (int part = 1; part < parts; ++part) {
    sums[0] += sums[part * kPitch];
    sums[1] += sums[part * kPitch + 1];
  }
  weight.store(0, sums[1]);
  loss.store(0, sums[0] * reciprocal_or_zero(sums[1]));
}

void pixel_loss_backward(Context context, int rule, View prediction, View target, View u, View v,
                         View mask, float lam, View scheduled, View grad_loss, View weight,
                         View grad_prediction, View grad_u) {
  coalesce({&grad_prediction, &grad_u, &prediction, &target, &u, &v, &mask});
  if (scheduled.given()) lam = scheduled.load(0);
  const float share = grad_loss.load(0) * reciprocal_or_zero(weight.load(0));
  for_each_run(grad_prediction, context.threads, [&](int, const Run& run) {
    const RunReader p(prediction, run), t(target, run), us(u, run), vs(v, run), m(mask, run);
    RunWriter for_p(grad_prediction, run), for_u(grad_u, run);
    with_rule(rule, [&, lam, share](auto known) {
#pragma omp simd
      for (int i = 0; i < run.length; ++i) {
        const auto [of_r, of_u] =
            loss_gradient(known, p[i] - t[i], us[i], vs[i], lam, share * m[i]);
        for_p[i] = of_r;
        for_u[i] = of_u;
      }
    });
  });
}

}  // namespace csu
