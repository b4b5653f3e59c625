// 3×3 convolution on tiles of 4×4 or 6×6 pixels, with 2.25 or 1.78 products a pixel in place of 9.
// A dilated kernel takes its tiles from each phase in turn.
#pragma once

#include "cpu/engine/scheme.h"
#include "cpu/engine/winograd_rules.h"

namespace csu::engine {

template <int kTile>
class Winograd {
  using Rules = WinogradRules<kTile>;
  static constexpr int kSide = Rules::kSide;

 public:
  static constexpr int kPositions = kSide * kSide, kTaps = 9;
  static constexpr int kSumPosition = kSide + 1;  // the point 1 on both axes: a tile's plain sum
  // One spare position, for the first sums, which also spreads tiles over the cache's sets.
  using Tiles = Stack<(kPositions + 1) * kLanes>;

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
    return (position / kSide == 2 && layer_.dilation[0] == 1 && comes_in_pairs(source.rows)) ||
           (position % kSide == 2 && layer_.dilation[1] == 1 && comes_in_pairs(source.columns));
  }

  void transform_inputs(const Worker& worker, const TileRun& run, Tiles stack) const {
    for (const Source& source : Operands(layer_)) {
      transform<kSide, Rules::input>(worker, source, run, stack);
      stack = stack.from(vectors_for(source.channels), 0);
    }
  }

  void transform_gradients(const Worker& worker, const TileRun& run, Tiles stack) const {
    transform<kTile, Rules::output_adjoint>(worker, layer_.sources.back(), run, stack);
  }

  void write_outputs(const Worker& worker, const TileRun& run, const Tiles stack,
                     const Epilogue epilogue) const {
    const int vectors = vectors_for(layer_.channels), down = layer_.dilation[0];
    const int across = layer_.dilation[1];
    const int64_t top = origin(run.row, down), pitch = vectors * kLanes;
    const int height = pixels_inside(top, layer_.height, down);
    float* rows[kTile] = {};
    for (int i = 0; i < height; ++i) rows[i] = worker.row(*layer_.output, run.n, top + i * down);

    for (int tile = 0; tile < run.count; ++tile) {
      const int64_t left = origin(run.column + tile, across);
      const int width = pixels_inside(left, layer_.width, across);
      for (int v = 0; v < vectors; ++v) {
        const Epilogue::OfVector finished = epilogue.of(v);
        const int64_t at = left * pitch + v * kLanes, step = across * pitch;
        if (height == kTile && width == kTile) {
          write_tile(stack.at(v, tile), rows, at, step, kTile, kTile, finished);
        } else {
          write_tile(stack.at(v, tile), rows, at, step, height, width, finished);
        }
      }
    }
    if (epilogue.steps == layer_.steps.size()) return;
    for_each_segment(run, [&](int64_t x, int count, int step) {
      for (int i = 0; i < height; ++i) {
        apply_steps(worker, layer_, {run.n, top + i * down, x, count, step}, epilogue.steps);
      }
    });
  }

