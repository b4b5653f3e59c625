// Element-wise steps, applied to a layer's results while they are still in registers.
#pragma once

#include <algorithm>

#include "cpu/engine/kernel.h"

namespace csu::engine {

constexpr int64_t kTogether = 8;  // pixels that go through the steps at once, outside tiles

// One vector of channels, from `channel` on, of the pixels x, x + step, ... of a row.
struct Pixels {
  int64_t x, step, channel;
  int count;
};

// Vectors that lie evenly apart.
struct Strided {
  const float* first;
  int64_t stride;

  CSU_INLINE Vector operator[](int i) const { return load(first + i * stride); }
  template <int kCount>
  CSU_INLINE void fetch(int64_t floats_ahead) const {
    CSU_UNROLL
    for (int i = 0; i < kCount; ++i) __builtin_prefetch(first + floats_ahead + i * stride);
  }
};

class InputRow {
 public:
  InputRow() = default;
  InputRow(const Worker& worker, const Source& source, int64_t n, int64_t y)
      : line_(worker.line(source, n, y)),
        pixels_{line_[0], source.spacing * line_.pitch},
        lead_(worker.lead),
        even_(source.evenly_spaced || line_.pitch == 0) {}
  // Of floats that a kernel has laid out itself, from pixel 0 on.
  InputRow(Strided pixels) : line_{}, pixels_(pixels), lead_(0), even_(true) {}

  bool has_spacing(int64_t floats) const { return even_ && pixels_.stride == floats; }
  CSU_INLINE Vector first_pixel(int64_t channel) const { return load(pixels_.first + channel); }
  Strided from(int64_t x) const { return {pixels_.first + x * pixels_.stride, pixels_.stride}; }

  // Has kCount entries, of which the last may repeat. They are copied to `spare` if need be.
  template <int kCount>
  CSU_INLINE Strided read(const Pixels& at, Vector* spare) const {
    const float* first = pixels_.first + at.channel;
    if (__builtin_expect(even_ && at.count == kCount, true)) {
      const Strided found{first + at.x * pixels_.stride, at.step * pixels_.stride};
      if (found.stride != 0 && starts_line(at.channel)) {
        found.fetch<kCount>(std::max(kCount * found.stride, lead_));
      }
      return found;
    }
#pragma GCC unroll 1
    for (int i = 0; i < kCount; ++i) {
      const int64_t x = at.x + std::min(i, at.count - 1) * at.step;
      const float* from = even_ ? first + x * pixels_.stride : line_[x] + at.channel;
      spare[i] = load(from);
      if (line_.row_offsets) __builtin_prefetch(from + line_.pitch);  // for the next row
    }
    return {reinterpret_cast<const float*>(spare), kLanes};
  }

 private:
  Line line_;
  Strided pixels_;
  int64_t lead_;
  bool even_;
};

struct RowOf {
  const Source& source;
  int64_t n, y;
};

// Calls body with each row as an array of pixels, of a quicker kind if all are evenly spaced.
template <class Body, class... Rows>
CSU_INLINE void with_rows(const Worker& worker, const Body& body, const Rows... rows) {
  struct Even {
    Strided pixels;
    const float* operator[](int64_t x) const { return pixels.first + x * pixels.stride; }
  };
  if ((rows.source.evenly_spaced && ...)) {
    return body(Even{InputRow(worker, rows.source, rows.n, rows.y).from(0)}...);
  }
  body(worker.line(rows.source, rows.n, rows.y)...);
}

// The steps that need an exponential, which are too long to unroll.
void apply_slow_step(StepKind kind, Vector* values, Strided operand, int count);

// A row of a layer's output, with what its steps read.
class OutputRow {
 public:
  OutputRow() = default;
  OutputRow(const Worker& worker, const Layer& layer, int64_t n, int64_t y) {
    aim(worker, layer, n, y);
  }
  void aim(const Worker& worker, const Layer& layer, int64_t n, int64_t y);

