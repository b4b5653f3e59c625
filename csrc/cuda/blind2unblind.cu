#include "common/blind2unblind.h"
#include "cuda/launch.cuh"

namespace csu {
namespace {

__device__ void write_masks(const Views& outputs, const Element& at, float shown, float hidden) {
  for (int mask = 0; mask < kMasks; ++mask) {
    at.write(outputs[mask], mask == mask_hiding(at.y, at.x) ? hidden : shown);
  }
}

}  // namespace

void blind2unblind_masks(Context context, View images, Views masked) {
  launch_over(context, images, [=] __device__(const Element& at) {
    const float fill = interpolated([&](int dy, int dx) {
      const Element near{at.n, at.c, at.y + dy, at.x + dx};
      const bool inside =
          near.y >= 0 && near.y < images.size[2] && near.x >= 0 && near.x < images.size[3];
      return inside ? near.read(images) : 0.f;
    });
    write_masks(masked, at, at.read(images), fill);
  });
}

void blind2unblind_scatter(Context context, View gathered, Views outputs) {
  launch_over(context, gathered, [=] __device__(const Element& at) {
    write_masks(outputs, at, 0.f, at.read(gathered));
  });
}

void blind2unblind_gather(Context context, Views outputs, View gathered) {
  launch_over(context, gathered, [=] __device__(const Element& at) {
    at.write(gathered, at.read(outputs[mask_hiding(at.y, at.x)]));
  });
}

}  // namespace csu
