// BatchNorm's per-channel coefficients. Applying them is a step of another layer.
#include <cmath>

#include "cpu/engine/steps.h"

namespace csu::engine {
namespace {

enum Row { kScale, kShift, kMean, kInverseDeviation };

enum Moment { kCount, kFirstMean, kSecondMean, kCovariance };

// Each row of its two sources becomes four pixels, one for each Moment. So a row is summed while it
// is still in cache from being made.
class RowMoments : public Kernel {
 public:
  using Kernel::Kernel;

  int64_t band_pixels() const override { return layer.sources[0].columns.size(); }

  void run(const Worker& worker, Range bands) const override {
    const Share share = worker.share(bands, layer.height, 1);
    share.for_each_stretch(share.items, 1, [&](int64_t n, int64_t y, int64_t, int, int64_t) {
      const auto summarise_all = [&](const auto p, const auto q) {
        for_each_block_of_vectors<kMostVectors>(layer.channels, [&](int first, auto vectors) {
          summarise<vectors>(p, q, first, worker.lead, worker.row(*layer.output, n, y));
        });
      };
      const Source &p = layer.sources[0], &q = layer.sources[1];
      with_rows(worker, summarise_all, RowOf{p, n, y}, RowOf{q, n, y});
    });
  }

 private:
  static constexpr int kMostVectors = kRegisters / 8;

  template <int kVectors, class Row>
  __attribute__((noinline)) void summarise(const Row p, const Row q, int channel, int64_t lead,
                                           float* out) const {
    const int64_t width = band_pixels(), pitch = layer.output->pitch();
    // Squares about a typical pixel do not cancel, however large the mean.
    const float *p_centre = p[width / 2] + channel, *q_centre = q[width / 2] + channel;
    Vector p_sum[kVectors] = {}, q_sum[kVectors] = {}, products[kVectors] = {};
    for (int64_t x = 0; x < width; ++x) {
      const float *ps = p[x] + channel, *qs = q[x] + channel;
#pragma GCC unroll 4
      for (int v = 0, c = 0; v < kVectors; ++v, c += kLanes) {
        if (starts_line(c)) __builtin_prefetch(qs + c + lead);
        const Vector a = load(ps + c) - load(p_centre + c), b = load(qs + c) - load(q_centre + c);
        p_sum[v] += a, q_sum[v] += b, products[v] += a * b;
      }
    }
    const float share = 1.f / width;
#pragma GCC unroll 4
    for (int v = 0, c = 0; v < kVectors; ++v, c += kLanes) {
      const Vector a = p_sum[v] * share, b = q_sum[v] * share;
      float* to = out + channel + c;
      store(to + kCount * pitch, static_cast<float>(width) - Vector{}, pitch);
      store(to + kFirstMean * pitch, load(p_centre + c) + a, pitch);
      store(to + kSecondMean * pitch, load(q_centre + c) + b, pitch);
      store(to + kCovariance * pitch, products[v] * share - a * b, pitch);
    }
  }
};

// Its first source, if it has any, holds RowMoments of p and q.
class PerChannel : public Kernel {
 public:
  using Kernel::Kernel;

  bool runs_whole() const override { return true; }
  bool is_joint() const override { return true; }
  int64_t scratch_floats() const override { return 2 * kSums * layer.output->pitch(); }

  void run(const Worker& worker, Range) const override {
    if (layer.sources.empty()) return;
    const Source& rows = layer.sources[0];
    const int64_t pitch = layer.output->pitch(), height = rows.rows.size();
    double* __restrict sums = sums_of(worker, worker.index);
    std::fill_n(sums, kSums * pitch, 0.0);
    const int64_t samples = rows.samples.size() / worker.division.groups;
    const Share share = worker.share({0, samples * height}, height, 1);
    share.for_each_stretch(share.items, 1, [&](int64_t n, int64_t y, int64_t, int, int64_t) {
      const Line row = worker.line(rows, n, y);
      const float *p = row[kFirstMean], *q = row[kSecondMean], *covariance = row[kCovariance];
      for (int c = 0; c < layer.channels; ++c) {
        sums[c] += p[c];
        sums[pitch + c] += q[c];
        sums[2 * pitch + c] += double{p[c]} * q[c] + covariance[c];
      }
    });
  }

