// The 3×3 layers next to an image of a few channels, and their gradients. Winograd's transforms
// would cost them a whole vector, so they are computed directly, along each row.
#include "cpu/engine/filters.h"
#include "cpu/engine/steps.h"

namespace csu::engine {
namespace {

constexpr int kTaps = 9, kMostThinInputs = 2, kMostThinOutputs = 3;

// One channel in every lane.
struct OneChannel {
  int channel;

  CSU_INLINE Vector operator()(const float* pixel) const { return broadcast_bits(pixel + channel); }
};

// A vector of channels.
struct ManyChannels {
  int first;
  int64_t lead;

  CSU_INLINE Vector operator()(const float* pixel) const {
    __builtin_prefetch(pixel + first + lead);
    return load(pixel + first);
  }
};

// The three rows of inputs under a segment.
class Window {
 public:
  Window(const Worker& worker, const Source& source, const Segment& at)
      : columns_(source.columns.data() + at.x), pitch_(source.value->pitch()), count_(at.count) {
    for (int i = 0; i < 3; ++i) rows_[i] = worker.line(source, at.n, at.y + i).base;
  }

  // Calls body(x, the three inputs of column x), for two columns more than the segment has.
  template <class Read, class Body>
  CSU_INLINE void slide(const Read read, const Body& body) const {
    const float *top = rows_[0], *middle = rows_[1], *bottom = rows_[2];
    for (int x = 0; x < count_ + 2; ++x) {
      const int64_t at = columns_[x] * pitch_;
      Vector column[3] = {};
      if (__builtin_expect(at >= 0, true)) {
        column[0] = read(top + at), column[1] = read(middle + at), column[2] = read(bottom + at);
      }
      body(x, column);
    }
  }

  // One channel of the three rows, each `pitch` floats after the last.
  void copy_channel(int channel, float* to, int pitch) const {
    slide(OneChannel{channel}, [=](int x, const Vector* in) {
      for (int y = 0; y < 3; ++y) to[y * pitch + x] = in[y][0];
    });
    for (int y = 0; y < 3; ++y) std::fill_n(to + y * pitch + count_ + 2, kTogether, 0.f);
  }

  // A function of (y, x) that reads the kCount columns from `first` on. The last may repeat.
  template <int kCount, class Read>
  CSU_INLINE auto columns(int first, const Read read) const {
    std::array<int64_t, kCount> offsets;
    for (int x = 0; x < kCount; ++x)
      offsets[x] = columns_[std::min(first + x, count_ + 1)] * pitch_;
    return [=](int y, int x) __attribute__((always_inline)) {
      return __builtin_expect(offsets[x] >= 0, true) ? read(rows_[y] + offsets[x]) : Vector{};
    };
  }

 private:
  const float* rows_[3];
  const int32_t* columns_;
  const int64_t pitch_;
  const int count_;
};

// Adds the products of input(y, x) and the nine taps at weights(output) to sums[x][output].
template <int kCount, int kOutputs, class Input, class Weights>
CSU_INLINE void convolve(const Input& input, const Weights& weights,
                         Vector (&sums)[kCount][kOutputs]) {
#pragma GCC unroll 1
  for (int y = 0; y < 3; ++y) {
    Vector taps[kOutputs][3];
    CSU_UNROLL
    for (int i = 0; i < 3 * kOutputs; ++i)
      taps[i / 3][i % 3] = load(weights(i / 3) + (3 * y + i % 3) * kLanes);
#pragma GCC unroll 18
    for (int x = 0; x < kCount + 2; ++x) {
      const Vector value = input(y, x);
      CSU_UNROLL
      for (int i = 0; i < 3 * kOutputs; ++i) {
        const int pixel = x - i % 3;
        if (pixel >= 0 && pixel < kCount) sums[pixel][i / 3] += value * taps[i / 3][i % 3];
      }
    }
  }
}

// The weights pair each channel of the thin side with each vector of the wide side.
class Thin : public Kernel {
 public:
  explicit Thin(const Layer& layer)
      : Kernel(layer),
        input_(layer.sources[0]),
        widens_(input_.channels <= layer.channels),
        thin_(std::min(input_.channels, layer.channels)),
        wide_(std::max(input_.channels, layer.channels)),
        vectors_(vectors_for(wide_)) {}

