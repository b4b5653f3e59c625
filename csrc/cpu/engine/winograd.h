// 3×3 convolution on tiles of 4×4, 6×6 or 8×8 pixels, with 2.25, 1.78 or 1.56 products a pixel in
// place of 9. A dilated kernel takes its tiles from each phase in turn.
#pragma once

#include "cpu/engine/scheme.h"
#include "cpu/engine/winograd_rules.h"

namespace csu::engine {

template <int kTile>
class Winograd {
  using Rules = WinogradRules<kTile>;

 public:
  static constexpr int kSide = Rules::kSide, kPositions = kSide * kSide, kTaps = 9;
  static constexpr int kSumPosition = kSide + 1;  // the point 1 on both axes: a tile's plain sum
  // One spare position, for the first sums, which also spreads tiles over the cache's sets.
  using Tiles = Stack<kPositions + 1>;

  explicit Winograd(const Layer& layer) : layer_(layer) {}

  int band_rows() const { return kTile * layer_.dilation[0]; }
  int tile_rows_per_band() const { return layer_.dilation[0]; }
  int64_t tile_columns() const {
    const int dilation = layer_.dilation[1], rest = layer_.width % (kTile * dilation);
    return layer_.width / (kTile * dilation) * dilation + std::min(rest, dilation);
  }
  int taps_as_channels() const { return 1; }

  // A source upsampled by two is zero at the point -1, which spares a quarter of its products.
  bool vanishes(const Source& source, int position) const {
    if (!layer_.addends.empty()) return false;
    return (position / kSide == 2 && layer_.dilation[0] == 1 && comes_in_pairs(source.rows)) ||
           (position % kSide == 2 && layer_.dilation[1] == 1 && comes_in_pairs(source.columns));
  }

  template <class Stack>
  __attribute__((noinline)) void transform_inputs(const Worker& worker, const TileRun& run,
                                                  Stack stack) const {
    for (const Source& source : Operands(layer_)) {
      const int vectors = vectors_for(source.channels);
      const Window<kSide> window(*this, worker, source, run);
      if (layer_.addends.empty()) {
        transform<kSide, Rules::input>({0, vectors}, run, stack, window);
      } else {
        transform<kSide, Rules::input>({0, vectors}, run, stack, window,
                                       Window<kSide>(*this, worker, layer_.addends[0], run));
      }
      stack = stack.from(bundles_for(source.channels), 0);
    }
  }

  // In these two, the stack begins with the first of `vectors`.
  template <class Stack>
  __attribute__((noinline)) void transform_gradients(const Worker& worker, Range vectors,
                                                     const TileRun& run, Stack stack) const {
    transform<kTile, Rules::output_adjoint>(
        vectors, run, stack, Window<kTile>(*this, worker, layer_.sources.back(), run));
  }
  void write_outputs(const Worker& worker, Range vectors, const TileRun& run, const Tiles stack,
                     const float* biases) const {
    const auto [down, across] = layer_.dilation;
    const int64_t top = origin(run.row, down);
    const int height = pixels_inside(top, layer_.height, down);
    OutputRow rows[kTile];
    const Worker shared = worker.with_lead(worker.lead / 4);
    for (int i = 0; i < height; ++i) rows[i].aim(shared, layer_, run.n, top + i * down);
    const int64_t next_tile = kTile * across * layer_.output->pitch();

    for (int tile = 0; tile < run.count; ++tile) {
      const int64_t left = origin(run.column + tile, across);
      const int width = pixels_inside(left, layer_.width, across);
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        const Vector bias = load(biases + v * kLanes);
        write_tile(stack.at(v - vectors.begin, tile), bias, rows, height,
                   {left, across, v * kLanes, width},
                   distance_to_fetch(vectors, v, next_tile, shared.lead));
      }
    }
  }

  // One row of a tile's positions, less the factors `weight_scale`, from a kernel's taps.
  template <int kRow>
  static CSU_INLINE void transform_weights(const Vector* taps, Vector* positions) {
    Vector line[3];
    CSU_UNROLL
    for (int x = 0; x < 3; ++x) {
      const Vector column[] = {taps[x], taps[3 + x], taps[6 + x]};
      Rules::weight(column, positions);
      line[x] = positions[kRow];
    }
    Rules::weight(line, positions);
  }
  static CSU_INLINE float weight_scale(int row, int column) {
    return Rules::weight_scale(row) * Rules::weight_scale(column);
  }
  static constexpr float weight_gain(int row, int column) {
    return Rules::weight_gain(row) * Rules::weight_gain(column);
  }
  static CSU_INLINE void restore_weights(const Strided positions, Vector* taps) {
    Vector half[3][kSide], line[kSide], three[3];
    CSU_UNROLL
    for (int x = 0; x < kSide; ++x) {
      CSU_UNROLL
      for (int y = 0; y < kSide; ++y) line[y] = positions[y * kSide + x];
      Rules::weight_adjoint(line, three);
      CSU_UNROLL
      for (int y = 0; y < 3; ++y) half[y][x] = three[y];
    }
    CSU_UNROLL
    for (int y = 0; y < 3; ++y) Rules::weight_adjoint(half[y], taps + 3 * y);
  }

 private:
  using Rule = void(const Vector*, Vector*);

