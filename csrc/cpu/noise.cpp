#include "common/noise.h"

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {
namespace {

// One stream's numbers for `length` elements of a sample, from element `first`.
class Numbers {
 public:
  Numbers(const SampleDraws& draws, int64_t first, int length, NoiseStream stream)
      : skipped_(first % kNoiseGroup) {
    const SampleDraws local = draws;
    for (int at = 0; at < skipped_ + length; at += kNoiseGroup) {
      const int64_t group = (first + at) / kNoiseGroup;
      uint32_t words[4][kNoiseLanes];
      for (int lane = 0; lane < kNoiseLanes; ++lane) {
        const RandomWords random = local[noise_draw(group, lane, stream)];
        for (int word = 0; word < 4; ++word) words[word][lane] = random.word[word];
      }
      for (int word = 0; word < 4; word += 2) {
        float* out = values_ + at + word * kNoiseLanes;
        if (stream == kFewPhotonsStream) {
          for (int i = 0; i < kNoiseLanes; ++i) out[i] = uniform(words[word][i]);
          for (int i = 0; i < kNoiseLanes; ++i) out[kNoiseLanes + i] = uniform(words[word + 1][i]);
          continue;
        }
#pragma omp simd
        for (int lane = 0; lane < kNoiseLanes; ++lane) {
          const auto [one, other] = normals(words[word][lane], words[word + 1][lane]);
          out[lane] = one;
          out[kNoiseLanes + lane] = other;
        }
      }
    }
  }

  float& operator[](int i) { return values_[skipped_ + i]; }

 private:
  alignas(64) float values_[kRunLength + 2 * kNoiseGroup];
  const int skipped_;
};

void draw_photons(const SampleDraws& draws, int64_t first, int length, const float* means,
                  float* photons) {
  int few = 0;
  for (int i = 0; i < length; ++i) few += means[i] < kFewPhotons;
  std::fill_n(photons, length, 0.f);
  if (few > 0) {
    Numbers left(draws, first, length, kFewPhotonsStream);
    float terms[kRunLength], small[kRunLength];
    for (int i = 0; i < length; ++i) {
      small[i] = means[i] < kFewPhotons ? means[i] : 0.f;
      terms[i] = bounded_exp(-small[i]);
    }
    for (int number = 1, counting = 1; number <= kMostCounted && counting; ++number) {
      counting = 0;
#pragma omp simd reduction(| : counting)
      for (int i = 0; i < length; ++i) {
        count_photon(small[i], number, left[i], terms[i], photons[i]);
        counting |= photons[i] == number;
      }
    }
  }
  if (few == length) return;
  Numbers z(draws, first, length, kManyPhotons);
#pragma omp simd
  for (int i = 0; i < length; ++i) {
    const float counted = photons[i], many = many_photons(means[i], z[i]);
    photons[i] = means[i] < kFewPhotons ? counted : many;
  }
}

}  // namespace

void add_noise(Context context, View clean, View seed, float sigma, View sigmas, float gain,
               View gains, View noisy) {
  coalesce({&noisy, &clean, &sigmas, &gains}, true);
  const auto visit = [&](int, const Run& run) {
    const RunReader x(clean, run), s(sigmas, run, sigma), g(gains, run, gain);
    const SampleDraws draws(seed, run.n);
    const int64_t first = (run.c * noisy.size[2] + run.y) * noisy.size[3] + run.x;
    float means[kRunLength], photons[kRunLength];
    if (gains.given() || gain > 0.f) {
      for (int i = 0; i < run.length; ++i) means[i] = mean_photons(x[i], g[i]);
      draw_photons(draws, first, run.length, means, photons);
    } else {
      std::fill_n(photons, run.length, 0.f);
    }
    Numbers z(draws, first, run.length, kReadNoise);
    RunWriter out(noisy, run);
#pragma omp simd
    for (int i = 0; i < run.length; ++i) out[i] = photographed(x[i], g[i], photons[i], s[i], z[i]);
  };
  for_each_run(noisy, context.threads, visit, kRunLength, 4);
}

}  // namespace csu
