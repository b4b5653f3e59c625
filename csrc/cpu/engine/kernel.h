// What a layer's kernel is given, and what it tells the scheduler.
#pragma once

#include <memory>
#include <utility>

#include "common/view.h"
#include "cpu/engine/graph.h"
#include "cpu/engine/lookahead.h"

namespace csu::engine {

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  Range part(int index, int count) const {
    return {begin + size() * index / count, begin + size() * (index + 1) / count};
  }
};

// One row of a source.
struct Line {
  const float* base;
  const float* zeros;
  const int32_t* columns;
  int64_t pitch;               // zero if the whole row reads as zero
  const int64_t* row_offsets;  // set if the source is transposed

  CSU_INLINE const float* operator[](int64_t x) const {
    const int32_t column = columns[x];
    if (column < 0) return zeros;
    return base + (row_offsets ? row_offsets[column] : column * pitch);
  }
};

// One worker's part of a grid of pixels or tiles: `items`, counted row by row within `columns`.
struct Share {
  Range columns, items;
  int64_t rows_per_sample;
  int group, groups;

  // Calls body(sample, row, first column, count, first item) for each stretch of one row.
  template <class Body>
  void for_each_stretch(Range some, int64_t longest, const Body& body) const {
    for (int64_t at = some.begin; at < some.end;) {
      const int64_t row = at / columns.size(), column = columns.begin + at % columns.size();
      const int count = static_cast<int>(std::min({longest, columns.end - column, some.end - at}));
      body(row / rows_per_sample * groups + group, row % rows_per_sample, column, count, at);
      at += count;
    }
  }
};

// How the workers share out a program. Moving a cache line between cores can cost more than
// computing it, so a worker keeps to the same pixels in every layer. Sample n belongs to group
// n mod `groups`. A group may have two halves, which work outwards from its middle row. The workers
// of a half each take a range of its columns, or of a narrow image a range of rows.
struct Division {
  int groups, halves;
  bool splits_columns;
};

// One thread's view of a running program.
struct Worker {
  int index, count;
  Division division;
  float* arenas[2];    // of passing values, and of saved ones
  const float* zeros;  // as long as the longest row
  const View* tensors;
  float *staged, *all_scratch;
  int64_t scratch_floats;
  // How many floats ahead to fetch along a row. The processor's own prefetching stops at each page.
  int64_t lead;
  Lookahead& lookahead;

  float* scratch(int of) const { return all_scratch + of * scratch_floats; }
  View tensor(int position) const { return position < 0 ? View{} : tensors[position]; }
  // For work on several rows at once, which need not look so far along each.
  Worker with_lead(int64_t shorter) const {
    Worker other = *this;
    other.lead = shorter;
    return other;
  }
  int half() const { return index / division.groups % division.halves; }
  // `rows` are numbered through the group's samples.
  Share share(Range rows, int64_t rows_per_sample, int64_t columns) const {
    const auto [groups, halves, splits_columns] = division;
    const int teams = groups * halves, members = count / teams;
    const auto part = [&](Range all) { return all.part(index / teams, members); };
    const bool by_columns = splits_columns && (columns % members == 0 || columns > 4 * members);
    const Range mine = by_columns ? part({0, columns}) : Range{0, columns};
    const Range items{rows.begin * mine.size(), rows.end * mine.size()};
    return {mine, by_columns ? items : part(items), rows_per_sample, index % groups, groups};
  }

  CSU_INLINE float* row(const Value& value, int64_t n, int64_t y) const {
    return arenas[value.saved] + value.row_offsets[n * value.height + y];
  }
  CSU_INLINE Line line(const Source& source, int64_t n, int64_t y) const {
    const Value& value = *source.value;
    const int64_t sample = source.samples[n], at = source.rows[y], pitch = value.pitch();
    Line line{zeros, zeros, source.columns.data(), 0, nullptr};
    if (sample < 0 || at < 0) return line;
    line.pitch = pitch;
    if (source.transposed) {
      line.base = arenas[value.saved] + at * pitch + source.first_channel;
      line.row_offsets = &value.row_offsets[sample * value.height];
    } else {
      line.base = row(value, sample, at) + source.first_channel;
    }
    return line;
  }
};

constexpr int kLongestSegment = 256;

// Consecutive pixels of one output row.
struct Segment {
  int64_t n, y, x;
  int count;
};

// A layer is computed in bands of rows, numbered through the samples of a group. The workers of
// a half are called with the same bands, and each takes its share of them.
class Kernel {
 public:
  explicit Kernel(const Layer& layer) : layer(layer) {}
  virtual ~Kernel() = default;

  virtual int band_rows() const { return 1; }
  virtual int64_t band_pixels() const { return int64_t{layer.width} * band_rows(); }
  // Whether all bands must come in one call, as a sum over them needs.
  virtual bool runs_whole() const { return false; }
  // Whether the workers make one output together, which belongs to no group.
  virtual bool is_joint() const { return false; }
  // The rows of a source that these output rows depend on.
  virtual Range rows_read(const Source&, Range rows) const { return rows; }
  virtual int64_t scratch_floats() const { return 0; }  // for each worker, during one call
  virtual int64_t kept_floats(int /*workers*/) const { return 0; }  // from run to run, at `kept`

  // For all workers, from `stage` to `unstage`, which are called only if there are any.
  virtual int64_t staged_floats(int /*workers*/) const { return 0; }

  // In this order. `inspect` and `combine` are called on one worker, the others on all.
  virtual void inspect(const Worker&) {}
  virtual void prepare(const Worker&) const {}
  virtual void stage(const Worker&) const {}
  virtual void run(const Worker& worker, Range bands) const = 0;
  virtual void unstage(const Worker&) const {}
  virtual void combine(const Worker&) const {}  // if joint, straight after `run`
  virtual void finish(const Worker&) const {}   // after every layer has run

  int64_t bands_per_sample() const { return ceil_div(layer.height, band_rows()); }

  const Layer& layer;
  int number = 0;  // in its program
  float* kept = nullptr;

 protected:
  // A whole number of any kernel's blocks, and few enough to stay in L1.
  static int segment_pixels(int channels) {
    return clamp(4096 / channels & -16, 16, kLongestSegment);
  }

  // Calls body(segment) for this worker's share of one-row bands, in pieces that stay in L1.
  template <class Body>
  void for_each_segment(const Worker& worker, Range bands, const Body& body) const {
    for_each_segment(worker, bands, layer.channels, body);
  }
  template <class Body>
  void for_each_segment(const Worker& worker, Range bands, int channels, const Body& body) const {
    const Share share = worker.share(bands, layer.height, layer.width);
    share.for_each_stretch(share.items, segment_pixels(channels),
                           [&](int64_t n, int64_t y, int64_t x, int count, int64_t) {
                             body(Segment{n, y, x, count});
                           });
  }
};

// Each returns null for a layer that is not its own. They are asked in this order.
std::unique_ptr<Kernel> thin_convolution_kernel(const Layer& layer);
std::unique_ptr<Kernel> few_tile_convolution_kernel(const Layer& layer);
std::unique_ptr<Kernel> short_convolution_kernel(const Layer& layer);
std::unique_ptr<Kernel> float_convolution_kernel(const Layer& layer);
std::unique_ptr<Kernel> weight_gradient_kernel(const Layer& layer);
std::unique_ptr<Kernel> normalisation_kernel(const Layer& layer);
std::unique_ptr<Kernel> resampling_kernel(const Layer& layer);
std::unique_ptr<Kernel> shuffle_kernel(const Layer& layer);
std::unique_ptr<Kernel> transfer_kernel(const Layer& layer);

}  // namespace csu::engine