  static void transform_weights(const Vector* taps, Vector* positions) {
    on_both_axes<3, kSide, Rules::weight>(taps, positions);
  }
  static void restore_weights(const Vector* positions, Vector* taps) {
    on_both_axes<kSide, 3, Rules::weight_adjoint>(positions, taps);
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
  // Calls body(x, count, step) for the columns of a run. A tile of each phase leaves no gaps.
  template <class Body>
  void for_each_segment(const TileRun& run, const Body& body) const {
    const int across = layer_.dilation[1];
    for (int64_t tile = run.column, end = tile + run.count; tile < end;) {
      const int64_t left = origin(tile, across);
      const int64_t whole = tile % across == 0 ? (end - tile) / across * across : 0;
      if (whole > 0) {
        body(left, std::min(kTile * whole, layer_.width - left), 1);
      } else {
        body(left, pixels_inside(left, layer_.width, across), across);
      }
      tile += std::max<int64_t>(whole, 1);
    }
  }
  static bool comes_in_pairs(const IndexMap& map) {
    for (size_t i = 1; i < map.size(); i += 2) {
      // A lone last entry is paired with the zero beyond it.
      if (map[i] != (i + 1 < map.size() ? map[i + 1] : -1)) return false;
    }
    return true;
  }

  static CSU_INLINE void write_tile(const float* sums, float* const* rows, int64_t at, int64_t step,
                                    int height, int width, const Epilogue::OfVector& finished) {
    Vector half[kTile][kSide], line[kSide], result[kTile];
#pragma GCC unroll 1
    for (int j = 0; j < kSide; ++j) {
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) line[i] = load(sums + (i * kSide + j) * kLanes);
      Rules::output(line, result);
#pragma GCC unroll 6
      for (int i = 0; i < kTile; ++i) half[i][j] = result[i];
    }
#pragma GCC unroll 1
    for (int i = 0; i < height; ++i) {
      Rules::output(half[i], result);
      float* out = rows[i] + at;
#pragma GCC unroll 6
      for (int j = 0; j < kTile; ++j, out += step) {
        if (j >= width) break;
        store(out, finished(result[j]));
        __builtin_prefetch(out + kTile * step, 1);
      }
    }
  }

  template <int kFrom, int kTo, Rule rule>
  static CSU_INLINE void on_both_axes(const Vector* from, Vector* to) {
    Vector half[kFrom][kTo], line[kFrom], result[kTo];
    for (int y = 0; y < kFrom; ++y) rule(from + y * kFrom, half[y]);
    for (int x = 0; x < kTo; ++x) {
      for (int y = 0; y < kFrom; ++y) line[y] = half[y][x];
      rule(line, result);
      for (int y = 0; y < kTo; ++y) to[y * kTo + x] = result[y];
    }
  }

  // Applies `rule` down and then across the kFrom × kFrom pixels of `source` at each tile.
  template <int kFrom, Rule rule>
  void transform(const Worker& worker, const Source& source, const TileRun& run,
                 const Tiles stack) const {
    const int down = layer_.dilation[0], across = layer_.dilation[1];
    const int vectors = vectors_for(source.channels);
    const int64_t top = origin(run.row, down), pitch = source.value->pitch();
    const int64_t height = source.rows.size(), width = source.columns.size();
    const int32_t* columns = source.columns.data();
    const int64_t ahead = std::max(kTile * across * pitch, worker.lead / 2);
    const float* rows[kFrom];
    for (int i = 0; i < kFrom; ++i) {
      const int64_t y = top + i * down;
      rows[i] = y < height ? worker.line(source, run.n, y).base : worker.zeros;
    }
    for (int tile = 0; tile < run.count; ++tile) {
      const int64_t left = origin(run.column + tile, across);
      for (int v = 0; v < vectors; ++v) {
        Vector half[kFrom][kSide], line[kFrom];
        Vector* out = reinterpret_cast<Vector*>(stack.at(v, tile));
#pragma GCC unroll 1
        for (int64_t j = 0, x = left; j < kFrom; ++j, x += across) {
          if (__builtin_expect(x < width && columns[x] >= 0, true)) {
            const int64_t at = columns[x] * pitch + v * kLanes;
#pragma GCC unroll 8
            for (int i = 0; i < kFrom; ++i) {
              line[i] = load(rows[i] + at);
              __builtin_prefetch(rows[i] + at + ahead);
            }
          } else {
#pragma GCC unroll 8
            for (int i = 0; i < kFrom; ++i) line[i] = Vector{};
          }
          rule(line, half[j]);
        }
#pragma GCC unroll 1
        for (int i = 0; i < kSide; ++i) {
#pragma GCC unroll 8
          for (int j = 0; j < kFrom; ++j) line[j] = half[j][i];
          rule(line, out + i * kSide);
        }
      }
    }
  }

  const Layer& layer_;
};

}  // namespace csu::engine
