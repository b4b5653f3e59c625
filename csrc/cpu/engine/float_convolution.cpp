// Convolution with float32 products.
#include "cpu/engine/convolution.h"

namespace csu::engine {
namespace {

template <class Scheme>
class FloatConvolution final : public Convolution<Scheme> {
  using Base = Convolution<Scheme>;
  using Base::kPositions, Base::kTaps, Base::scheme_, Base::depth_;
  using typename Base::Batch;
  using typename Base::Tiles;

 public:
  explicit FloatConvolution(const Layer& layer) : Base(layer) {}

 private:
  int weight_rows() const override { return depth_; }

  void store_weights(const Vector* taps, const Panel& panel, int vector,
                     float* weights) const override {
    const int64_t stride = this->position_floats();
    float* to = weights + this->panel_offset(panel) + vector * kLanes;
    for (int row = 0; row < depth_; ++row, to += panel.vectors * kLanes) {
      Vector positions[kPositions];
      Scheme::transform_weights(taps + row * kTaps, positions);
      for (int at = 0; at < kPositions; ++at) store(to + at * stride, positions[at]);
    }
  }

  void make_sums(const Worker& worker, const Batch& batch, Tiles inputs, Tiles sums,
                 float*) const override {
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.transform_inputs(worker, run, inputs.from(0, first));
    });
    const float* weights = this->weights(worker);
    for (int at = 0; at < kPositions; ++at, weights += this->position_floats()) {
      for (const Panel& panel : this->panels_) {
        multiply(FloatProducts{}, inputs.from(0, 0, at), this->live_[at],
                 weights + this->panel_offset(panel), depth_, panel.vectors,
                 sums.at(panel.first, 0, at), batch.tiles());
      }
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> float_convolution_kernel(const Layer& layer) {
  return layer.kind == "convolution" ? with_best_scheme<FloatConvolution>(layer) : nullptr;
}

}  // namespace csu::engine
