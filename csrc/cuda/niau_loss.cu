#include "common/niau_loss.h"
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

__global__ void niau_partial_kernel(View prediction, View target, View log_variance, View mask,
                                    float lam, double2* partial_sums) {
  float terms = 0.f, weights = 0.f;
  for_each_element(prediction, [&](const Element& at) {
    const float residual = at.read(prediction) - at.read(target), m = at.read_or_one(mask);
    terms += weighted(niau_term(residual, at.read(log_variance), lam), m);
    weights += m;
  });
  const double2 sum = block_sum(make_double2(terms, weights));
  if (threadIdx.x == 0) partial_sums[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

__global__ void niau_finish_kernel(const double2* partial_sums, int count, View loss, View weight) {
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

__global__ void niau_backward_kernel(View prediction, View target, View log_variance, View mask,
                                     float lam, View grad_loss, View weight, View grad_prediction,
                                     View grad_log_variance) {
  const float share = grad_loss.load(0) * reciprocal_or_zero(weight.load(0));
  for_each_element(grad_prediction, [&](const Element& at) {
    const float residual = at.read(prediction) - at.read(target);
    const NiauGradient gradient =
        niau_gradient(residual, at.read(log_variance), lam, share * at.read_or_one(mask));
    at.write(grad_prediction, gradient.prediction);
    at.write(grad_log_variance, gradient.log_variance);
  });
}

}  // namespace

void niau_loss_forward(Context context, View prediction, View target, View log_variance, View mask,
                       float lam, View loss, View weight, View partial_sums) {
  coalesce({&prediction, &target, &log_variance, &mask});
  const dim3 grid = grid_over(prediction, partial_sums.size[0]);
  double2* sums = partial_sums.as<double2>();
  launch(context, grid, niau_partial_kernel, prediction, target, log_variance, mask, lam, sums);
  launch(context, 1, niau_finish_kernel, sums, static_cast<int>(grid.x * grid.y), loss, weight);
}

void niau_loss_backward(Context context, View prediction, View target, View log_variance, View mask,
                        float lam, View grad_loss, View weight, View grad_prediction,
                        View grad_log_variance) {
  coalesce({&grad_prediction, &grad_log_variance, &prediction, &target, &log_variance, &mask});
  launch(context, grid_over(grad_prediction), niau_backward_kernel, prediction, target,
         log_variance, mask, lam, grad_loss, weight, grad_prediction, grad_log_variance);
}

}  // namespace csu
