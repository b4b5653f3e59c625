// Element-wise kernels work on short runs of contiguous floats. Operands of another dtype or
// stride pass through a buffer that stays in L1, so each kernel has one vectorised loop.
#pragma once

#include "common/view.h"
#include "cpu/parallel.h"

namespace csu {

constexpr int kRunLength = 1024;

struct Run {
  int64_t n, c, y, x;
  int length;

  Run in_sample(int64_t other) const { return {other, c, y, x, length}; }
  int64_t offset(const View& view) const { return view.offset(n, c, y, x); }
};

// Calls body(part, run) for runs that cover `shape`. `cost` is the work for an element, in copies.
template <class Body>
void for_each_run(const View& shape, int threads, const Body& body, int longest = kRunLength,
                  int cost = 1) {
  const int64_t per_row = ceil_div(shape.size[3], longest);
  const int64_t runs = shape.size[0] * shape.size[1] * shape.size[2] * per_row;
  const auto share = [&](int part, int64_t begin, int64_t end) {
    const int64_t row = begin / per_row, plane = row / shape.size[2];
    Run run{plane / shape.size[1], plane % shape.size[1], row % shape.size[2],
            begin % per_row * longest, 0};
    for (int64_t index = begin; index < end; ++index) {
      run.length = static_cast<int>(std::min<int64_t>(longest, shape.size[3] - run.x));
      body(part, run);
      if ((run.x += longest) < shape.size[3]) continue;
      run.x = 0;
      if (++run.y < shape.size[2]) continue;
      run.y = 0;
      if (++run.c == shape.size[1]) run.c = 0, ++run.n;
    }
  };
  parallel_ranges(threads_for(threads, shape.numel() * cost), runs, share);
}

template <class From, class To, class Convert>
void convert_run(const From* __restrict from, int64_t from_step, To* __restrict to, int64_t to_step,
                 int64_t length, Convert convert) {
  if (from_step == 1 && to_step == 1) {
    for (int64_t i = 0; i < length; ++i) to[i] = convert(from[i]);
  } else if (from_step == -1 && to_step == 1) {
    for (int64_t i = 0; i < length; ++i) to[i] = convert(from[-i]);
  } else if (from_step == 1 && to_step == -1) {
    for (int64_t i = 0; i < length; ++i) to[-i] = convert(from[i]);
  } else if (from_step == 0 && to_step == 1) {
    std::fill_n(to, length, convert(*from));
  } else {
    for (int64_t i = 0; i < length; ++i) to[i * to_step] = convert(from[i * from_step]);
  }
}

// Reads a run as floats. An optional view that was not given reads as `absent`.
class RunReader {
 public:
  RunReader(const View& view, const Run& run, float absent = 1.f) : values_(buffer_) {
    const int64_t at = run.offset(view), step = view.stride[3];
    if (!view.given()) {
      std::fill_n(buffer_, run.length, absent);
    } else if (view.dtype == DType::kBool) {
      convert_run(view.as<uint8_t>() + at, step, buffer_, 1, run.length,
                  [](uint8_t set) { return static_cast<float>(set); });
    } else if (view.dtype == DType::kBFloat16) {
      convert_run(view.as<uint16_t>() + at, step, buffer_, 1, run.length,
                  [](uint16_t bits) { return from_bfloat16(bits); });
    } else if (view.dtype == DType::kFloat16) {
      convert_run(view.as<uint16_t>() + at, step, buffer_, 1, run.length,
                  [](uint16_t bits) { return from_float16(bits); });
    } else if (step != 1) {
      convert_run(view.as<float>() + at, step, buffer_, 1, run.length, [](float x) { return x; });
    } else {
      values_ = view.as<float>() + at;
    }
  }
  RunReader(const RunReader&) = delete;
  float operator[](int i) const { return values_[i]; }

 private:
  alignas(64) float buffer_[kRunLength];
  const float* values_;
};

// Writes a run of floats. They have reached the view once the writer is destroyed.
// What is written to a view that was not given is dropped.
class RunWriter {
 public:
  RunWriter(const View& view, const Run& run) : view_(view), run_(run) {
    const bool direct = view.given() && view.dtype == DType::kFloat32 && view.stride[3] == 1;
    values_ = direct ? view.as<float>() + run.offset(view) : buffer_;
  }
  RunWriter(const RunWriter&) = delete;
  ~RunWriter() {
    if (!view_.given()) return;
    const int64_t at = run_.offset(view_), step = view_.stride[3];
    if (view_.dtype == DType::kBFloat16) {
      convert_run(buffer_, 1, view_.as<uint16_t>() + at, step, run_.length,
                  [](float x) { return to_bfloat16(x); });
    } else if (view_.dtype == DType::kFloat16) {
      convert_run(buffer_, 1, view_.as<uint16_t>() + at, step, run_.length,
                  [](float x) { return to_float16(x); });
    } else if (step != 1) {
      convert_run(buffer_, 1, view_.as<float>() + at, step, run_.length, [](float x) { return x; });
    }
  }
  float& operator[](int i) { return values_[i]; }

 private:
  alignas(64) float buffer_[kRunLength];
  const View view_;
  const Run run_;
  float* values_;
};

inline void copy_view(View from, View to, int threads) {
  coalesce({&to, &from});
  for_each_run(to, threads, [&](int, const Run& run) {
    const RunReader in(from, run);
    RunWriter out(to, run);
    for (int i = 0; i < run.length; ++i) out[i] = in[i];
  });
}

}  // namespace csu
