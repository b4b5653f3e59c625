#include "common/sample_patches.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

// Blocks stride over the patches in y and over one patch's elements in x.
template <class Bits>
__global__ void sample_patches_kernel(View images, View seed, View extents, bool transpose,
                                      View patches) {
  const int64_t size = patches.size[3], elements = patches.sample_size();
  const int64_t first = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  for (int64_t patch = blockIdx.y; patch < patches.size[0]; patch += gridDim.y) {
    const PatchWalk walk = draw_patch(images, seed, extents, patch, size, transpose);
    for (int64_t i = first; i < elements; i += int64_t{gridDim.x} * kBlockThreads) {
      const int64_t row = i / size;
      const int64_t from = walk.origin + images.offset(0, row / size) + row % size * walk.row_step +
                           i % size * walk.column_step;
      patches.as<Bits>()[patch * elements + i] = images.as<Bits>()[from];
    }
  }
}

}  // namespace

void sample_patches(Context context, View images, View seed, View extents, int64_t count, int64_t,
                    bool transpose, View patches) {
  constexpr int kElementsPerThread = 8;  // amortises each thread's Philox draw
  View work;
  work.size[0] = count;
  work.size[3] = ceil_div(patches.sample_size(), kElementsPerThread);
  const auto kernel = images.dtype == DType::kFloat32 ? sample_patches_kernel<uint32_t>
                                                      : sample_patches_kernel<uint16_t>;
  launch(context, grid_over(work), kernel, images, seed, extents, transpose, patches);
}

}  // namespace csu
