// 3×3 convolution as F(4×4, 3×3) on the points 0, ±1, ±2, ∞ (Lavin and Gray 2016): 36 products
// for 16 pixels, in place of 144. A dilated kernel takes its tiles from each phase in turn.
#pragma once

#include "cpu/engine/scheme.h"

namespace csu::engine {

class Winograd {
 public:
  static constexpr int kPositions = 36, kTaps = 9;
  static constexpr int kSumPosition = 7;  // the point 1 on both axes: a tile's plain sum

  explicit Winograd(const Layer& layer) : layer_(layer) {}

  int band_rows() const { return 4 * layer_.dilation[0]; }
  int tile_rows_per_band() const { return layer_.dilation[0]; }
  int64_t tile_columns() const {
    const int dilation = layer_.dilation[1], rest = layer_.width % (4 * dilation);
    return layer_.width / (4 * dilation) * dilation + std::min(rest, dilation);
  }
  int taps_as_channels() const { return 1; }

  // A source upsampled by two is zero at the point -1, which spares 11 of its 36 products.
  bool vanishes(const Source& source, int position) const {
    return (position / 6 == 2 && layer_.dilation[0] == 1 && comes_in_pairs(source.rows)) ||
           (position % 6 == 2 && layer_.dilation[1] == 1 && comes_in_pairs(source.columns));
  }

  void transform_inputs(const Worker& worker, const TileRun& run, Stack stack) const {
    for (const Source& source : Operands(layer_)) {
      transform<6>(worker, source, run, stack, [](auto... ends) { input_1d(ends...); });
      stack.data = stack.at(0, vectors_for(source.channels));
    }
  }

  void transform_gradients(const Worker& worker, const TileRun& run, Stack stack) const {
    transform<4>(worker, layer_.sources.back(), run, stack,
                 [](auto... ends) { gradient_1d(ends...); });
  }

  void write_outputs(const Worker& worker, const TileRun& run, const Stack stack,
                     const Epilogue epilogue) const {
    const int vectors = vectors_for(layer_.channels), down = layer_.dilation[0];
    const int across = layer_.dilation[1];
    const int64_t top = origin(run.row, down), pitch = vectors * kLanes;
    const int height = pixels_inside(top, layer_.height, down);
    float* rows[4] = {};
    for (int i = 0; i < height; ++i) rows[i] = worker.row(*layer_.output, run.n, top + i * down);

    const auto finish = [&](int64_t x, int count) {
      for (int i = 0; i < height && epilogue.steps < layer_.steps.size(); ++i) {
        apply_steps(worker, layer_, {run.n, top + i * down, x, count, across}, epilogue.steps);
      }
    };
    for (int tile = 0; tile < run.count; ++tile) {
      const int64_t left = origin(run.column + tile, across);
      const int width = pixels_inside(left, layer_.width, across);
      for (int v = 0; v < vectors; ++v) {
        const float* sums = stack.at(0, v) + tile * kLanes;
        const int64_t at = left * pitch + v * kLanes, step = across * pitch;
        if (height == 4 && width == 4) {
          write_tile(sums, stack.position_stride, rows, at, step, 4, 4, epilogue, v);
        } else {
          write_tile(sums, stack.position_stride, rows, at, step, height, width, epilogue, v);
        }
      }
      if (across > 1) finish(left, width);
    }
    const int64_t left = 4 * run.column;
    if (across == 1) finish(left, std::min<int64_t>(4 * run.count, layer_.width - left));
  }

  static void transform_weights(const Vector* taps, Vector* positions) {
    Vector half[6][3];
    for (int x = 0; x < 3; ++x) weight_1d(taps + x, 3, &half[0][x], 3);
    for (int y = 0; y < 6; ++y) weight_1d(half[y], 1, positions + 6 * y, 1);
  }

  static void restore_weights(const Vector* positions, Vector* taps) {
    Vector half[3][6];
    for (int x = 0; x < 6; ++x) weight_adjoint_1d(positions + x, 6, &half[0][x], 6);
    for (int y = 0; y < 3; ++y) weight_adjoint_1d(half[y], 1, taps + 3 * y, 1);
  }

 private:
  static CSU_INLINE int64_t origin(int64_t tile, int dilation) {
    return dilation == 1 ? 4 * tile : tile / dilation * 4 * dilation + tile % dilation;
  }
  static CSU_INLINE int pixels_inside(int64_t first, int64_t length, int dilation) {
    const int64_t inside = dilation == 1 ? length - first : ceil_div(length - first, dilation);
    return static_cast<int>(clamp<int64_t>(inside, 0, 4));
  }
  static bool comes_in_pairs(const IndexMap& map) {
    for (size_t i = 1; i < map.size(); i += 2) {
      // A lone last entry is paired with the zero beyond it.
      if (map[i] != (i + 1 < map.size() ? map[i + 1] : -1)) return false;
    }
    return true;
  }

