#include <math_constants.h>

#include "common/cyclic_shift.h"
#include "cuda/launch.cuh"

namespace csu {

void cyclic_shift_pairs(Context context, View noisy, View denoised, View scale, View donors,
                        View inputs, View targets) {
  coalesce({&inputs, &targets, &noisy, &denoised, &scale});
  const int64_t batch = noisy.size[0];
  launch_over(context, inputs, [=] __device__(const Element& at) {
    const float clean = at.read(denoised);
    const auto with_noise_of = [&](int side) {
      const Element from = at.in_sample(donor_of(donors, batch, at.n, side));
      // Raising would need a host sync, so a donor outside the batch shows as NaN.
      if (from.n < 0 || from.n >= batch) return CUDART_NAN_F;
      const float ratio = scale.given() ? noise_ratio(at.read(scale), from.read(scale)) : 1.f;
      return recorrupt(clean, from.read(noisy), from.read(denoised), ratio);
    };
    at.write(inputs, with_noise_of(0));
    at.write(targets, with_noise_of(1));
  });
}

}  // namespace csu
