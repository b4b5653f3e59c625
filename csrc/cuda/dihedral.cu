#include "common/dihedral.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

// A tile is transposed in shared memory, so that all global memory is touched along rows.
constexpr int kSide = 32;
using Tile = float[kSide][kSide + 1];

// Calls body(pixel, the tile's cell for it) for this thread's pixels of the tile at `corner`.
// With `turned`, pixels are those of the transposed image.
template <class Body>
__device__ void for_each_pixel(const View& images, const Element& corner, bool turned, Tile& tile,
                               const Body& body) {
  const int lane = threadIdx.x % kSide;
  for (int row = threadIdx.x / kSide; row < kSide; row += kBlockThreads / kSide) {
    const int down = turned ? lane : row, across = turned ? row : lane;
    const int64_t y = corner.y + down, x = corner.x + across;
    if (y >= images.size[2] || x >= images.size[3]) continue;
    body(Element{corner.n, corner.c, turned ? x : y, turned ? y : x}, tile[down][across]);
  }
  __syncthreads();
}

__host__ __device__ int64_t tile_count(const View& images) {
  return images.size[0] * images.size[1] * ceil_div(images.size[2], kSide) *
         ceil_div(images.size[3], kSide);
}

template <bool kSums>
__global__ void dihedral_kernel(View images, Unflipped modes, float scale) {
  __shared__ Tile tile;
  const int64_t down = ceil_div(images.size[2], kSide), across = ceil_div(images.size[3], kSide);
  for (int64_t number = blockIdx.x; number < tile_count(images); number += gridDim.x) {
    const int64_t plane = number / (down * across);
    const Element corner{plane / images.size[1], plane % images.size[1],
                         number / across % down * kSide, number % across * kSide};
    if constexpr (kSums) {
      for_each_pixel(images, corner, true, tile, [&](const Element& at, float& cell) {
        cell = 0.f;
        for (const View& mode : modes.turned) cell += at.read(mode);
      });
      for_each_pixel(images, corner, false, tile, [&](const Element& at, float sum) {
        for (const View& mode : modes.upright) sum += at.read(mode);
        at.write(images, sum * scale);
      });
    } else {
      for_each_pixel(images, corner, false, tile, [&](const Element& at, float& cell) {
        cell = at.read(images) * scale;
        for (const View& mode : modes.upright) at.write(mode, cell);
      });
      for_each_pixel(images, corner, true, tile, [&](const Element& at, float cell) {
        for (const View& mode : modes.turned) at.write(mode, cell);
      });
    }
  }
}

unsigned blocks_for(const View& images) { return clamp<int64_t>(tile_count(images), 1, 65536); }

}  // namespace

void dihedral_transforms(Context context, View images, float scale, Views upright, Views turned) {
  launch(context, blocks_for(images), dihedral_kernel<false>, images, Unflipped(upright, turned),
         scale);
}

void dihedral_sum(Context context, Views upright, Views turned, float scale, View images) {
  launch(context, blocks_for(images), dihedral_kernel<true>, images, Unflipped(upright, turned),
         scale);
}

}  // namespace csu
