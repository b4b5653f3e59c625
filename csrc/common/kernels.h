// What every back end implements. Arguments follow the op's schema, then come its outputs.
// csu_fast/ops has checked shapes, dtypes and devices, and has allocated the outputs.
#pragma once

#include "common/view.h"

namespace csu {

struct Context {
  int threads = 1;       // CPU
  int device = 0;        // CUDA
  uintptr_t stream = 0;  // CUDA
};

void cyclic_shift_pairs(Context context, View noisy, View denoised, View scale, View donors,
                        View inputs, View targets);

// `partial_sums` is float64 scratch of shape (slots, 2). Adding the slots in order keeps the loss
// the same from run to run.
void niau_loss_forward(Context context, View prediction, View target, View log_variance, View mask,
                       float lam, View loss, View weight, View partial_sums);

void niau_loss_backward(Context context, View prediction, View target, View log_variance, View mask,
                        float lam, View grad_loss, View weight, View grad_prediction,
                        View grad_log_variance);

void sample_patches(Context context, View images, View seed, View extents, int64_t count,
                    int64_t size, bool transpose, View patches);

}  // namespace csu