  Range rows_read(const Source& source, Range rows) const override {
    return &source == &input_ ? Range{rows.begin, rows.end + 2} : rows;
  }

 protected:
  int64_t weight_floats() const { return pairing(thin_, 0); }
  int64_t pairing(int channel, int vector) const {
    return (int64_t{channel} * vectors_ + vector) * kTaps * kLanes;
  }
  // Calls body(its place among our weights, the tensor's entry) for each weight.
  template <class Body>
  void for_each_weight(const View& weight, const Body& body) const {
    for (int thin = 0; thin < thin_; ++thin) {
      for (int wide = 0; wide < wide_; ++wide) {
        const int output = widens_ ? wide : thin, input = widens_ ? thin : wide;
        for (int tap = 0; tap < kTaps; ++tap) {
          body(pairing(thin, wide / kLanes) + tap * kLanes + wide % kLanes,
               weight.as<float>()[weight.offset(output, input, tap / 3, tap % 3)]);
        }
      }
    }
  }

  const Source& input_;
  const bool widens_;
  const int thin_, wide_, vectors_;
};

class ThinConvolution final : public Thin {
 public:
  using Thin::Thin;

  int64_t kept_floats(int) const override { return weight_floats() + padded(layer.channels); }

  void inspect(const Worker& worker) override {
    std::fill_n(kept, weight_floats(), 0.f);
    for_each_weight(oriented_weights(worker, layer), [&](int64_t at, float w) { kept[at] = w; });
    read_biases(worker, layer, kept + weight_floats());
  }

  void run(const Worker& worker, Range bands) const override {
    for_each_segment(worker, bands, 1, [&](const Segment& at) {
      const Window window(worker, input_, at);
      if (widens_) return widen(window, at, OutputRow(worker, layer, at.n, at.y));
      float* out = worker.row(*layer.output, at.n, at.y) + at.x * kThinPitch;
      with_constant<kMostThinOutputs>(
          thin_, [&](auto outputs) { narrow<outputs>(window, worker.lead, out, at.count); });
      apply_steps(worker, layer, at);
    });
  }

 private:
  const float* biases() const { return kept + weight_floats(); }

  __attribute__((noinline)) void widen(const Window& window, const Segment& at,
                                       const OutputRow& out) const {
    constexpr int kPitch = kLongestSegment + 2 + kTogether;
    float planes[kMostThinOutputs][3 * kPitch];
    for (int c = 0; c < thin_; ++c) window.copy_channel(c, planes[c], kPitch);
    out.make_all(at, [&](Vector* values, const Pixels& pixels) __attribute__((always_inline)) {
      Vector sums[kTogether][1];
      CSU_UNROLL
      for (int x = 0; x < kTogether; ++x) sums[x][0] = load(biases() + pixels.channel);
      for (int c = 0; c < thin_; ++c) {
        const float* weights = kept + pairing(c, pixels.channel / kLanes);
        const float* first = planes[c] + (pixels.x - at.x);
        convolve([=](int y, int x) { return broadcast_bits(first + y * kPitch + x); },
                 [=](int) { return weights; }, sums);
      }
      CSU_UNROLL
      for (int x = 0; x < kTogether; ++x) values[x] = sums[x][0];
    });
  }

  // As many pixels at a time as fill one vector, once each output's lanes are added up.
  template <int kOutputs>
  __attribute__((noinline)) void narrow(const Window& window, int64_t lead, float* out,
                                        int count) const {
    constexpr int kCount = kLanes / kOutputs;
    for (int first = 0; first < count; first += kCount) {
      Vector sums[kCount][kOutputs] = {}, all[kLanes] = {};
      for (int v = 0; v < vectors_; ++v) {
        const auto weights = [&](int c) { return kept + pairing(c, v); };
        const auto used = [mask = lane_numbers() < wide_ - v * kLanes,
                           all = ManyChannels{v * kLanes, lead}](const float* pixel) {
          return (Vector)((Integers)all(pixel) & mask);
        };
        convolve(window.columns<kCount + 2>(first, used), weights, sums);
      }
      CSU_UNROLL
      for (int i = 0; i < kCount * kOutputs; ++i) all[i] = sums[i / kOutputs][i % kOutputs];
      float totals[kLanes];
      store(totals, lane_sums(all));
      for (int x = 0; x < std::min(kCount, count - first); ++x, out += kThinPitch) {
        for (int c = 0; c < kThinPitch; ++c)
          out[c] = c < kOutputs ? totals[x * kOutputs + c] + biases()[c] : 0.f;
      }
    }
  }
};

// Tensors: the gradients of the weight and of the bias. Each worker sums over its own pixels.
class ThinWeightGradient final : public Thin {
 public:
  using Thin::Thin;

