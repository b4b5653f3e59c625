// Convolution. The input gradient is a convolution with the adjoint weights.
#pragma once

#include <optional>

#include "cpu/engine/digest.h"
#include "cpu/engine/tiled.h"

namespace csu::engine {

// All but the products, which a subclass makes in its own kind of number. Tensors: weight, bias.
template <class Scheme>
class Convolution : public Tiled<Scheme> {
  using Base = Tiled<Scheme>;

 public:
  int64_t scratch_floats() const override {
    const int64_t running = stack_vectors() * this->stack(nullptr).vector_stride +
                            epilogue_.floats() + product_floats();
    return std::max(running, int64_t{depth_} * kTaps * kLanes);
  }
  // Transformed weights are up to seven times their size. Large ones that change at every step
  // are not worth keeping, and take turns in one buffer.
  bool runs_whole() const override {
    return layer.learning && int64_t{depth_} * layer.channels >= 128 * 128;
  }
  int64_t staged_floats(int) const override {
    return runs_whole() * kPositions * position_floats();
  }
  int64_t kept_floats(int) const override { return !runs_whole() * kPositions * position_floats(); }

  // A digest of the weights themselves also sees writes that bump no version counter.
  void inspect(const Worker& worker) override {
    if (runs_whole()) return;
    const Digest now(worker.tensor(layer.tensors[0]));
    // A needless write would take these lines from the other cores.
    if (const bool stale = !(seen_ == now); stale || stale_) stale_ = stale, seen_ = now;
  }

  void prepare(const Worker& worker) const override {
    if (stale_ && !runs_whole()) stage(worker);
  }

  void stage(const Worker& worker) const override {
    const View weight = oriented_weights(worker, layer);
    Vector* taps = reinterpret_cast<Vector*>(worker.scratch(worker.index));
    for (const Panel& panel : this->panels_) {
      for (int v = 0; v < panel.vectors; ++v) {
        if (!this->is_own(worker, panel.first + v)) continue;
        gather_taps(weight, (panel.first + v) * kLanes, taps);
        store_weights(taps, panel, v, weights(worker));
      }
    }
  }

  void run(const Worker& worker, Range bands) const override {
    // Each position's sums overwrite the previous position's inputs, which are still in L1.
    const Tiles sums = this->stack(worker.scratch(worker.index));
    const Tiles inputs = kPositions > 1 ? sums.from(0, 0, 1) : sums.from(output_vectors_, 0);
    float* room = sums.at(stack_vectors(), 0);
    const Epilogue epilogue = epilogue_.make(worker, room);
    this->for_each_batch(worker, bands, [&](const Batch& batch) {
      make_sums(worker, batch, inputs, sums, room + epilogue_.floats());
      batch.for_each_run([&](const TileRun& run, int first) {
        scheme_.write_outputs(worker, run, sums.from(0, first), epilogue);
      });
    });
  }

 protected:
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::depth_,
      Base::output_vectors_;
  using typename Base::Batch;
  using typename Base::Tiles;

  explicit Convolution(const Layer& layer) : Base(layer, kBatchTiles), epilogue_(layer) {}

  virtual int weight_rows() const = 0;                  // at each position
  virtual int64_t product_floats() const { return 0; }  // of `room`, below
  // Transforms one vector of a panel's outputs, whose weights come as [input][tap].
  virtual void store_weights(const Vector* taps, const Panel& panel, int vector,
                             float* weights) const = 0;
  virtual void make_sums(const Worker& worker, const Batch& batch, Tiles inputs, Tiles sums,
                         float* room) const = 0;

  int64_t position_floats() const {
    return (weight_rows() * layer.output->pitch() / kLineFloats + 1) * kLineFloats;
  }
  int64_t panel_offset(const Panel& panel) const {
    return int64_t{weight_rows()} * panel.first * kLanes;
  }
  float* weights(const Worker& worker) const { return runs_whole() ? worker.staged : this->kept; }

 private:
  int stack_vectors() const {
    const int inputs = this->blocks_.size();
    return kPositions > 1 ? std::max(inputs, output_vectors_) : inputs + output_vectors_;
  }

  void gather_taps(const View& weight, int first, Vector* taps) const {
    const int lanes = std::min(kLanes, layer.channels - first);
    if (lanes < kLanes) std::fill_n(taps, depth_ * kTaps, Vector{});
    this->for_each_weight_row(weight, [&](int row, const float* from, const int64_t* offsets) {
      float* to = reinterpret_cast<float*>(taps + row * kTaps);
      from += weight.offset(first);
      for (int lane = 0; lane < lanes; ++lane, from += weight.stride[0]) {
        for (int tap = 0; tap < kTaps; ++tap) to[tap * kLanes + lane] = from[offsets[tap]];
      }
    });
  }

  const EpiloguePlan epilogue_;
  bool stale_ = true;
  std::optional<Digest> seen_;
};

}  // namespace csu::engine
