// Noise2Void's masks. The first pass marks a spot in each box and hides its footprint. The second
// fills what is hidden from pixels that are not, so no spot's value survives anywhere.
#pragma once

#include "common/kernels.h"
#include "common/median.h"
#include "common/philox.h"

namespace csu {

constexpr int kMostWindowPixels = 1331;

struct BlindSpots {
  struct Point {
    int64_t at[3];
  };

  Views images, masked;
  View seed, footprint, spots, hidden;
  int64_t box[3], window[3];
  bool median;

  BlindSpots(Views images, View seed, View footprint, Extent box, Extent window, bool median,
             Views masked, View spots, View hidden)
      : images(images),
        masked(masked),
        seed(seed),
        footprint(footprint),
        spots(spots),
        hidden(hidden),
        box{box[0], box[1], box[2]},
        window{window[0], window[1], window[2]},
        median(median) {}

  // (samples, boxes deep, boxes down, boxes across).
  View boxes() const {
    View grid = spots;
    for (int axis = 0; axis < 3; ++axis) grid.size[1 + axis] = ceil_div(length(axis), box[axis]);
    return grid;
  }

  CSU_INLINE void mark(int64_t n, const Point& spot, const Point& pixel) const {
    *flag(spots, n, spot) = *flag(hidden, n, pixel) = 1;
  }

  // Footprints that overlap write the same value. A median's window has at most kMost pixels.
  template <int kMost>
  CSU_INLINE void fill(int64_t n, const Point& pixel) const {
    median ? fill_with_median<kMost>(n, pixel) : fill_with_neighbour(n, pixel);
  }

  // Calls body(spot, pixel) for each pixel that the spot of a box hides.
  template <class Body>
  CSU_INLINE void for_each_hidden(int64_t n, Point spot, const Body& body) const {
    for (int axis = 0; axis < 3; ++axis) spot.at[axis] *= box[axis];
    const RandomWords random = SampleDraws(seed, n)[2 * number_of(spot)];
    for (int axis = 0; axis < 3; ++axis) spot.at[axis] += below(random.word[axis], box[axis]);
    if (!inside(spot)) return;  // of a box cut off by the edge, which keeps the density even
    body(spot, spot);
    if (!footprint.given()) return;
    const int64_t* sides = footprint.size;
    for (int64_t z = 0; z < sides[0]; ++z) {
      for (int64_t y = 0; y < sides[1]; ++y) {
        for (int64_t x = 0; x < sides[2]; ++x) {
          const Point pixel{{spot.at[0] + z - sides[0] / 2, spot.at[1] + y - sides[1] / 2,
                             spot.at[2] + x - sides[2] / 2}};
          if (footprint.load(footprint.offset(z, y, x)) != 0.f && inside(pixel)) body(spot, pixel);
        }
      }
    }
  }

 private:
  CSU_INLINE int64_t length(int axis) const { return spots.size[1 + axis]; }
  CSU_INLINE int64_t number_of(const Point& p) const {
    return (p.at[0] * length(1) + p.at[1]) * length(2) + p.at[2];
  }
  CSU_INLINE static int64_t offset(const View& view, int64_t first, const Point& p) {
    return view.offset(first, p.at[0], p.at[1], p.at[2]);
  }
  CSU_INLINE static uint8_t* flag(const View& flags, int64_t n, const Point& p) {
    return flags.as<uint8_t>() + offset(flags, n, p);
  }
  CSU_INLINE bool inside(const Point& p) const {
    bool all = true;
    for (int axis = 0; axis < 3; ++axis) all &= p.at[axis] >= 0 && p.at[axis] < length(axis);
    return all;
  }
  CSU_INLINE bool visible(int64_t n, const Point& p) const {
    return inside(p) && !*flag(hidden, n, p);
  }

  // Four random tries, and then the window's pixels in order from the last try. Zero if all fail.
  CSU_INLINE void fill_with_neighbour(int64_t n, const Point& pixel) const {
    const RandomWords random = SampleDraws(seed, n)[2 * number_of(pixel) + 1];
    const int count = window[0] * window[1] * window[2];
    Point from = pixel;
    bool found = false;
    for (int attempt = 0; attempt < count + 3 && !found; ++attempt) {
      const int word = attempt < 3 ? attempt : 3;
      int place = static_cast<int>(below(random.word[word], count)) + attempt - word;
      place -= place < count ? 0 : count;
      const int side = window[2], slice = window[1] * side, z = window[0] > 1 ? place / slice : 0;
      const int y = (place - z * slice) / side, x = place - z * slice - y * side;
      from = {{pixel.at[0] + z - window[0] / 2, pixel.at[1] + y - window[1] / 2,
               pixel.at[2] + x - side / 2}};
      found = visible(n, from);
    }
    const View source = images[n], target = masked[n];
    for (int64_t c = 0; c < source.size[0]; ++c) {
      target.store(offset(target, c, pixel), found ? source.load(offset(source, c, from)) : 0.f);
    }
  }

  template <int kMost>
  CSU_INLINE void fill_with_median(int64_t n, const Point& pixel) const {
    Point first, last;
    for (int axis = 0; axis < 3; ++axis) {
      first.at[axis] = clamp<int64_t>(pixel.at[axis] - window[axis] / 2, 0, length(axis) - 1);
      last.at[axis] = clamp<int64_t>(pixel.at[axis] + window[axis] / 2, 0, length(axis) - 1);
    }
    const View source = images[n], target = masked[n];
    for (int64_t c = 0; c < source.size[0]; ++c) {
      Median<kMost> values;
      for (Point row = first; row.at[0] <= last.at[0]; ++row.at[0]) {
        for (row.at[1] = first.at[1]; row.at[1] <= last.at[1]; ++row.at[1]) {
          const uint8_t* hides = flag(hidden, n, row);
          const int64_t start = offset(source, c, row);
          for (int64_t x = 0; x <= last.at[2] - first.at[2]; ++x) {
            values.add(source.load(start + x * source.stride[3]), !hides[x]);
          }
        }
      }
      target.store(offset(target, c, pixel), values.take());
    }
  }
};

}  // namespace csu