  int64_t kept_floats(int workers) const override { return workers * partial_floats(); }

  void prepare(const Worker& worker) const override {
    std::fill_n(partial(worker.index), partial_floats(), 0.f);
  }

  void run(const Worker& worker, Range bands) const override {
    float *weights = partial(worker.index), *biases = weights + weight_floats();
    for_each_segment(worker, bands, wide_, [&](const Segment& at) {
      const Window window(worker, input_, at);
      const Line gradients = worker.line(layer.sources[1], at.n, at.y);
      for (int v = 0; v < vectors_; ++v) {
        for (int c = 0; c < thin_; ++c) {
          const OneChannel one{c};
          const ManyChannels many{v * kLanes, worker.lead};
          float* totals = weights + pairing(c, v);
          if (widens_) {
            const Vector bias = correlate(window, one, gradients, many, at, totals);
            if (c == 0) store(biases + v * kLanes, load(biases + v * kLanes) + bias);
          } else {
            const Vector bias = correlate(window, many, gradients, one, at, totals);
            if (v == 0) biases[c] += bias[0];
          }
        }
      }
    });
  }

  void finish(const Worker& worker) const override {
    if (worker.index != number % worker.count) return;
    const auto total = [&](int64_t at, float& gradient) {
      gradient = 0;
      for (int other = 0; other < worker.count; ++other) gradient += partial(other)[at];
    };
    const View weight = worker.tensor(layer.tensors[0]), bias = worker.tensor(layer.tensors[1]);
    if (weight.given()) for_each_weight(oriented_weights(worker, layer), total);
    for (int c = 0; bias.given() && c < layer.channels; ++c) {
      total(weight_floats() + c, bias.as<float>()[bias.offset(c)]);
    }
  }

 private:
  int64_t partial_floats() const {
    return round_up(weight_floats() + vectors_ * kLanes, kLineFloats);
  }
  float* partial(int worker) const { return kept + worker * partial_floats(); }

  // Adds to the nine `totals`, and returns the sum of the gradients.
  template <class ReadInput, class ReadGradient>
  static Vector correlate(const Window& window, const ReadInput input, const Line gradients,
                          const ReadGradient gradient, const Segment at, float* totals) {
    Vector sums[kTaps] = {}, recent[3] = {}, sum = {};
    window.slide(input, [&](int x, const Vector* in) {
      recent[2] = recent[1], recent[1] = recent[0];
      recent[0] = x < at.count ? gradient(gradients[at.x + x]) : Vector{};
      sum += recent[0];
#pragma GCC unroll 9
      for (int tap = 0; tap < kTaps; ++tap) sums[tap] += in[tap / 3] * recent[tap % 3];
    });
#pragma GCC unroll 9
    for (int tap = 0; tap < kTaps; ++tap) {
      store(totals + tap * kLanes, load(totals + tap * kLanes) + sums[tap]);
    }
    return sum;
  }
};

}  // namespace

std::unique_ptr<Kernel> thin_convolution_kernel(const Layer& layer) {
  const bool forward = layer.kind == "convolution";
  if (!forward && layer.kind != "weight_gradient") return nullptr;
  constexpr std::array kOne{1, 1};
  if (layer.kernel != std::array{3, 3} || layer.stride != kOne || layer.dilation != kOne ||
      layer.sources.size() != (forward ? 1 : 2) || layer.sources[0].transposed ||
      !layer.addends.empty()) {
    return nullptr;
  }

  const int inputs = layer.sources[0].channels, outputs = layer.channels;
  if (inputs > kMostThinInputs && outputs > kMostThinOutputs) return nullptr;
  if (forward) return std::make_unique<ThinConvolution>(layer);
  return std::make_unique<ThinWeightGradient>(layer);
}

}  // namespace csu::engine