  static CSU_INLINE void input_1d(const Vector* d, Vector* out) {
    const Vector even = d[4] - 4.f * d[2], odd = d[3] - 4.f * d[1];
    const Vector even2 = d[4] - d[2], odd2 = d[3] - d[1];
    out[0] = 4.f * (d[0] - d[2]) + even2;
    out[1] = even + odd;
    out[2] = even - odd;
    out[3] = even2 + 2.f * odd2;
    out[4] = even2 - 2.f * odd2;
    out[5] = (d[5] - d[3]) - 4.f * odd2;
  }
  static CSU_INLINE void output_1d(const Vector* m, Vector* out) {
    const Vector sum = m[1] + m[2], difference = m[1] - m[2];
    const Vector sum2 = m[3] + m[4], difference2 = m[3] - m[4];
    out[0] = m[0] + sum + sum2;
    out[1] = difference + 2.f * difference2;
    out[2] = sum + 4.f * sum2;
    out[3] = difference + 8.f * difference2 + m[5];
  }
  // The adjoint of output_1d.
  static CSU_INLINE void gradient_1d(const Vector* g, Vector* out) {
    const Vector even = g[0] + g[2], odd = g[1] + g[3];
    const Vector even2 = g[0] + 4.f * g[2], odd2 = g[1] + 4.f * g[3];
    out[0] = g[0];
    out[1] = even + odd;
    out[2] = even - odd;
    out[3] = even2 + 2.f * odd2;
    out[4] = even2 - 2.f * odd2;
    out[5] = g[3];
  }
  static CSU_INLINE void weight_1d(const Vector* w, int from, Vector* out, int to) {
    const Vector even = w[0] + w[2 * from], even2 = w[0] + 4.f * w[2 * from];
    out[0] = 0.25f * w[0];
    out[to] = (even + w[from]) * (-1.f / 6);
    out[2 * to] = (even - w[from]) * (-1.f / 6);
    out[3 * to] = (even2 + 2.f * w[from]) * (1.f / 24);
    out[4 * to] = (even2 - 2.f * w[from]) * (1.f / 24);
    out[5 * to] = w[2 * from];
  }
  static CSU_INLINE void weight_adjoint_1d(const Vector* u, int from, Vector* out, int to) {
    const Vector sum = u[from] + u[2 * from], sum2 = u[3 * from] + u[4 * from];
    out[0] = 0.25f * u[0] - sum * (1.f / 6) + sum2 * (1.f / 24);
    out[to] = (u[2 * from] - u[from]) * (1.f / 6) + (u[3 * from] - u[4 * from]) * (1.f / 12);
    out[2 * to] = (sum2 - sum) * (1.f / 6) + u[5 * from];
  }

  // Applies rule(kSide vectors in, 6 out) down and then across each tile of `source`.
  template <int kSide, class Rule>
  void transform(const Worker& worker, const Source& source, const TileRun& run, const Stack stack,
                 Rule rule) const {
    const int down = layer_.dilation[0], across = layer_.dilation[1];
    const int vectors = vectors_for(source.channels);
    const int64_t top = origin(run.row, down), pitch = source.value->pitch();
    const int64_t height = source.rows.size(), width = source.columns.size();
    const float* rows[kSide];
    for (int i = 0; i < kSide; ++i) {
      const int64_t y = top + i * down;
      rows[i] = y < height ? worker.line(source, run.n, y).base : worker.zeros;
    }
    for (int tile = 0; tile < run.count; ++tile) {
      const int64_t left = origin(run.column + tile, across);
      int64_t columns[kSide];
#pragma GCC unroll 6
      for (int j = 0; j < kSide; ++j) {
        columns[j] = left + j * across < width ? source.columns[left + j * across] * pitch : -1;
      }
      for (int v = 0; v < vectors; ++v) {
        Vector half[kSide][6], line[6], result[6];
#pragma GCC unroll 6
        for (int j = 0; j < kSide; ++j) {
          if (__builtin_expect(columns[j] >= 0, true)) {
#pragma GCC unroll 6
            for (int i = 0; i < kSide; ++i) line[i] = load(rows[i] + columns[j] + v * kLanes);
            rule(+line, +half[j]);
          } else {
#pragma GCC unroll 6
            for (int i = 0; i < 6; ++i) half[j][i] = Vector{};
          }
        }
        float* out = stack.at(0, v) + tile * kLanes;
#pragma GCC unroll 6
        for (int i = 0; i < 6; ++i) {
#pragma GCC unroll 6
          for (int j = 0; j < kSide; ++j) line[j] = half[j][i];
          rule(+line, +result);
#pragma GCC unroll 6
          for (int j = 0; j < 6; ++j, out += stack.position_stride) store(out, result[j]);
        }
      }
    }
  }

  static CSU_INLINE void write_tile(const float* sums, int64_t position_stride, float* const* rows,
                                    int64_t at, int64_t step, int height, int width,
                                    const Epilogue& epilogue, int vector) {
    Vector half[6][4], line[6], result[4];
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i) {
#pragma GCC unroll 6
      for (int j = 0; j < 6; ++j, sums += position_stride) line[j] = load(sums);
      output_1d(line, half[i]);
    }
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
#pragma GCC unroll 6
      for (int i = 0; i < 6; ++i) line[i] = half[i][j];
      output_1d(line, result);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        if (i < height && j < width) store(rows[i] + at + j * step, epilogue(result[i], vector));
      }
    }
  }

  const Layer& layer_;
};

}  // namespace csu::engine