  static CSU_INLINE int64_t origin(int64_t tile, int dilation) {
    return dilation == 1 ? kTile * tile : tile / dilation * kTile * dilation + tile % dilation;
  }
  static CSU_INLINE int pixels_inside(int64_t first, int64_t length, int dilation) {
    const int64_t inside = dilation == 1 ? length - first : ceil_div(length - first, dilation);
    return static_cast<int>(clamp<int64_t>(inside, 0, kTile));
  }
  // From vector v of a tile's pixel, in floats.
  static CSU_INLINE int64_t distance_to_fetch(Range vectors, int64_t v, int64_t next_tile,
                                              int64_t lead) {
    if (!kFetchesJustInTime) return std::max(next_tile, lead);
    const bool last_line = (vectors.end - v) * kLanes <= kLineFloats;
    return last_line ? next_tile - (v - vectors.begin) * kLanes : kLineFloats;
  }
  static bool comes_in_pairs(const IndexMap& map) {
    for (size_t i = 1; i < map.size(); i += 2) {
      // A lone last entry is paired with the zero beyond it.
      if (map[i] != (i + 1 < map.size() ? map[i + 1] : -1)) return false;
    }
    return true;
  }

  static CSU_INLINE void write_tile(const float* sums, Vector bias, const OutputRow* rows,
                                    int height, const Pixels& at, int64_t ahead) {
    Vector half[kTile][kSide], line[kSide], result[kTile];
#pragma GCC unroll 1
    for (int j = 0; j < kSide; ++j) {
      CSU_UNROLL
      for (int i = 0; i < kSide; ++i) line[i] = load(sums + (i * kSide + j) * kBundleFloats);
      Rules::output(line, result);
      CSU_UNROLL
      for (int i = 0; i < kTile; ++i) half[i][j] = result[i];
    }
#pragma GCC unroll 1
    for (int i = 0; i < height; ++i) {
      CSU_UNROLL
      for (int j = 0; j < kSide; ++j) line[j] = half[i][j];
      line[1] += bias;  // the point 1 counts once in every output
      Rules::output(line, result);
      rows[i].finish(result, at, ahead);
    }
  }

  // The kFrom × kFrom pixels of a source under one tile of a run.
  template <int kFrom>
  class Window {
   public:
    CSU_INLINE Window(const Winograd& scheme, const Worker& worker, const Source& source,
                      const TileRun& run)
        : columns_(source.columns.data()),
          width_(source.columns.size()),
          pitch_(source.value->pitch()),
          across_(scheme.layer_.dilation[1]),
          lead_(worker.lead / 8) {
      const int down = scheme.layer_.dilation[0];
      const int64_t height = source.rows.size();
      for (int64_t i = 0, y = origin(run.row, down); i < kFrom; ++i, y += down) {
        rows_[i] = y < height ? worker.line(source, run.n, y).base : worker.zeros;
      }
    }

    CSU_INLINE void move_to(int64_t tile) {
      for (int64_t j = 0, x = origin(tile, across_); j < kFrom; ++j, x += across_) {
        offsets_[j] = x < width_ ? columns_[x] * pitch_ : -1;
      }
    }
    template <bool kAdds>
    CSU_INLINE void read(int column, Range vectors, int64_t v, Vector (&line)[kFrom]) const {
      if (__builtin_expect(offsets_[column] < 0, false)) return;
      const int64_t at = offsets_[column] + v * kLanes;
      CSU_UNROLL
      for (int i = 0; i < kFrom; ++i) {
        line[i] = kAdds ? line[i] + load(rows_[i] + at) : load(rows_[i] + at);
      }
      if (!starts_line(v * kLanes)) return;
      const int64_t ahead = at + distance_to_fetch(vectors, v, kTile * across_ * pitch_, lead_);
      CSU_UNROLL
      for (int i = 0; i < kFrom; ++i) __builtin_prefetch(rows_[i] + ahead);
    }

   private:
    const int32_t* columns_;
    int64_t width_, pitch_, across_, lead_, offsets_[kFrom];
    const float* rows_[kFrom];
  };

  // Applies `rule` down and then across the sum of the windows, at each tile.
  template <int kFrom, Rule rule, class Stack, class... Addends>
  static CSU_INLINE void transform(Range vectors, const TileRun& run, const Stack stack,
                                   Window<kFrom> window, Addends... addends) {
    for (int tile = 0; tile < run.count; ++tile) {
      window.move_to(run.column + tile), (addends.move_to(run.column + tile), ...);
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        Vector half[kFrom][kSide];
#pragma GCC unroll 1
        for (int j = 0; j < kFrom; ++j) {
          Vector line[kFrom] = {};
          window.template read<false>(j, vectors, v, line),
              (addends.template read<true>(j, vectors, v, line), ...);
          rule(line, half[j]);
        }
#pragma GCC unroll 1
        for (int i = 0; i < kSide; ++i) {
          Vector line[kFrom], positions[kSide];
          CSU_UNROLL
          for (int j = 0; j < kFrom; ++j) line[j] = half[j][i];
          rule(line, positions);
          stack.put(v - vectors.begin, tile, i * kSide, positions);
        }
      }
    }
  }

  const Layer& layer_;
};

}  // namespace csu::engine