  // Takes `values` through the steps, and stores the first at.count of them.
  template <int kCount>
  CSU_INLINE void finish(Vector (&values)[kCount], const Pixels& at) const {
    finish(values, at, std::max(kCount * at.step * pitch_, lead_));
  }
  template <int kCount>
  CSU_INLINE void finish(Vector (&values)[kCount], const Pixels& at, int64_t floats_ahead) const {
    for (const Aimed* step = steps_; step != steps_ + count_; ++step) apply(*step, values, at);
    float* out = row_ + at.x * pitch_ + at.channel;
    const int64_t stride = at.step * pitch_;
    if (starts_line(at.channel)) Strided{out, stride}.fetch<kCount>(floats_ahead);
    if (__builtin_expect(at.count == kCount && pitch_ >= kLanes, true)) {
      CSU_UNROLL
      for (int i = 0; i < kCount; ++i) store(out + i * stride, values[i]);
    } else {
      CSU_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (i < at.count) store(out + i * stride, values[i], pitch_);
      }
    }
  }

  // Calls make(values, pixels) for each few pixels and vector of a segment, and finishes them.
  template <class Make>
  CSU_INLINE void make_all(const Segment& at, Range vectors, const Make& make) const {
    for (int64_t x = at.x, end = x + at.count; x < end; x += kTogether) {
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        const Pixels pixels{x, 1, v * kLanes, static_cast<int>(std::min(kTogether, end - x))};
        Vector values[kTogether];
        make(values, pixels);
        finish(values, pixels);
      }
    }
  }
  template <class Make>
  CSU_INLINE void make_all(const Segment& at, const Make& make) const {
    make_all(at, {0, vectors_for(pitch_)}, make);
  }
  void finish_all(const InputRow& from, Segment at) const;

  Strided written() const { return {row_, pitch_}; }

 private:
  struct Aimed {
    StepKind kind;
    float alpha, beta;
    int operand_count;
    bool scales_channels;  // a product and a sum, whose operands are the same at every pixel
    InputRow operands[2];
  };

  template <int kCount>
  static CSU_INLINE void apply(const Aimed& step, Vector (&values)[kCount], const Pixels& at) {
    Vector spare[2][kCount];
    const auto operand = [&](int number) __attribute__((always_inline)) {
      return step.operands[number].template read<kCount>(at, spare[number]);
    };
    const auto each = [&](auto rule) __attribute__((always_inline)) {
      CSU_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = rule(values[i], i);
    };
    const float alpha = step.alpha, beta = step.beta;
    // Tested in turn, the commonest first: a table of jumps would cost more.
    if (step.kind == StepKind::kLeaky) {
      if (alpha == 0.f) {  // which must turn -inf into 0, not NaN
        // A zero that the compiler cannot see makes this one instruction.
        each([zero = alpha - Vector{}](Vector v, int) { return zero > v ? zero : v; });
      } else {
        each([=](Vector v, int) { return v < 0.f ? v * alpha : v; });
      }
    } else if (step.scales_channels) {
      const Vector scale = step.operands[0].first_pixel(at.channel),
                   shift = step.operands[1].first_pixel(at.channel);
      each([=](Vector v, int) { return v * scale + shift; });
    } else if (step.kind == StepKind::kLinear) {
      each([=](Vector v, int) { return v * alpha + beta; });
    } else {
      const Strided p = operand(0);
      if (step.kind == StepKind::kLeakyGradient) {
        each([=](Vector v, int i) { return p[i] > 0.f ? v : v * alpha; });
      } else if (step.kind == StepKind::kAdd) {
        each([=](Vector v, int i) { return v * beta + p[i] * alpha; });
      } else if (step.kind == StepKind::kMultiply) {
        each([=](Vector v, int i) { return v * p[i]; });
      } else if (step.kind == StepKind::kMultiplyAdd) {
        each([=, q = operand(1)](Vector v, int i) { return v * p[i] + q[i]; });
      } else if (step.kind == StepKind::kAddProduct) {
        each([=, q = operand(1)](Vector v, int i) { return v + p[i] * q[i]; });
      } else if (__builtin_expect(step.kind == StepKind::kSigmoidGradient, true)) {
        each([=](Vector v, int i) { return v * p[i] * (1.f - p[i]); });
      } else {
        each([&](Vector v, int i) { return spare[1][i] = v; });
        apply_slow_step(step.kind, spare[1], p, kCount);
        each([&](Vector, int i) { return spare[1][i]; });
      }
    }
  }

  int finish_thin(const InputRow& from, const Segment& at) const;

  float* row_;
  int64_t pitch_, lead_, count_;
  Aimed steps_[kMostSteps];
};

// For kernels that have written a segment already.
inline void apply_steps(const Worker& worker, const Layer& layer, const Segment& at) {
  if (layer.steps.empty()) return;
  const OutputRow row(worker, layer, at.n, at.y);
  row.finish_all(row.written(), at);
}

}  // namespace csu::engine
