#include "common/noise.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

__device__ float number_for(const SampleDraws& draws, int64_t element, NoiseStream stream) {
  const RandomWords random =
      draws[noise_draw(element / kNoiseGroup, element % kNoiseLanes, stream)];
  const int word = element % kNoiseGroup / kNoiseLanes;
  const uint32_t even = word < 2 ? random.word[0] : random.word[2];
  const uint32_t odd = word < 2 ? random.word[1] : random.word[3];
  if (stream == kFewPhotonsStream) return uniform(word % 2 ? odd : even);
  const Normals pair = normals(even, odd);
  return word % 2 ? pair.second : pair.first;
}

__device__ float draw_photons(const SampleDraws& draws, int64_t element, float mean) {
  if (!(mean < kFewPhotons)) return many_photons(mean, number_for(draws, element, kManyPhotons));
  float left = number_for(draws, element, kFewPhotonsStream), term = bounded_exp(-mean),
        count = 0.f;
  for (int number = 1; number <= kMostCounted && left > 0.f; ++number) {
    count_photon(mean, number, left, term, count);
  }
  return count;
}

}  // namespace

void add_noise(Context context, View clean, View seed, float sigma, View sigmas, float gain,
               View gains, View noisy) {
  coalesce({&noisy, &clean, &sigmas, &gains}, true);
  launch_over(context, noisy, [=] __device__(const Element& at) {
    const SampleDraws draws(seed, at.n);
    const int64_t element = (at.c * noisy.size[2] + at.y) * noisy.size[3] + at.x;
    const float x = at.read(clean), g = at.read_or(gains, gain);
    const float photons = g > 0.f ? draw_photons(draws, element, mean_photons(x, g)) : 0.f;
    const float z = number_for(draws, element, kReadNoise);
    at.write(noisy, photographed(x, g, photons, at.read_or(sigmas, sigma), z));
  });
}

}  // namespace csu
