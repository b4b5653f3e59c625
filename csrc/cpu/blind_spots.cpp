#include "common/blind_spots.h"

#include "cpu/runs.h"

namespace csu {

void blind_spot_mask(Context context, Views images, View seed, View footprint, Extent box,
                     Extent window, bool median, Views masked, View spots, View hidden) {
  const BlindSpots rule(images, seed, footprint, box, window, median, masked, spots, hidden);
  const View boxes = rule.boxes();
  // A sample to a thread: footprints cross from box to box.
  const auto mask_samples = [&](int, int64_t begin, int64_t end) {
    std::vector<BlindSpots::Point> to_fill;
    for (int64_t n = begin; n < end; ++n) {
      copy_view(images[n], masked[n], 1);
      std::fill_n(spots.as<uint8_t>() + spots.offset(n), spots.sample_size(), 0);
      std::fill_n(hidden.as<uint8_t>() + hidden.offset(n), hidden.sample_size(), 0);
      to_fill.clear();
      const auto hide = [&](const BlindSpots::Point& spot, const BlindSpots::Point& pixel) {
        rule.mark(n, spot, pixel);
        to_fill.push_back(pixel);
      };
      for_each_run(boxes.sliced(0, 0, 1), 1, [&](int, const Run& run) {
        for (int i = 0; i < run.length; ++i)
          rule.for_each_hidden(n, {{run.c, run.y, run.x + i}}, hide);
      });
      for (const BlindSpots::Point& pixel : to_fill) rule.fill(n, pixel);
    }
  };
  const int64_t cost = spots.numel() / 4 + boxes.numel() * footprint.numel() * (median ? 2048 : 64);
  parallel_ranges(threads_for(context.threads, cost), images.count, mask_samples);
}

}  // namespace csu
