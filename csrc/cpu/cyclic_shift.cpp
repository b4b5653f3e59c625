#include "common/cyclic_shift.h"

#include <stdexcept>

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {

void cyclic_shift_pairs(Context context, View noisy, View denoised, View scale, View donors,
                        View inputs, View targets) {
  const int64_t batch = noisy.size[0];
  for (int64_t n = 0; n < inputs.size[0]; ++n) {
    for (int side : {0, 1}) {
      const int64_t donor = donor_of(donors, batch, n, side);
      if (donor < 0 || donor >= batch) throw std::out_of_range("donors must index the batch");
    }
  }
  coalesce({&inputs, &targets, &noisy, &denoised, &scale});
  for_each_run(inputs, context.threads, [&](int, const Run& run) {
    const RunReader clean(denoised, run);
    for (int side : {0, 1}) {
      const Run from = run.in_sample(donor_of(donors, batch, run.n, side));
      const RunReader donor_noisy(noisy, from), donor_clean(denoised, from);
      RunWriter out(side == 0 ? inputs : targets, run);
      if (scale.given()) {
        const RunReader level(scale, run), donor_level(scale, from);
#pragma omp simd
        for (int i = 0; i < run.length; ++i) {
          const float ratio = noise_ratio(level[i], donor_level[i]);
          out[i] = recorrupt(clean[i], donor_noisy[i], donor_clean[i], ratio);
        }
      } else {
#pragma omp simd
        for (int i = 0; i < run.length; ++i) {
          out[i] = recorrupt(clean[i], donor_noisy[i], donor_clean[i], 1.f);
        }
      }
    }
  });
}

}  // namespace csu
