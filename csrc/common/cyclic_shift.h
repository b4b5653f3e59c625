// Cyclic Shift: each denoised image takes on the residual of another.
#pragma once

#include "common/view.h"

namespace csu {

// The sample that gives its residual to sample n. Side 0 is the input, side 1 the target.
CSU_INLINE int64_t donor_of(const View& donors, int64_t batch, int64_t n, int side) {
  return donors.given() ? donors.as<int64_t>()[donors.offset(n, side)] : (n + 2 - side) % batch;
}

// A donor without noise has nothing to give.
CSU_INLINE float noise_ratio(float scale, float donor_scale) {
  return donor_scale > 0.f ? scale / donor_scale : 0.f;
}

CSU_INLINE float recorrupt(float denoised, float donor_noisy, float donor_denoised, float ratio) {
  return denoised + (donor_noisy - donor_denoised) * ratio;
}

}  // namespace csu
