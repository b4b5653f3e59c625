// BatchNorm's per-channel coefficients. Applying them is a step of another layer.
#include <cmath>

#include "cpu/engine/kernel.h"

namespace csu::engine {
namespace {

enum Row { kScale, kShift, kMean, kInverseDeviation };

class PerChannel : public Kernel {
 public:
  using Kernel::Kernel;

  bool runs_whole() const override { return true; }
  bool is_joint() const override { return true; }
  int64_t scratch_floats() const override { return 4 * layer.output->pitch(); }

 protected:
  static int64_t pixels_of(const Source& source) {
    return static_cast<int64_t>(source.samples.size() * source.rows.size() * source.columns.size());
  }
  static float entry(const View& tensor, int c, float otherwise) {
    return tensor.given() ? tensor.as<float>()[tensor.offset(c)] : otherwise;
  }
  static void set(const View& tensor, int c, double value) {
    if (tensor.given()) tensor.as<float>()[tensor.offset(c)] = static_cast<float>(value);
  }
  float* row(const Worker& worker, Row which) const { return worker.row(*layer.output, 0, which); }

  // Sums (p - p_centre), and then (p - p_centre)·(q - q_centre), over the worker's share.
  void sum_moments(const Worker& worker, const Source& p, const float* p_centre, const Source& q,
                   const float* q_centre) const {
    constexpr int64_t kFloatRun = 32;  // short enough for float32 sums, and to stay in L1
    const int64_t pitch = layer.output->pitch(), height = p.rows.size(), width = p.columns.size();
    double* sums = reinterpret_cast<double*>(worker.scratch(worker.index));
    std::fill_n(sums, 2 * pitch, 0.0);
    const int64_t samples = p.samples.size() / worker.groups;
    const Share share = worker.share({0, samples * height}, height, width);
    const auto add = [&](int64_t n, int64_t y, int64_t first, int count, int64_t) {
      const Line ps = worker.line(p, n, y), qs = worker.line(q, n, y);
      for (int64_t c = 0; c < pitch; c += kLanes) {
        const Vector p_mean = load(p_centre + c), q_mean = load(q_centre + c);
        Vector sum = {}, product = {};
        for (int64_t x = first; x < first + count; ++x) {
          const Vector centred = load(ps[x] + c) - p_mean;
          sum += centred;
          product += centred * (load(qs[x] + c) - q_mean);
        }
        for (int lane = 0; lane < kLanes; ++lane) sums[c + lane] += sum[lane];
        for (int lane = 0; lane < kLanes; ++lane) sums[pitch + c + lane] += product[lane];
      }
    };
    share.for_each_stretch(share.items, kFloatRun, add);
  }

  const double* moments(const Worker& worker) const {
    const int64_t pitch = layer.output->pitch();
    double* sums = reinterpret_cast<double*>(worker.scratch(0));
    for (int other = 1; other < worker.count; ++other) {
      const double* theirs = reinterpret_cast<const double*>(worker.scratch(other));
      for (int64_t i = 0; i < 2 * pitch; ++i) sums[i] += theirs[i];
    }
    return sums;
  }
};

// Tensors: weight, bias, running mean, running variance. A source means batch statistics.
class BatchNorm : public PerChannel {
 public:
  using PerChannel::PerChannel;

  void run(const Worker& worker, Range) const override {
    for (const Source& x : layer.sources) {
      sum_moments(worker, x, typical_pixel(worker, x), x, typical_pixel(worker, x));
    }
  }

  void combine(const Worker& worker) const override {
    const double* sums = layer.sources.empty() ? nullptr : moments(worker);
    const float* centre = sums ? typical_pixel(worker, layer.sources[0]) : nullptr;
    const View weight = worker.tensor(layer.tensors[0]), bias = worker.tensor(layer.tensors[1]);
    const View means = worker.tensor(layer.tensors[2]), variances = worker.tensor(layer.tensors[3]);
    const int pitch = layer.output->pitch();
    for (Row which : {kScale, kShift, kMean}) std::fill_n(row(worker, which), pitch, 0.f);
    for (int c = 0; c < layer.channels; ++c) {
      double mean = entry(means, c, 0.f), variance = entry(variances, c, 1.f);
      if (sums) {
        const double count = pixels_of(layer.sources[0]), offset = sums[c] / count;
        const double spread = std::max(sums[pitch + c] / count - offset * offset, 0.0);
        set(means, c, mean + layer.momentum * (centre[c] + offset - mean));
        set(variances, c, variance + layer.momentum * (spread * count / (count - 1) - variance));
        mean = centre[c] + offset;
        variance = spread;
      }
      const double inverse = 1 / std::sqrt(variance + layer.epsilon);
      const double scale = entry(weight, c, 1.f) * inverse;
      row(worker, kScale)[c] = scale;
      row(worker, kShift)[c] = entry(bias, c, 0.f) - mean * scale;
      row(worker, kMean)[c] = mean;
      row(worker, kInverseDeviation)[c] = inverse;
    }
  }

 private:
  // Squares about such a pixel do not cancel, however large the mean.
  static const float* typical_pixel(const Worker& worker, const Source& x) {
    return worker.line(x, 0, x.rows.size() / 2)[x.columns.size() / 2];
  }
};

// Sources: the output's gradient g, the input x, and BatchNorm's coefficients. Tensors: the
// gradients of weight and bias. With batch statistics, x's gradient is g·scale + x·a + b, where
// a and b are this layer's two rows.
class BatchNormGradient : public PerChannel {
 public:
  using PerChannel::PerChannel;

  void run(const Worker& worker, Range) const override {
    const float* means = worker.line(layer.sources[2], 0, kMean)[0];
    sum_moments(worker, layer.sources[0], worker.zeros, layer.sources[1], means);
  }

  void combine(const Worker& worker) const override {
    const auto known = [&](Row which) { return worker.line(layer.sources[2], 0, which)[0]; };
    const double* sums = moments(worker);
    const int pitch = layer.output->pitch();
    for (Row which : {kScale, kShift}) std::fill_n(row(worker, which), pitch, 0.f);
    for (int c = 0; c < layer.channels; ++c) {
      const double inverse = known(kInverseDeviation)[c], product = sums[pitch + c];
      const double share = known(kScale)[c] / static_cast<double>(pixels_of(layer.sources[0]));
      const double slope = -share * product * inverse * inverse;
      row(worker, kScale)[c] = slope;
      row(worker, kShift)[c] = -share * sums[c] - slope * known(kMean)[c];
      set(worker.tensor(layer.tensors[0]), c, product * inverse);
      set(worker.tensor(layer.tensors[1]), c, sums[c]);
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> normalisation_kernel(const Layer& layer) {
  if (layer.kind == "batch_norm") return std::make_unique<BatchNorm>(layer);
  if (layer.kind == "batch_norm_gradient") return std::make_unique<BatchNormGradient>(layer);
  return nullptr;
}

}  // namespace csu::engine
