#include "common/sample_patches.h"

#include "common/kernels.h"
#include "cpu/runs.h"
#include "cpu/transpose.h"

namespace csu {
namespace {

// Other layouts may still be read down columns. Going in bands keeps their cache lines alive in L1.
constexpr int64_t kBand = 16;

template <class Bits>
void copy_plane(const Bits* from, const PatchWalk& walk, int64_t size, Bits* to) {
  if (walk.row_step == 1) return transpose(from, walk.column_step, to, size, size, size);
  if (const int64_t last = size - 1; walk.row_step == -1) {
    return transpose(from - last, walk.column_step, to + last * size, -size, size, size);
  }
  const int64_t band = std::abs(walk.column_step) > std::abs(walk.row_step) ? kBand : size;
  for (int64_t x = 0; x < size; x += band) {
    for (int64_t y = 0; y < size; ++y) {
      convert_run(from + y * walk.row_step + x * walk.column_step, walk.column_step,
                  to + y * size + x, 1, std::min(band, size - x), [](Bits bits) { return bits; });
    }
  }
}

}  // namespace

void sample_patches(Context context, View images, View seed, View extents, int64_t count,
                    int64_t size, bool transpose, View patches) {
  const int64_t channels = images.size[1];
  const auto copy_planes = [&](int, int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const PatchWalk walk = draw_patch(images, seed, extents, plane / channels, size, transpose);
      const int64_t from = walk.origin + images.offset(0, plane % channels);
      const int64_t to = plane * size * size;
      if (images.dtype == DType::kFloat32) {
        copy_plane(images.as<float>() + from, walk, size, patches.as<float>() + to);
      } else {
        copy_plane(images.as<uint16_t>() + from, walk, size, patches.as<uint16_t>() + to);
      }
    }
  };
  parallel_ranges(threads_for(context.threads, patches.numel()), count * channels, copy_planes);
}

}  // namespace csu
