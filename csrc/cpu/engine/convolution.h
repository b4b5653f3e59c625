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
    if (!makes_own_weights()) return std::max(running, kBundle * filter_floats());
    const int vectors = by_outputs_ ? own_panel_vectors() : output_vectors_;
    return running + vectors * filter_floats() + own_weight_floats(vectors);
  }
  bool runs_whole() const override { return by_outputs_ || is_staged(); }
  int64_t staged_floats(int) const override { return is_staged() * weight_floats(); }
  int64_t kept_floats(int) const override { return keeps_weights() * weight_floats(); }

  // A digest of the weights themselves also sees writes that bump no version counter. Those that
  // are learning count as changed.
  void inspect(const Worker& worker) override {
    if (!keeps_weights() || layer.learning) return;
    const Digest now(worker.tensor(layer.tensors[0]));
    // A needless write would take these lines from the other cores.
    if (const bool stale = !(seen_ == now); stale || stale_) stale_ = stale, seen_ = now;
  }

  void prepare(const Worker& worker) const override {
    if (stale_ && keeps_weights()) stage(worker);
  }

  void stage(const Worker& worker) const override {
    float* taps = worker.scratch(worker.index);
    const Filters filters = this->filters(worker);
    // Whole panels if there are enough, since the vectors of one lie side by side.
    const int panels = this->panels_.size();
    const bool by_panels = !is_staged() || panels >= worker.count;
    for (int number = 0; number < panels; ++number) {
      const Panel& panel = this->panels_[number];
      for (int v = 0; v < panel.vectors; v += kBundle) {
        if (!this->is_own(worker, by_panels ? number : (panel.first + v) / kBundle)) continue;
        const Panel bundle{panel.first + v, std::min(kBundle, panel.vectors - v)};
        pack_weights(read_taps(filters, bundle, taps), kAllRows,
                     weights_of(worker, panel).from(0, v));
      }
    }
  }

  void run(const Worker& worker, Range bands) const override {
    const Tiles stack = Tiles::of(worker.scratch(worker.index), this->batch_tiles_);
    float *biases = stack.data + stack_floats(), *room = biases + padded(layer.channels);
    read_biases(worker, layer, biases);
    if (by_outputs_) return run_own_outputs(worker, stack, biases, room);
    // Each position's sums overwrite the previous position's inputs, which are still in L1.
    const Tiles inputs = kPositions > 1 ? stack.from(0, 0, 1) : stack.from(output_bundles_, 0);
    std::vector<Weights> weights;
    std::optional<TapVectors> taps;
    if (makes_own_weights()) {
      taps = read_taps(this->filters(worker), {0, output_vectors_}, room + product_floats());
    } else {
      for (const Panel& panel : this->panels_) weights.push_back(weights_of(worker, panel));
    }
    this->for_each_batch(worker, bands, [&](const Batch& batch) {
      pack_inputs(worker, batch, inputs, room);
      if (taps) {
        make_weights_and_sums(worker, *taps, this->panels_, inputs, stack, batch.tiles(), room);
      } else {
        make_sums(worker, weights, kAllRows, inputs, stack, batch.tiles(), room);
      }
      write_outputs(worker, batch, {0, output_vectors_}, stack, biases);
    });
  }

 protected:
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::depth_,
      Base::output_vectors_, Base::output_bundles_, Base::by_outputs_, Base::filter_floats,
      Base::pairings;
  using typename Base::Batch;
  using typename Base::Tiles;
  static constexpr int kSide = Scheme::kSide;
  static constexpr Range kAllRows{0, kSide};  // of a tile's positions

  // The `Filters` of some consecutive vectors of outputs.
  struct TapVectors {
    float* data;
    int64_t vector_floats;
    int vectors;

    TapVectors from(int vector, int count) const {
      return {data + vector * vector_floats, vector_floats, count};
    }
    CSU_INLINE const Vector* of(int vector, int64_t input = 0) const {
      return reinterpret_cast<const Vector*>(data + vector * vector_floats) + input * kTaps;
    }
  };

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

  explicit Convolution(const Layer& layer) : Base(layer, kBatchTiles, kPixelsPerOutput) {}

  virtual int64_t product_floats() const { return 0; }  // of `room`, below
  // The fewest rows of positions whose weights can be made on their own.
  virtual int rows_at_once() const = 0;
  virtual void pack_weights(TapVectors taps, Range rows, Weights to) const = 0;
  virtual void pack_inputs(const Worker& worker, const Batch& batch, Tiles inputs,
                           float* room) const = 0;
  virtual void make_sums(const Worker& worker, const std::vector<Weights>& panels, Range rows,
                         Tiles inputs, Tiles sums, int tiles, const float* room) const = 0;

  // Calls body(position, a panel's weights there, its sums).
  template <class Body>
  static CSU_INLINE void for_each_product(const std::vector<Weights>& panels, Range rows,
                                          Tiles sums, const Body& body) {
    for (int at = rows.begin * kSide; at < rows.end * kSide; ++at) {
      int vector = 0;
      for (const Weights& panel : panels) {
        body(at, panel.from(at, 0), sums.at(vector, 0, at));
        vector += panel.vectors;
      }
    }
  }

  int weight_rows_ = depth_;  // at each position

 private:
  void run_own_outputs(const Worker& worker, Tiles sums, const float* biases, float* room) const {
    const std::vector<Panel> panels = this->own_panels(worker, own_panel_vectors());
    if (panels.empty()) return;
    const Share share = this->all_tiles();
    const Batch batch{share, share.items};
    const Tiles inputs = sums.from(kOwnPanelBundles, 0);
    pack_inputs(worker, batch, inputs, room);
    const Filters filters = this->filters(worker);
    for (const Panel& panel : panels) {
      const TapVectors taps = read_taps(filters, panel, room + product_floats());
      make_weights_and_sums(worker, taps, {{0, panel.vectors}}, inputs, sums, batch.tiles(), room);
      write_outputs(worker, batch, {panel.first, panel.first + panel.vectors}, sums, biases);
    }
  }

  // A few rows of positions at a time, whose weights lie after the taps and never leave the core.
  void make_weights_and_sums(const Worker& worker, TapVectors taps,
                             const std::vector<Panel>& panels, Tiles inputs, Tiles sums, int tiles,
                             const float* room) const {
    float* const all = taps.from(taps.vectors, 0).data;
    std::vector<Weights> weights(panels.size());
    for (int row = 0; row < kSide; row += rows_at_once()) {
      const Range rows{row, row + rows_at_once()};
      for (size_t i = 0; i < panels.size(); ++i) {
        weights[i] = weights_at(all, taps.vectors, panels[i]).from(-row * kSide, 0);
        pack_weights(taps.from(panels[i].first, panels[i].vectors), rows, weights[i]);
      }
      make_sums(worker, weights, rows, inputs, sums, tiles, room);
    }
  }

  TapVectors read_taps(const Filters& filters, Panel outputs, float* to) const {
    for (int v = 0; v < outputs.vectors; ++v) {
      filters.read(outputs.first + v, reinterpret_cast<Vector*>(to + v * filter_floats()));
    }
    return {to, filter_floats(), outputs.vectors};
  }

  int own_panel_vectors() const {
    constexpr int64_t kInCache = 160 << 10;  // floats
    return own_weight_floats(kOwnPanelVectors) <= kInCache ? kOwnPanelVectors : kBundle;
  }
  int64_t own_weight_floats(int vectors) const {
    return rows_at_once() * kSide * position_floats(vectors);
  }

  void write_outputs(const Worker& worker, const Batch& batch, Range vectors, Tiles sums,
                     const float* biases) const {
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.write_outputs(worker, vectors, run, sums.from(0, first), biases);
    });
  }

  // Transformed weights are up to eleven times their size. Those that serve few tiles are made as
  // they are needed. Large ones that change at every step take turns in one buffer. Others are
  // kept.
  bool makes_own_weights() const {
    const bool few_tiles = this->all_tiles().items.size() <= kTilesForOwnWeights * layer.workers;
    return by_outputs_ ||
           (layer.learning && few_tiles && rows_at_once() == 1 && pairings() <= 256 * 256);
  }
  bool is_staged() const {
    const bool large = pairings() >= 128 * 128 || weight_floats() > 1 << 19;
    return !makes_own_weights() && layer.learning && large;
  }
  bool keeps_weights() const { return !makes_own_weights() && !is_staged(); }

  int64_t position_floats(int vectors) const {
    return (int64_t{weight_rows_} * vectors * kLanes / kLineFloats + 1) * kLineFloats;
  }
  int64_t weight_floats() const { return kPositions * position_floats(output_vectors_); }
  Weights weights_of(const Worker& worker, const Panel& panel) const {
    return weights_at(is_staged() ? worker.staged : this->kept, output_vectors_, panel);
  }
  Weights weights_at(float* all, int vectors, const Panel& panel) const {
    return {all + int64_t{weight_rows_} * panel.first * kLanes, position_floats(vectors),
            panel.vectors};
  }

  int64_t stack_floats() const {
    const int inputs = this->blocks_.size();
    const int bundles = by_outputs_      ? inputs + kOwnPanelBundles
                        : kPositions > 1 ? std::max(inputs, output_bundles_)
                                         : inputs + output_bundles_;
    return bundles * Tiles::of(nullptr, this->batch_tiles_).bundle_stride;
  }

  bool stale_ = true;
  std::optional<Digest> seen_;
};

}  // namespace csu::engine
