// Convolution with float32 products.
#include "cpu/engine/convolution.h"

namespace csu::engine {
namespace {

template <class Scheme>
class FloatConvolution final : public Convolution<Scheme> {
  using Base = Convolution<Scheme>;
  using Base::kSide, Base::kTaps, Base::scheme_, Base::depth_;
  using typename Base::Batch;
  using typename Base::TapVectors;
  using typename Base::Tiles;
  using typename Base::Weights;

 public:
  explicit FloatConvolution(const Layer& layer) : Base(layer) {}

 private:
  int rows_at_once() const override { return 1; }

  void pack_weights(const TapVectors taps, Range rows, const Weights to) const override {
    // Few enough inputs that their taps stay in L1 for all the rows.
    for (int64_t first = 0; first < depth_; first += kLineFloats) {
      const Range inputs{first, std::min<int64_t>(first + kLineFloats, depth_)};
      for_each_constant<kSide>([&](auto row) __attribute__((always_inline)) {
        if (row >= rows.begin && row < rows.end) pack_row<row>(taps, inputs, to);
      });
    }
  }

  template <int kRow>
  static CSU_INLINE void pack_row(const TapVectors taps, Range inputs, const Weights to) {
    for (int64_t input = inputs.begin; input < inputs.end; ++input) {
      for (int v = 0; v < taps.vectors; ++v) {
        Vector positions[kSide];
        Scheme::template transform_weights<kRow>(taps.of(v, input), positions);
        CSU_UNROLL
        for (int i = 0; i < kSide; ++i) {
          store(to.at(kRow * kSide + i, input, v), positions[i] * Scheme::weight_scale(kRow, i));
        }
      }
    }
  }

  void pack_inputs(const Worker& worker, const Batch& batch, Tiles inputs, float*) const override {
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.transform_inputs(worker, run, inputs.from(0, first));
    });
  }

  void make_sums(const Worker& worker, const std::vector<Weights>& panels, Range rows, Tiles inputs,
                 Tiles sums, int tiles, const float*) const override {
    Base::for_each_product(panels, rows, sums, [&](int at, Weights weights, float* to) {
      multiply(FloatProducts{}, inputs.from(0, 0, at), this->live_[at], weights.data, depth_,
               weights.vectors, to, tiles, worker.lookahead);
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> float_convolution_kernel(const Layer& layer) {
  return layer.kind == "convolution" ? with_best_scheme<FloatConvolution>(layer) : nullptr;
}

}  // namespace csu::engine
