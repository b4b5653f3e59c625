#include "common/blind_spots.h"

#include "cpu/runs.h"

namespace csu {

void blind_spot_mask(Context context, Views images, View seed, View footprint, Extent box,
                     Extent window, bool median, Views masked, View spots, View hidden) {
  const BlindSpots rule(images, seed, footprint, box, window, median, masked, spots, hidden);
  const View boxes = rule.boxes();
  // A sample to a thread: footprints cross from box to box.
  const auto mask_samples = [&](int, int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      for (const auto pass : {&BlindSpots::mark, &BlindSpots::fill}) {
        for_each_run(boxes.sliced(0, 0, 1), 1, [&](int, const Run& run) {
          for (int i = 0; i < run.length; ++i) (rule.*pass)(n, {{run.c, run.y, run.x + i}});
        });
      }
    }
  };
  const int64_t cost = boxes.numel() * footprint.numel() * (median ? 4096 : 256);
  parallel_ranges(threads_for(context.threads, cost), images.count, mask_samples);
}

}  // namespace csu
