// Pixel shuffles. Channel c·f² + i·f + j of a coarse pixel is channel c of pixel (i, j) in its f×f
// fine cell. Whole vectors move at once if f is 2, and other channels one by one.
#include "cpu/engine/steps.h"

namespace csu::engine {
namespace {

template <int kParity>
constexpr int alternate(int lane) {
  return 2 * lane + kParity;
}
template <int kParity>
constexpr int alternate_pairs(int lane) {
  return 2 * (lane & ~1) + 2 * kParity + lane % 2;
}
template <int kHalf>
constexpr int zipped(int lane) {
  return kHalf * kLanes / 2 + lane / 2 + lane % 2 * kLanes;
}

int channels_in_vectors(int fine_channels, int factor) {
  return factor == 2 ? fine_channels / kLanes * kLanes : 0;
}

class PixelShuffle : public Kernel {
 public:
  using Kernel::Kernel;

  Range rows_read(const Source&, Range rows) const override {
    return {rows.begin / layer.stride[0], (rows.end - 1) / layer.stride[0] + 1};
  }
  void run(const Worker& worker, Range bands) const override {
    const int f = layer.stride[0], channels = layer.channels;
    const int whole = channels_in_vectors(channels, f);
    const int64_t pitch = layer.output->pitch();
    for_each_segment(worker, bands, [&](const Segment& at) {
      const Line coarse = worker.line(layer.sources[0], at.n, at.y / f);
      const int i = at.y % f;
      float* out = worker.row(*layer.output, at.n, at.y) + at.x * pitch;
      for (int x = 0, cell = at.x / f, j = at.x % f; x < at.count; ++x, out += pitch) {
        const float* from = coarse[cell];
        for (int c = 0; c < whole; c += kLanes) store(out + c, corner(from + 4 * c, i, j));
        for (int c = whole; c < channels; ++c) out[c] = from[(c * f + i) * f + j];
        if (++j == f) j = 0, ++cell;
      }
      apply_steps(worker, layer, at);
    });
  }

 private:
  static CSU_INLINE Vector corner(const float* cells, int i, int j) {
    Vector rows[2];
    for (Vector& row : rows) {
      const Vector a = load(cells), b = load(cells + kLanes);
      row = i ? pick<alternate_pairs<1>>(a, b) : pick<alternate_pairs<0>>(a, b);
      cells += 2 * kLanes;
    }
    return j ? pick<alternate<1>>(rows[0], rows[1]) : pick<alternate<0>>(rows[0], rows[1]);
  }
};

class PixelUnshuffle : public Kernel {
 public:
  using Kernel::Kernel;

  Range rows_read(const Source&, Range rows) const override {
    return {rows.begin * layer.stride[0], rows.end * layer.stride[0]};
  }
  void run(const Worker& worker, Range bands) const override {
    const Source& source = layer.sources[0];
    const int f = layer.stride[0], channels = source.channels;
    const int whole = channels_in_vectors(channels, f);
    const int64_t pitch = layer.output->pitch();
    for_each_segment(worker, bands, [&](const Segment& at) {
      const auto fine = [&](int i) { return worker.line(source, at.n, at.y * f + i); };
      float* out = worker.row(*layer.output, at.n, at.y);
      if (whole > 0) {
        const Line top = fine(0), bottom = fine(1);
        for (int64_t x = at.x; x < at.x + at.count; ++x) {
          const float* cell[] = {top[2 * x], top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]};
          for (int c = 0; c < whole; c += kLanes) zip(cell, c, out + x * pitch + 4 * c);
        }
      }
      for (int i = 0; i < f * f && whole < channels; ++i) {
        const Line line = fine(i / f);
        for (int64_t x = at.x, j = i % f; x < at.x + at.count; ++x) {
          const float* from = line[x * f + j];
          for (int c = whole; c < channels; ++c) out[x * pitch + c * f * f + i] = from[c];
        }
      }
      apply_steps(worker, layer, at);
    });
  }

 private:
  static CSU_INLINE void zip(const float* const* cell, int channel, float* to) {
    const Vector p = load(cell[0] + channel), q = load(cell[1] + channel);
    const Vector r = load(cell[2] + channel), s = load(cell[3] + channel);
    for_each_constant<2>([&](auto half) __attribute__((always_inline)) {
      const Vector left = pick<zipped<half>>(p, r), right = pick<zipped<half>>(q, s);
      store(to + 2 * half * kLanes, pick<zipped<0>>(left, right));
      store(to + (2 * half + 1) * kLanes, pick<zipped<1>>(left, right));
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> shuffle_kernel(const Layer& layer) {
  if (layer.kind == "pixel_shuffle") return std::make_unique<PixelShuffle>(layer);
  if (layer.kind == "pixel_unshuffle") return std::make_unique<PixelUnshuffle>(layer);
  return nullptr;
}

}  // namespace csu::engine
