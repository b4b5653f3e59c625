// Layers that change the resolution.
#include "cpu/engine/steps.h"

namespace csu::engine {
namespace {

// As in PyTorch, NaN wins, and so does the first of equals.
CSU_INLINE auto beats(Vector challenger, Vector best) {
  return (challenger > best) | (challenger != challenger);
}
CSU_INLINE Vector larger(Vector best, Vector challenger) {
  const Vector unless_nan = best > challenger ? best : challenger;
  return best != best ? best : unless_nan;
}

// 2×2.
class MaxPool : public Kernel {
 public:
  using Kernel::Kernel;

  Range rows_read(const Source&, Range rows) const override {
    return {2 * rows.begin, 2 * rows.end};
  }
  void run(const Worker& worker, Range bands) const override {
    const Source& source = layer.sources[0];
    const int64_t pitch = layer.output->pitch();
    for_each_segment(worker, bands, [&](const Segment& at) {
      const auto pool = [&](const auto top, const auto bottom) {
        float* out = worker.row(*layer.output, at.n, at.y) + at.x * pitch;
        for (int64_t x = 2 * at.x, end = x + 2 * at.count; x < end; x += 2, out += pitch) {
          const float *p = top[x], *q = top[x + 1], *r = bottom[x], *s = bottom[x + 1];
          for (int64_t c = 0; c < pitch; c += kLanes) {
            const Vector above = larger(load(p + c), load(q + c));
            store(out + c, larger(above, larger(load(r + c), load(s + c))), pitch);
          }
        }
      };
      with_rows(worker, pool, RowOf{source, at.n, 2 * at.y}, RowOf{source, at.n, 2 * at.y + 1});
      apply_steps(worker, layer, at);
    });
  }
};

// Sources: the pooling's input, and the gradient of its output.
class MaxPoolGradient : public Kernel {
 public:
  using Kernel::Kernel;

  int band_rows() const override { return 2; }
  Range rows_read(const Source& source, Range rows) const override {
    return &source == &layer.sources[0] ? rows : Range{rows.begin / 2, rows.end / 2};
  }
  void run(const Worker& worker, Range bands) const override {
    const Share share = worker.share(bands, layer.height / 2, layer.width / 2);
    share.for_each_stretch(share.items, layer.width,
                           [&](int64_t n, int64_t y, int64_t x, int cells, int64_t) {
                             route(worker, {n, y, x, cells});
                           });
  }

 private:
  void route(const Worker& worker, const Segment& cells) const {
    constexpr int kCells = kTogether / 2;
    const int64_t n = cells.n, y = 2 * cells.y, end = cells.x + cells.count;
    const InputRow top(worker, layer.sources[0], n, y), bottom(worker, layer.sources[0], n, y + 1);
    const InputRow gradients(worker, layer.sources[1], n, cells.y);
    const OutputRow rows[] = {{worker, layer, n, y}, {worker, layer, n, y + 1}};
    for (int64_t x = cells.x; x < end; x += kCells) {
      for (int64_t channel = 0; channel < layer.channels; channel += kLanes) {
        const int count = std::min<int64_t>(kCells, end - x);
        const Pixels fine{2 * x, 1, channel, 2 * count};
        Vector spare[3][kTogether], routed[2][kTogether];
        const Strided upper = top.read<kTogether>(fine, spare[0]);
        const Strided lower = bottom.read<kTogether>(fine, spare[1]);
        const Strided g = gradients.read<kCells>({x, 1, channel, count}, spare[2]);
        CSU_UNROLL
        for (int i = 0; i < kTogether; i += 2) {
          const Vector p = upper[i], q = upper[i + 1], r = lower[i], s = lower[i + 1], none = {};
          const auto down = beats(larger(r, s), larger(p, q));
          const Vector above = down ? none : g[i / 2], below = down ? g[i / 2] : none;
          routed[0][i] = beats(q, p) ? none : above, routed[0][i + 1] = beats(q, p) ? above : none;
          routed[1][i] = beats(s, r) ? none : below, routed[1][i + 1] = beats(s, r) ? below : none;
        }
        rows[0].finish(routed[0], fine);
        rows[1].finish(routed[1], fine);
      }
    }
  }
};

// A weighted sum along each axis: averaging, bilinear interpolation, and their gradients.
class Resample : public Kernel {
 public:
  using Kernel::Kernel;

  int64_t scratch_floats() const override {
    return segment_pixels(layer.channels) * padded(layer.channels);
  }
  int64_t band_pixels() const override {
    return std::max<int64_t>(layer.width, layer.sources[0].columns.size());
  }
  Range rows_read(const Source&, Range rows) const override {
    const Taps& taps = layer.taps[0];
    const auto first = taps.indices.begin() + taps.starts[rows.begin];
    const auto last = taps.indices.begin() + taps.starts[rows.end];
    if (first == last) return {0, 0};
    const auto [lowest, highest] = std::minmax_element(first, last);
    return {*lowest, *highest + 1};
  }
  void run(const Worker& worker, Range bands) const override {
    const Taps &down = layer.taps[0], &across = layer.taps[1];
    const int64_t pitch = padded(layer.channels);
    float* const sums = worker.scratch(worker.index);
    for_each_segment(worker, bands, [&](const Segment& at) {
      std::fill_n(sums, at.count * pitch, 0.f);
      for (int i = down.starts[at.y]; i < down.starts[at.y + 1]; ++i) {
        const Line line = worker.line(layer.sources[0], at.n, down.indices[i]);
        for (int64_t x = 0; x < at.count; ++x) {
          add_pixels(line, across, at.x + x, down.weights[i], sums + x * pitch, pitch);
        }
      }
      OutputRow(worker, layer, at.n, at.y).finish_all(Strided{sums - at.x * pitch, pitch}, at);
    });
  }

 private:
  static CSU_INLINE void add_pixels(const Line& line, const Taps& taps, int64_t x, float weight,
                                    float* out, int64_t pitch) {
    const int first = taps.starts[x], last = taps.starts[x + 1];
    if (last - first == 2) {
      const float *p = line[taps.indices[first]], *q = line[taps.indices[first + 1]];
      const float a = weight * taps.weights[first], b = weight * taps.weights[first + 1];
      for (int64_t c = 0; c < pitch; c += kLanes) {
        store(out + c, load(out + c) + a * load(p + c) + b * load(q + c));
      }
      return;
    }
    for_each_block_of_vectors<4>(pitch, [&](int c, auto vectors) {
      Vector sums[vectors] = {};
      for (int j = first; j < last; ++j) {
        const float* from = line[taps.indices[j]] + c;
        for (int v = 0; v < vectors; ++v) sums[v] += taps.weights[j] * load(from + v * kLanes);
      }
      for (int v = 0; v < vectors; ++v, c += kLanes)
        store(out + c, load(out + c) + weight * sums[v]);
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> resampling_kernel(const Layer& layer) {
  if (layer.kind == "max_pool") return std::make_unique<MaxPool>(layer);
  if (layer.kind == "max_pool_gradient") return std::make_unique<MaxPoolGradient>(layer);
  if (layer.kind == "resample") return std::make_unique<Resample>(layer);
  return nullptr;
}

}  // namespace csu::engine