 protected:
  struct Means {
    double pixels, p, q, product;
  };

  static float entry(const View& tensor, int c, float otherwise) {
    return tensor.given() ? tensor.as<float>()[tensor.offset(c)] : otherwise;
  }
  static void set(const View& tensor, int c, double value) {
    if (tensor.given()) tensor.as<float>()[tensor.offset(c)] = static_cast<float>(value);
  }
  float* row(const Worker& worker, Row which) const { return worker.row(*layer.output, 0, which); }

  Means means_of(const Worker& worker, int c) const {
    const Source& source = layer.sources[0];
    const double rows = source.samples.size() * source.rows.size();
    double totals[kSums] = {};
    for (int other = 0; other < worker.count; ++other) {
      for (int i = 0; i < kSums; ++i)
        totals[i] += sums_of(worker, other)[i * layer.output->pitch() + c];
    }
    return {rows * *worker.line(source, 0, 0)[kCount], totals[0] / rows, totals[1] / rows,
            totals[2] / rows};
  }

 private:
  static constexpr int kSums = 3;

  static double* sums_of(const Worker& worker, int of) {
    return reinterpret_cast<double*>(worker.scratch(of));
  }
};

// Tensors: weight, bias, running mean, running variance. A source means batch statistics.
class BatchNorm : public PerChannel {
 public:
  using PerChannel::PerChannel;

  void combine(const Worker& worker) const override {
    const View weight = worker.tensor(layer.tensors[0]), bias = worker.tensor(layer.tensors[1]);
    const View means = worker.tensor(layer.tensors[2]), variances = worker.tensor(layer.tensors[3]);
    const int pitch = layer.output->pitch();
    for (Row which : {kScale, kShift, kMean}) std::fill_n(row(worker, which), pitch, 0.f);
    for (int c = 0; c < layer.channels; ++c) {
      double mean = entry(means, c, 0.f), variance = entry(variances, c, 1.f);
      if (!layer.sources.empty()) {
        const Means batch = means_of(worker, c);
        const double spread = std::max(batch.product - batch.p * batch.q, 0.0);
        const double unbiased = spread * batch.pixels / (batch.pixels - 1);
        set(means, c, mean + layer.momentum * (batch.p - mean));
        set(variances, c, variance + layer.momentum * (unbiased - variance));
        mean = batch.p;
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
};

// Sources: the moments of the output's gradient g and the input x, and BatchNorm's coefficients.
// Tensors: the gradients of weight and bias. With batch statistics, x's gradient is
// g·scale + x·a + b, where a and b are this layer's two rows.
class BatchNormGradient : public PerChannel {
 public:
  using PerChannel::PerChannel;

  void combine(const Worker& worker) const override {
    const auto known = [&](Row which) { return worker.line(layer.sources[1], 0, which)[0]; };
    const int pitch = layer.output->pitch();
    for (Row which : {kScale, kShift}) std::fill_n(row(worker, which), pitch, 0.f);
    for (int c = 0; c < layer.channels; ++c) {
      const Means batch = means_of(worker, c);
      const double inverse = known(kInverseDeviation)[c], scale = known(kScale)[c];
      const double mean = known(kMean)[c], product = batch.product - batch.p * mean;
      const double slope = -scale * product * inverse * inverse;
      row(worker, kScale)[c] = slope;
      row(worker, kShift)[c] = -scale * batch.p - slope * mean;
      set(worker.tensor(layer.tensors[0]), c, batch.pixels * product * inverse);
      set(worker.tensor(layer.tensors[1]), c, batch.pixels * batch.p);
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> normalisation_kernel(const Layer& layer) {
  if (layer.kind == "row_moments") return std::make_unique<RowMoments>(layer);
  if (layer.kind == "batch_norm") return std::make_unique<BatchNorm>(layer);
  if (layer.kind == "batch_norm_gradient") return std::make_unique<BatchNormGradient>(layer);
  return nullptr;
}

}  // namespace csu::engine
