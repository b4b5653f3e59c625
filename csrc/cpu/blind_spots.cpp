#include "common/blind_spots.h"

#include "cpu/runs.h"

namespace csu {
namespace {

constexpr int64_t kStripElements = 32768;

// The copy keeps just ahead of the fills, which then find their pixels in cache.
void copy_and_fill(const BlindSpots& rule, int64_t n,
                   const std::vector<BlindSpots::Point>& pixels) {
  const View source = rule.images[n], target = rule.masked[n];
  const int axis = source.size[1] > 1 ? 0 : 1;  // planes of a volume, or rows
  const int64_t length = source.size[1 + axis], reach = rule.window[axis] / 2;
  const int64_t strip = ceil_div(kStripElements * length, source.numel());
  int64_t copied = 0;
  const auto copy_up_to = [&](int64_t end) {
    copy_view(source.sliced(1 + axis, copied, end - copied),
              target.sliced(1 + axis, copied, end - copied), 1);
    copied = end;
  };
  for (const BlindSpots::Point& pixel : pixels) {
    const int64_t last = std::min(pixel.at[axis] + reach, length - 1);
    if (last >= copied) copy_up_to(std::min(last + strip, length));
    rule.fill<kMostWindowPixels>(n, pixel);
  }
  if (copied < length) copy_up_to(length);
}

}  // namespace

void blind_spot_mask(Context context, Views images, View seed, View footprint, Extent box,
                     Extent window, bool median, Views masked, View spots, View hidden) {
  const BlindSpots rule(images, seed, footprint, box, window, median, masked, spots, hidden);
  const View boxes = rule.boxes();
  // A sample to a thread: footprints cross from box to box.
  const auto mask_samples = [&](int, int64_t begin, int64_t end) {
    std::vector<BlindSpots::Point> to_fill;
    for (int64_t n = begin; n < end; ++n) {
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
      copy_and_fill(rule, n, to_fill);
    }
  };
  const int64_t cost = spots.numel() / 4 + boxes.numel() * footprint.numel() * (median ? 2048 : 64);
  parallel_ranges(threads_for(context.threads, cost), images.count, mask_samples);
}

}  // namespace csu
