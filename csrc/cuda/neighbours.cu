#include "common/neighbours.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

__device__ int pair_at(const Element& at, int64_t width, const View& seed) {
  const int64_t cell = at.y * width + at.x;
  return pair_of(SampleDraws(seed, at.n)[cell / kCellsPerDraw], cell);
}

__device__ Element corner_of(const Element& at, int corner) {
  return {at.n, at.c, 2 * at.y + corner / 2, 2 * at.x + corner % 2};
}

}  // namespace

void neighbour_subsample(Context context, View images, View seed, View first, View second) {
  launch_over(context, first, [=] __device__(const Element& at) {
    const int pair = pair_at(at, first.size[3], seed);
    at.write(first, corner_of(at, first_of(pair)).read(images));
    at.write(second, corner_of(at, second_of(pair)).read(images));
  });
}

void neighbour_subsample_backward(Context context, View first, View second, View seed,
                                  View images) {
  launch_over(context, first, [=] __device__(const Element& at) {
    const int pair = pair_at(at, first.size[3], seed);
    for (int corner = 0; corner < 4; ++corner) {
      corner_of(at, corner).write(images, spread_to(corner, pair, at.read(first), at.read(second)));
    }
  });
}

}  // namespace csu
