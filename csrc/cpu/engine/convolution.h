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
    const int64_t running = stack_floats() + padded(layer.channels) + product_floats();
    if (!by_outputs_) return std::max(running, filter_floats());
    return running + filter_floats() + kPositions * position_floats(own_panel_vectors());
  }
  bool runs_whole() const override { return by_outputs_ || is_staged(); }
  int64_t staged_floats(int) const override { return is_staged() * weight_floats(); }
  int64_t kept_floats(int) const override { return !runs_whole() * weight_floats(); }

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
    Vector* taps = reinterpret_cast<Vector*>(worker.scratch(worker.index));
    const Filters filters = this->filters(worker);
    // Whole panels if there are enough, since the vectors of one lie side by side.
    const int panels = this->panels_.size();
    const bool by_panels = !is_staged() || panels >= worker.count;
    for (int number = 0; number < panels; ++number) {
      const Panel& panel = this->panels_[number];
      for (int v = 0; v < panel.vectors; ++v) {
        if (!this->is_own(worker, by_panels ? number : panel.first + v)) continue;
        filters.read(panel.first + v, taps);
        pack_weights(taps, weights_of(worker, panel).from(0, v));
      }
    }
  }

  void run(const Worker& worker, Range bands) const override {
    const Tiles stack = Base::stack(worker.scratch(worker.index), this->batch_tiles_);
    float *biases = stack.data + stack_floats(), *room = biases + padded(layer.channels);
    read_biases(worker, layer, biases);
    if (by_outputs_) return run_own_outputs(worker, stack, biases, room);
    // Each position's sums overwrite the previous position's inputs, which are still in L1.
    const Tiles inputs = kPositions > 1 ? stack.from(0, 0, 1) : stack.from(output_vectors_, 0);
    std::vector<Weights> weights;
    for (const Panel& panel : this->panels_) weights.push_back(weights_of(worker, panel));
    this->for_each_batch(worker, bands, [&](const Batch& batch) {
      pack_inputs(worker, batch, inputs, room);
      make_sums(worker, weights, inputs, stack, batch.tiles(), room);
      write_outputs(worker, batch, {0, output_vectors_}, stack, biases);
    });
  }

 protected:
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::depth_,
      Base::output_vectors_, Base::by_outputs_, Base::filter_floats;
  using typename Base::Batch;
  using typename Base::Tiles;
  static constexpr int kSide = Scheme::kSide;

  // Of one panel: [position][row][vector][lane].
  struct Weights {
    float* data;
    int64_t position_floats;
    int vectors;

    CSU_INLINE float* at(int position, int64_t row, int vector = 0) const {
      return data + position * position_floats + (row * vectors + vector) * kLanes;
    }
    Weights from(int position, int vector) const {
      return {at(position, 0, vector), position_floats, vectors};
    }
  };

  explicit Convolution(const Layer& layer) : Base(layer, kBatchTiles, /*pixels_each=*/2) {}

  virtual int64_t product_floats() const { return 0; }  // of `room`, below
  // For one vector of outputs, from its `Filters`.
  virtual void pack_weights(const Vector* taps, Weights to) const = 0;
  virtual void pack_inputs(const Worker& worker, const Batch& batch, Tiles inputs,
                           float* room) const = 0;
  virtual void make_sums(const Worker& worker, const std::vector<Weights>& panels, Tiles inputs,
                         Tiles sums, int tiles, const float* room) const = 0;

  // Calls body(position, a panel's weights there, its sums).
  template <class Body>
  static CSU_INLINE void for_each_product(const std::vector<Weights>& panels, Tiles sums,
                                          const Body& body) {
    for (int at = 0; at < kPositions; ++at) {
      int vector = 0;
      for (const Weights& panel : panels) {
        body(at, panel.from(at, 0), sums.at(vector, 0, at));
        vector += panel.vectors;
      }
    }
  }

  int weight_rows_ = depth_;  // at each position

 private:
  // Weights that serve so few tiles are made as they are needed, and never leave the core.
  void run_own_outputs(const Worker& worker, Tiles sums, const float* biases, float* room) const {
    const std::vector<Panel> panels = this->own_panels(worker, own_panel_vectors());
    if (panels.empty()) return;
    const Share share = this->all_tiles();
    const Batch batch{share, share.items};
    const Tiles inputs = sums.from(kOwnPanelVectors, 0);
    pack_inputs(worker, batch, inputs, room);
    const Filters filters = this->filters(worker);
    float* taps = room + product_floats();
    for (const Panel& panel : panels) {
      const Weights weights{taps + filter_floats(), position_floats(panel.vectors), panel.vectors};
      for (int v = 0; v < panel.vectors; ++v) {
        filters.read(panel.first + v, reinterpret_cast<Vector*>(taps));
        pack_weights(reinterpret_cast<Vector*>(taps), weights.from(0, v));
      }
      make_sums(worker, {weights}, inputs, sums, batch.tiles(), room);
      write_outputs(worker, batch, {panel.first, panel.first + panel.vectors}, sums, biases);
    }
  }

  int own_panel_vectors() const {
    constexpr int64_t kInCache = 160 << 10;  // floats
    return kPositions * position_floats(kOwnPanelVectors) <= kInCache ? kOwnPanelVectors : 1;
  }

  void write_outputs(const Worker& worker, const Batch& batch, Range vectors, Tiles sums,
                     const float* biases) const {
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.write_outputs(worker, vectors, run, sums.from(0, first), biases);
    });
  }

  // Transformed weights are up to seven times their size. Large ones that change at every step
  // are not worth keeping, and take turns in one buffer.
  bool is_staged() const {
    return !by_outputs_ && layer.learning && int64_t{depth_} * layer.channels >= 128 * 128;
  }
  int64_t position_floats(int vectors) const {
    return (int64_t{weight_rows_} * vectors * kLanes / kLineFloats + 1) * kLineFloats;
  }
  int64_t weight_floats() const { return kPositions * position_floats(output_vectors_); }
  Weights weights_of(const Worker& worker, const Panel& panel) const {
    float* all = is_staged() ? worker.staged : this->kept;
    return {all + int64_t{weight_rows_} * panel.first * kLanes, position_floats(output_vectors_),
            panel.vectors};
  }

  int64_t stack_floats() const {
    const int inputs = this->blocks_.size();
    const int vectors = by_outputs_      ? inputs + kOwnPanelVectors
                        : kPositions > 1 ? std::max(inputs, output_vectors_)
                                         : inputs + output_vectors_;
    return vectors * Base::stack(nullptr, this->batch_tiles_).vector_stride;
  }

  bool stale_ = true;
  std::optional<Digest> seen_;
};

}  // namespace csu::engine
