// Any kernel, stride and dilation. A tile is one pixel, and its taps count as input channels.
#pragma once

#include "cpu/engine/scheme.h"

namespace csu::engine {

class Direct {
 public:
  static constexpr int kSide = 1, kPositions = 1, kSumPosition = 0, kTaps = 1;
  using Tiles = Stack<1>;

  explicit Direct(const Layer& layer) : layer_(layer) {}

  int band_rows() const { return 1; }
  int tile_rows_per_band() const { return 1; }
  int64_t tile_columns() const { return layer_.width; }
  int taps_as_channels() const { return layer_.kernel[0] * layer_.kernel[1]; }
  bool vanishes(const Source&, int) const { return false; }

  template <class Stack>
  void transform_inputs(const Worker& worker, const TileRun& run, Stack stack) const {
    for (int tap = 0; tap < taps_as_channels(); ++tap) {
      const int64_t y = run.row * layer_.stride[0] + tap / layer_.kernel[1] * layer_.dilation[0];
      const int64_t x = run.column * layer_.stride[1] + tap % layer_.kernel[1] * layer_.dilation[1];
      for (const Source& source : Operands(layer_)) {
        gather(worker.line(source, run.n, y), x, layer_.stride[1], run.count,
               {0, vectors_for(source.channels)}, worker.lead, stack);
        stack = stack.from(bundles_for(source.channels), 0);
      }
    }
  }

  // In these two, the stack begins with the first of `vectors`.
  template <class Stack>
  void transform_gradients(const Worker& worker, Range vectors, const TileRun& run,
                           Stack stack) const {
    const Line line = worker.line(layer_.sources.back(), run.n, run.row);
    gather(line, run.column, 1, run.count, vectors, worker.lead, stack);
  }
  void write_outputs(const Worker& worker, Range vectors, const TileRun& run, const Tiles stack,
                     const float* biases) const {
    const auto make = [&](Vector* values, const Pixels& at) {
      const float* sums = stack.at(at.channel / kLanes - vectors.begin, at.x - run.column);
      CSU_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        values[i] = load(sums + i * Tiles::kTileStride) + load(biases + at.channel);
      }
    };
    OutputRow(worker, layer_, run.n, run.row)
        .make_all({run.n, run.row, run.column, run.count}, vectors, make);
  }

  template <int kRow>
  static CSU_INLINE void transform_weights(const Vector* taps, Vector* positions) {
    *positions = *taps;
  }
  static constexpr float weight_scale(int, int) { return 1.f; }
  static constexpr float weight_gain(int, int) { return 1.f; }
  static void restore_weights(Strided positions, Vector* taps) { *taps = positions[0]; }

 private:
  template <class Stack>
  static void gather(const Line line, int64_t x, int step, int count, Range vectors, int64_t lead,
                     const Stack stack) {
    for (int tile = 0; tile < count; ++tile, x += step) {
      const float* pixel = line[x] + vectors.begin * kLanes;
      for (int first = 0; first < vectors.size(); first += kBundle) {
        __builtin_prefetch(pixel + first * kLanes + lead);
        CSU_UNROLL
        for (int v = first; v < first + kBundle; ++v) {
          if (v < vectors.size()) stack.template put<1>(v, tile, 0, {load(pixel + v * kLanes)});
        }
      }
    }
  }

  const Layer& layer_;
};

}  // namespace csu::engine
