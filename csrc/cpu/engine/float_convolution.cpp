// Convolution with float32 products.
#include "cpu/engine/convolution.h"

namespace csu::engine {
namespace {

template <class Scheme>
class FloatConvolution final : public Convolution<Scheme> {
  using Base = Convolution<Scheme>;
  using Base::kSide, Base::kTaps, Base::scheme_, Base::depth_;
  using typename Base::Batch;
  using typename Base::Tiles;
  using typename Base::Weights;

 public:
  explicit FloatConvolution(const Layer& layer) : Base(layer) {}

 private:
  void pack_weights(const Vector* taps, const Weights to) const override {
    for (const Block block : this->blocks_) {
      for_each_constant<kSide>([&](auto row) __attribute__((always_inline)) {
        for (int64_t input = block.channel; input < block.channel + block.channels; ++input) {
          Vector positions[kSide];
          Scheme::template transform_weights<row>(taps + input * kTaps, positions);
          CSU_UNROLL
          for (int i = 0; i < kSide; ++i) {
            store(to.at(row * kSide + i, input), positions[i] * Scheme::weight_scale(row, i));
          }
        }
      });
    }
  }

  void pack_inputs(const Worker& worker, const Batch& batch, Tiles inputs, float*) const override {
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.transform_inputs(worker, run, inputs.from(0, first));
    });
  }

  void make_sums(const Worker& worker, const std::vector<Weights>& panels, Tiles inputs, Tiles sums,
                 int tiles, const float*) const override {
    Base::for_each_product(panels, sums, [&](int at, Weights weights, float* to) {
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
