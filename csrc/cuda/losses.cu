#include "common/losses.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

// Sums over the block in a fixed order. Thread 0 gets the result.
__device__ double2 block_sum(double2 value) {
  __shared__ double2 warp_sums[kBlockThreads / 32];
  for (int distance = 16; distance > 0; distance /= 2) {
    value.x += __shfl_down_sync(0xffffffffu, value.x, distance);
    value.y += __shfl_down_sync(0xffffffffu, value.y, distance);
  }
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kBlockThreads / 32; ++warp) {
      value.x += warp_sums[warp].x;
      value.y += warp_sums[warp].y;
    }
  }
  return value;
}

__global__ void partial_kernel(Loss rule, View prediction, View target, View u, View v, View mask,
                               float lam, View scheduled, double2* partial_sums) {
  if (scheduled.given()) lam = scheduled.load(0);
  float terms = 0.f, weights = 0.f;
  for_each_element(prediction, [&](const Element& at) {
    const float residual = at.read(prediction) - at.read(target), m = at.read_or(mask, 1.f);
    terms += weighted(loss_term(rule, residual, at.read_or(u, 0.f), at.read_or(v, 0.f), lam), m);
    weights += m;
  });
  const double2 sum = block_sum(make_double2(terms, weights));
  if (threadIdx.x == 0) partial_sums[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

__global__ void finish_kernel(const double2* partial_sums, int count, View loss, View weight) {
  double2 sum = make_double2(0, 0);
  for (int slot = threadIdx.x; slot < count; slot += kBlockThreads) {
    sum.x += partial_sums[slot].x;
    sum.y += partial_sums[slot].y;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    weight.store(0, sum.y);
    loss.store(0, sum.x * reciprocal_or_zero(sum.y));
  }
}

}  // namespace

void pixel_loss(Context context, int rule, View prediction, View target, View u, View v, View mask,
                float lam, View scheduled, View loss, View weight, View partial_sums) {
  coalesce({&prediction, &target, &u, &v, &mask});
  const dim3 grid = grid_over(prediction, partial_sums.size[0]);
  double2* sums = partial_sums.as<double2>();
  launch(context, grid, partial_kernel, static_cast<Loss>(rule), prediction, target, u, v, mask,
         lam, scheduled, sums);
  launch(context, 1, finish_kernel, sums, static_cast<int>(grid.x * grid.y), loss, weight);
}

void pixel_loss_backward(Context context, int rule, View prediction, View target, View u, View v,
                         View mask, float lam, View scheduled, View grad_loss, View weight,
                         View grad_prediction, View grad_u) {
  coalesce({&grad_prediction, &grad_u, &prediction, &target, &u, &v, &mask});
  launch_over(context, grad_prediction, [=] __device__(const Element& at) {
    const float share = grad_loss.load(0) * reciprocal_or_zero(weight.load(0));
    const LossGradient gradient =
        loss_gradient(static_cast<Loss>(rule), at.read(prediction) - at.read(target),
                      at.read_or(u, 0.f), at.read_or(v, 0.f),
                      scheduled.given() ? scheduled.load(0) : lam, share * at.read_or(mask, 1.f));
    at.write(grad_prediction, gradient.residual);
    if (grad_u.given()) at.write(grad_u, gradient.u);
  });
}

}  // namespace csu
