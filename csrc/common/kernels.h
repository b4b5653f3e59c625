// What every back end implements. Arguments follow the op's schema, then come its outputs.
// csu_fast/ops has checked shapes, dtypes and devices, and has allocated the outputs.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "common/view.h"

namespace csu {

struct Context {
  int threads = 1;       // CPU
  int device = 0;        // CUDA
  uintptr_t stream = 0;  // CUDA
};

using Extent = std::array<int64_t, 3>;     // depth, height, width
using Band = std::pair<int64_t, int64_t>;  // the least and greatest u² + v² to remove

void cyclic_shift_pairs(Context context, View noisy, View denoised, View scale, View donors,
                        View inputs, View targets);

// `rule` is a Loss. `scheduled`, if given, replaces `lam`. `partial_sums` is float64 scratch of
// shape (slots, 2). Adding the slots in order keeps the loss the same from run to run.
void pixel_loss(Context context, int rule, View prediction, View target, View u, View v, View mask,
                float lam, View scheduled, View loss, View weight, View partial_sums);

void pixel_loss_backward(Context context, int rule, View prediction, View target, View u, View v,
                         View mask, float lam, View scheduled, View grad_loss, View weight,
                         View grad_prediction, View grad_u);

void neighbour_subsample(Context context, View images, View seed, View first, View second);

// The last row and column of an odd-sized `images` are left as they are.
void neighbour_subsample_backward(Context context, View first, View second, View seed, View images);

// Samples of (channels, depth, height, width). `spots` and the scratch `hidden` are contiguous
// booleans of (samples, depth, height, width), and may be one if there is no `footprint`.
void blind_spot_mask(Context context, Views images, View seed, View footprint, Extent box,
                     Extent window, bool median, Views masked, View spots, View hidden);

void blind2unblind_masks(Context context, View images, Views masked);
void blind2unblind_gather(Context context, Views outputs, View gathered);
void blind2unblind_scatter(Context context, View gathered, Views outputs);

void dihedral_transforms(Context context, View images, float scale, Views upright, Views turned);
void dihedral_sum(Context context, Views upright, Views turned, float scale, View images);

void softmax_weighted_sum(Context context, Views branches, Views logits, View fused);
void softmax_weighted_sum_backward(Context context, Views branches, Views logits, View grad_fused,
                                   Views grad_branches, Views grad_logits);

// `sigmas` and `gains`, if given, replace `sigma` and `gain`.
void add_noise(Context context, View clean, View seed, float sigma, View sigmas, float gain,
               View gains, View noisy);

// A DCT through an FFT: the order of pixels that it needs, and the mask on its spectrum.
void dct_reorder(Context context, View images, bool inverse, View reordered);
void dct_mask_spectrum(Context context, View spectrum, int64_t width, Band band, View masked);

#ifndef CSU_FAST_CUDA
void dct_mask(Context context, View images, const std::vector<Band>& bands, Views masked);
void orthogonalise(Context context, int iterations, std::array<float, 3> polynomial, View flat,
                   const std::vector<int64_t>& rows, const std::vector<int64_t>& columns,
                   View result);
#endif

void sample_patches(Context context, View images, View seed, View extents, int64_t count,
                    int64_t size, bool transpose, View patches);

}  // namespace csu
