// What a layer's kernel is given, and what it tells the scheduler.
#pragma once

#include <memory>
#include <utility>

#include "common/view.h"
#include "cpu/engine/graph.h"

namespace csu::engine {

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// One row of a source.
struct Line {
  const float* base;
  const float* zeros;
  const int32_t* columns;
  int64_t pitch;
  const int64_t* row_offsets;  // set if the source is transposed

  CSU_INLINE const float* operator[](int64_t x) const {
    const int32_t column = columns[x];
    if (column < 0) return zeros;
    return base + (row_offsets ? row_offsets[column] : column * pitch);
  }
};

// One thread's view of a running program.
struct Worker {
  int index, count;
  float* arenas[2];  // of passing values, and of saved ones
  const float* zeros;  // as long as the longest row
  const View* tensors;
  float* all_scratch;
  int64_t scratch_floats;

  float* scratch(int of) const { return all_scratch + of * scratch_floats; }
  View tensor(int position) const { return position < 0 ? View{} : tensors[position]; }
  Range share(Range all) const {
    return {all.begin + all.size() * index / count, all.begin + all.size() * (index + 1) / count};
  }
  void wait_for_all() const {
#pragma omp barrier
  }

  CSU_INLINE float* row(const Value& value, int64_t n, int64_t y) const {
    return arenas[value.saved] + value.row_offsets[n * value.height + y];
  }
  CSU_INLINE Line line(const Source& source, int64_t n, int64_t y) const {
    const Value& value = *source.value;
    const int64_t sample = source.samples[n], at = source.rows[y], pitch = value.pitch();
    Line line{zeros, zeros, source.columns.data(), pitch, nullptr};
    if (sample < 0 || at < 0) return line;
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

// Pixels x, x + step, ... of one output row.
struct Segment {
  int64_t n, y, x;
  int count, step = 1;
};

// A layer is computed in bands of rows, numbered through all samples. Every worker is called with
// the same bands and takes its share of them.
class Kernel {
 public:
  explicit Kernel(const Layer& layer) : layer(layer) {}
  virtual ~Kernel() = default;

  virtual int band_rows() const { return 1; }
  // Whether all bands must come in one call, as a sum over them needs.
  virtual bool reduces() const { return false; }
  // The rows of a source that these output rows depend on.
  virtual Range rows_read(const Source&, Range rows) const { return rows; }
  virtual int64_t scratch_floats() const { return 0; }  // for each worker, during one call
  virtual int64_t kept_floats() const { return 0; }     // from run to run, at `kept`

  // Once a run, in this order: on one worker, then on all.
  virtual void inspect(const Worker&) {}
  virtual void prepare(const Worker&) {}
  virtual void run(const Worker& worker, Range bands) const = 0;

  int64_t bands_per_sample() const { return ceil_div(layer.height, band_rows()); }

  const Layer& layer;
  float* kept = nullptr;

 protected:
  // Calls body(segment) for this worker's share of one-row bands, in pieces that stay in L1.
  template <class Body>
  void for_each_segment(const Worker& worker, Range bands, const Body& body) const {
    const int64_t width = layer.width, most = clamp(4096 / layer.channels, 1, kLongestSegment);
    const Range pixels = worker.share({bands.begin * width, bands.end * width});
    for (int64_t at = pixels.begin; at < pixels.end;) {
      const int64_t row = at / width, x = at % width;
      const int count = static_cast<int>(std::min({most, width - x, pixels.end - at}));
      body(Segment{row / layer.height, row % layer.height, x, count});
      at += count;
    }
  }
};

// Applies the layer's steps, from number `first` on, to pixels that it has just written.
void apply_steps(const Worker& worker, const Layer& layer, const Segment& segment,
                 size_t first = 0);

// Each returns null for a layer that is not its own.
std::unique_ptr<Kernel> convolution_kernel(const Layer& layer);
std::unique_ptr<Kernel> normalisation_kernel(const Layer& layer);
std::unique_ptr<Kernel> resampling_kernel(const Layer& layer);
std::unique_ptr<Kernel> transfer_kernel(const Layer& layer);

}  // namespace csu::engine
