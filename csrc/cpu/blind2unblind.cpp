#include "common/blind2unblind.h"

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {
namespace {

// A multiple of 4, so that a run starts a cell, with room for a pixel on either side.
constexpr int kLongest = kRunLength - 4;

template <class Shown, class Hidden>
void write_masks(const Views& outputs, const Run& run, const Shown& shown, const Hidden& hidden) {
  for (int mask = 0; mask < kMasks; ++mask) {
    RunWriter out(outputs[mask], run);
    const int phase = mask - mask_hiding(run.y, 0);
#pragma omp simd
    for (int i = 0; i < run.length; ++i) {
      const float usual = shown[i], other = hidden[i];
      out[i] = (i & 3) == phase ? other : usual;
    }
  }
}

}  // namespace

void blind2unblind_masks(Context context, View images, Views masked) {
  const auto visit = [&](int, const Run& run) {
    float rows[3][kRunLength], fills[kRunLength];
    const int left = run.x > 0, right = run.x + run.length < images.size[3];
    for (int dy = -1; dy <= 1; ++dy) {
      float* row = rows[dy + 1];
      std::fill_n(row, run.length + 2, 0.f);
      if (run.y + dy < 0 || run.y + dy >= images.size[2]) continue;
      const Run wider{run.n, run.c, run.y + dy, run.x - left, run.length + left + right};
      const RunReader in(images, wider);
      for (int i = 0; i < wider.length; ++i) row[1 - left + i] = in[i];
    }
    for (int i = 0; i < run.length; ++i) {
      fills[i] = interpolated([&](int dy, int dx) { return rows[1 + dy][1 + i + dx]; });
    }
    write_masks(masked, run, rows[1] + 1, fills);
  };
  for_each_run(images, context.threads, visit, kLongest, kMasks);
}

void blind2unblind_scatter(Context context, View gathered, Views outputs) {
  static constexpr float kZeros[kLongest] = {};
  const auto visit = [&](int, const Run& run) {
    write_masks(outputs, run, kZeros, RunReader(gathered, run));
  };
  for_each_run(gathered, context.threads, visit, kLongest, kMasks);
}

void blind2unblind_gather(Context context, Views outputs, View gathered) {
  const auto visit = [&](int, const Run& run) {
    const int first = mask_hiding(run.y, 0);
    const RunReader a(outputs[first], run), b(outputs[first + 1], run);
    const RunReader c(outputs[first + 2], run), d(outputs[first + 3], run);
    RunWriter out(gathered, run);
#pragma omp simd
    for (int i = 0; i < run.length; ++i) {
      const float w = a[i], x = b[i], y = c[i], z = d[i];
      out[i] = i & 2 ? (i & 1 ? z : y) : (i & 1 ? x : w);
    }
  };
  for_each_run(gathered, context.threads, visit, kLongest, 2);
}

}  // namespace csu
