// Any kernel, stride and dilation. A tile is one pixel, and its taps count as input channels.
#pragma once

#include "cpu/engine/scheme.h"

namespace csu::engine {

class Direct {
 public:
  static constexpr int kPositions = 1, kSumPosition = 0, kTaps = 1;
  using Tiles = Stack<kLanes>;

  explicit Direct(const Layer& layer) : layer_(layer) {}

  int band_rows() const { return 1; }
  int tile_rows_per_band() const { return 1; }
  int64_t tile_columns() const { return layer_.width; }
  int taps_as_channels() const { return layer_.kernel[0] * layer_.kernel[1]; }
  bool vanishes(const Source&, int) const { return false; }

  void transform_inputs(const Worker& worker, const TileRun& run, Tiles stack) const {
    for (int tap = 0; tap < taps_as_channels(); ++tap) {
      const int64_t y = run.row * layer_.stride[0] + tap / layer_.kernel[1] * layer_.dilation[0];
      const int64_t x = run.column * layer_.stride[1] + tap % layer_.kernel[1] * layer_.dilation[1];
      for (const Source& source : Operands(layer_)) {
        gather(worker.line(source, run.n, y), x, layer_.stride[1], run.count, source, worker.lead,
               stack);
        stack = stack.from(vectors_for(source.channels), 0);
      }
    }
  }

  void transform_gradients(const Worker& worker, const TileRun& run, Tiles stack) const {
    const Source& source = layer_.sources.back();
    gather(worker.line(source, run.n, run.row), run.column, 1, run.count, source, worker.lead,
           stack);
  }

  void write_outputs(const Worker& worker, const TileRun& run, Tiles stack,
                     const Epilogue epilogue) const {
    const int vectors = vectors_for(layer_.channels);
    float* out = worker.row(*layer_.output, run.n, run.row) + run.column * vectors * kLanes;
    for (int v = 0; v < vectors; ++v) {
      const Epilogue::OfVector finished = epilogue.of(v);
      for (int tile = 0; tile < run.count; ++tile) {
        float* to = out + (tile * vectors + v) * kLanes;
        __builtin_prefetch(to + worker.lead, 1);
        store(to, finished(load(stack.at(v, tile))));
      }
    }
    apply_steps(worker, layer_, {run.n, run.row, run.column, run.count}, epilogue.steps);
  }

  static void transform_weights(const Vector* taps, Vector* positions) { *positions = *taps; }
  static void restore_weights(const Vector* positions, Vector* taps) { *taps = *positions; }

 private:
  static void gather(const Line line, int64_t x, int step, int count, const Source& source,
                     int64_t lead, Tiles stack) {
    const int vectors = vectors_for(source.channels);
    for (int tile = 0; tile < count; ++tile, x += step) {
      const float* pixel = line[x];
      for (int v = 0; v < vectors; ++v) {
        __builtin_prefetch(pixel + v * kLanes + lead);
        store(stack.at(v, tile), load(pixel + v * kLanes));
      }
    }
  }

  const Layer& layer_;
};

}  // namespace csu::engine
