#include "common/neighbours.h"

#include "common/kernels.h"
#include "cpu/runs.h"

namespace csu {
namespace {

// Calls body(run of cells, their pairs, the upper row's pixels, the lower row's).
template <class Body>
void for_each_run_of_cells(const Context& context, const View& half, const View& seed,
                           const Body& body) {
  const auto visit = [&](int, const Run& run) {
    const SampleDraws draws(seed, run.n);
    const int64_t first = run.y * half.size[3] + run.x, skipped = first % kCellsPerDraw;
    int pairs[kRunLength / 2 + 2 * kCellsPerDraw];
    for (int at = 0; at < skipped + run.length; at += kCellsPerDraw) {
      const RandomWords random = draws[(first + at) / kCellsPerDraw];
#pragma GCC unroll 32
      for (int i = 0; i < kCellsPerDraw; ++i) pairs[at + i] = pair_of(random, i);
    }
    body(run, pairs + skipped, Run{run.n, run.c, 2 * run.y, 2 * run.x, 2 * run.length},
         Run{run.n, run.c, 2 * run.y + 1, 2 * run.x, 2 * run.length});
  };
  for_each_run(half, context.threads, visit, kRunLength / 2, 4);
}

}  // namespace

void neighbour_subsample(Context context, View images, View seed, View first, View second) {
  for_each_run_of_cells(context, first, seed, [&](Run run, const int* pairs, Run upper, Run lower) {
    const RunReader top(images, upper), bottom(images, lower);
    RunWriter firsts(first, run), seconds(second, run);
#pragma omp simd
    for (int i = 0; i < run.length; ++i) {
      const float a = top[2 * i], b = top[2 * i + 1], c = bottom[2 * i], d = bottom[2 * i + 1];
      const auto pick = [&](int corner) {
        return corner & 2 ? (corner & 1 ? d : c) : (corner & 1 ? b : a);
      };
      firsts[i] = pick(first_of(pairs[i]));
      seconds[i] = pick(second_of(pairs[i]));
    }
  });
}

void neighbour_subsample_backward(Context context, View first, View second, View seed,
                                  View images) {
  for_each_run_of_cells(context, first, seed, [&](Run run, const int* pairs, Run upper, Run lower) {
    const RunReader firsts(first, run), seconds(second, run);
    RunWriter top(images, upper), bottom(images, lower);
#pragma omp simd
    for (int i = 0; i < run.length; ++i) {
      top[2 * i] = spread_to(0, pairs[i], firsts[i], seconds[i]);
      top[2 * i + 1] = spread_to(1, pairs[i], firsts[i], seconds[i]);
      bottom[2 * i] = spread_to(2, pairs[i], firsts[i], seconds[i]);
      bottom[2 * i + 1] = spread_to(3, pairs[i], firsts[i], seconds[i]);
    }
  });
}

}  // namespace csu
