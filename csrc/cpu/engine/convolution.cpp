// Convolution and its weight gradient, a cache-sized batch of tiles at a time. The input gradient
// is a convolution with the adjoint weights.
#include <cstdlib>

#include "cpu/engine/direct.h"
#include "cpu/engine/winograd.h"

namespace csu::engine {
namespace {

inline int knob(const char* name, int fallback) { auto v = getenv(name); return v ? atoi(v) : fallback; }

template <class Scheme>
class Tiled : public Kernel {
 public:
  int band_rows() const override { return scheme_.band_rows(); }
  Range rows_read(const Source& source, Range rows) const override {
    if (&source == Operands(layer).end()) return rows;
    const int reach = (layer.kernel[0] - 1) * layer.dilation[0];
    return {rows.begin * layer.stride[0], (rows.end - 1) * layer.stride[0] + reach + 1};
  }

 protected:
  static constexpr int kPositions = Scheme::kPositions, kTaps = Scheme::kTaps;

  Tiled(const Layer& layer, int batch_tiles)
      : Kernel(layer),
        scheme_(layer),
        batch_tiles_(batch_tiles),
        output_vectors_(vectors_for(layer.channels)),
        panels_(split_into_panels(output_vectors_)) {
    for (int tap = 0; tap < scheme_.taps_as_channels(); ++tap) {
      for (const Source& source : Operands(layer)) {
        const size_t first = blocks_.size();
        for (int channel = 0; channel < source.channels; channel += kLanes) {
          const int lanes = std::min(kLanes, source.channels - channel);
          blocks_.push_back({static_cast<int>(blocks_.size()), depth_, lanes});
          depth_ += lanes;
        }
        for (int position = 0; position < kPositions; ++position) {
          if (scheme_.vanishes(source, position)) continue;
          live_[position].insert(live_[position].end(), blocks_.begin() + first, blocks_.end());
        }
      }
    }
  }

  // An odd number of cache lines between positions spreads them over the cache's sets.
  Stack stack_of(float* data, int64_t vectors) const {
    const int64_t lines = ceil_div(vectors * batch_tiles_ * kLanes, kLineFloats) | 1;
    return {data, lines * kLineFloats, batch_tiles_ * kLanes};
  }

  // Calls body(tiles) for each batch in this worker's share.
  template <class Body>
  void for_each_batch(const Worker& worker, Range bands, const Body& body) const {
    const int64_t per_band = scheme_.tile_rows_per_band() * scheme_.tile_columns();
    const Range tiles = worker.share({bands.begin * per_band, bands.end * per_band});
    for (int64_t at = tiles.begin; at < tiles.end;) {
      // A few stragglers would cost a whole pass over the weights, so the last two batches even out.
      const int64_t left = tiles.end - at;
      const bool straggles = left > batch_tiles_ && left < batch_tiles_ * 3 / 2;
      const int64_t size = straggles ? batch_tiles_ / 2 : std::min<int64_t>(left, batch_tiles_);
      body(Range{at, at + size});
      at += size;
    }
  }

  // Calls body(run, its first tile's number in the batch).
  template <class Body>
  void for_each_run(Range tiles, const Body& body) const {
    const int64_t columns = scheme_.tile_columns();
    const int64_t rows = bands_per_sample() * scheme_.tile_rows_per_band();
    for (int64_t at = tiles.begin; at < tiles.end;) {
      const int64_t row = at / columns, column = at % columns;
      const int count = static_cast<int>(std::min(columns - column, tiles.end - at));
      body(TileRun{row / rows, row % rows, column, count}, static_cast<int>(at - tiles.begin));
      at += count;
    }
  }

  // Where tap `tap` of row `row` of the weight matrix lies, for output channel 0.
  int64_t weight_offset(const View& weight, int row, int tap) const {
    const int inputs = depth_ / scheme_.taps_as_channels();
    tap += row / inputs;
    return weight.offset(0, row % inputs, tap / layer.kernel[1], tap % layer.kernel[1]);
  }

  const Scheme scheme_;
  const int batch_tiles_, output_vectors_;
  const std::vector<Panel> panels_;
  int depth_ = 0;
  std::vector<Block> blocks_, live_[kPositions];
};

// Tensors: weight, bias.
template <class Scheme>
class Convolution : public Tiled<Scheme> {
  using Base = Tiled<Scheme>;
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::depth_,
      Base::output_vectors_;

 public:
  explicit Convolution(const Layer& layer)
      : Base(layer, kPositions > 1 ? knob("TB", 24) : knob("TD", 48)),
        position_floats_((int64_t{depth_} * output_vectors_ * kLanes / kLineFloats + 1) * kLineFloats) {
    const auto next_is = [&](StepKind kind) {
      return fused_steps_ < layer.steps.size() && layer.steps[fused_steps_].kind == kind;
    };
    const auto per_channel = [](const Source& source) {
      const auto constant = [](const IndexMap& map) {
        return std::equal(map.begin() + 1, map.end(), map.begin());
      };
      return constant(source.samples) && constant(source.rows) && constant(source.columns);
    };
    if (next_is(StepKind::kMultiplyAdd)) {
      const auto& operands = layer.steps[0].operands;
      fused_steps_ = folds_norm_ = std::all_of(operands.begin(), operands.end(), per_channel);
    }
    if (next_is(StepKind::kLeaky)) slope_ = layer.steps[fused_steps_++].alpha;
  }

  int64_t scratch_floats() const override {
    return (kPositions + 1) * stack(nullptr).position_stride + 2 * output_vectors_ * kLanes;
  }
  int64_t kept_floats() const override { return kPositions * position_floats_; }

  // Comparing the weights themselves also sees writes that bump no version counter.
  void inspect(const Worker& worker) override {
    const View weight = worker.tensor(layer.tensors[0]);
    const float* values = weight.as<float>();
    int64_t span = 1;
    for (int dim = 0; dim < 4; ++dim) span += (weight.size[dim] - 1) * weight.stride[dim];
    stale_ = span != static_cast<int64_t>(seen_.size()) ||
             !std::equal(weight.stride, weight.stride + 4, seen_strides_) ||
             memcmp(values, seen_.data(), span * sizeof(float)) != 0;
    if (!stale_) return;
    seen_.assign(values, values + span);
    std::copy_n(weight.stride, 4, seen_strides_);
  }

  void prepare(const Worker& worker) override {
    if (!stale_) return;
    const View weight = oriented(worker.tensor(layer.tensors[0]));
    const Range rows = worker.share({0, depth_});
    for (const Panel& panel : this->panels_) {
      for (int row = rows.begin; row < rows.end; ++row) {
        int64_t offsets[kTaps];
        for (int tap = 0; tap < kTaps; ++tap) offsets[tap] = this->weight_offset(weight, row, tap);
        for (int v = 0; v < panel.vectors; ++v) {
          const int first = (panel.first + v) * kLanes;
          alignas(Vector) float gathered[kTaps][kLanes] = {};
          for (int lane = 0; lane < std::min(kLanes, layer.channels - first); ++lane) {
            const float* from = weight.as<float>() + weight.offset(first + lane);
            for (int tap = 0; tap < kTaps; ++tap) gathered[tap][lane] = from[offsets[tap]];
          }
          Vector taps[kTaps], positions[kPositions];
          for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(gathered[tap]);
          Scheme::transform_weights(taps, positions);
          for (int position = 0; position < kPositions; ++position) {
            store(weights(position, panel) + (row * panel.vectors + v) * kLanes,
                  positions[position]);
          }
        }
      }
    }
  }

  void run(const Worker& worker, Range bands) const override {
    // Each position's sums overwrite the previous position's inputs, which are still in L1.
    const Stack sums = stack(worker.scratch(worker.index)), inputs = stack(sums.at(1));
    const Epilogue epilogue = make_epilogue(worker, inputs.at(kPositions));
    this->for_each_batch(worker, bands, [&](Range tiles) {
      this->for_each_run(tiles, [&](const TileRun& run, int first) {
        scheme_.transform_inputs(worker, run, inputs.from_tile(first));
      });
      for (int position = 0; position < kPositions; ++position) {
        for (const Panel& panel : this->panels_) {
          multiply(inputs.at(position), this->live_[position], weights(position, panel), depth_,
                   panel.vectors, sums.at(position, panel.first), tiles.size(), sums.vector_stride);
        }
      }
      this->for_each_run(tiles, [&](const TileRun& run, int first) {
        scheme_.write_outputs(worker, run, sums.from_tile(first), epilogue);
      });
    });
  }

 private:
  Stack stack(float* data) const {
    return this->stack_of(data, std::max<int64_t>(this->blocks_.size(), output_vectors_));
  }
  float* weights(int position, const Panel& panel) const {
    return this->kept + position * position_floats_ + int64_t{depth_} * panel.first * kLanes;
  }

  // The adjoint swaps inputs with outputs and turns the kernel round.
  View oriented(View weight) const {
    if (layer.adjoint_from < 0) return weight;
    weight.data = weight.as<float>() +
                  weight.offset(0, layer.adjoint_from, weight.size[2] - 1, weight.size[3] - 1);
    std::swap(weight.stride[0], weight.stride[1]);
    weight.stride[2] *= -1;
    weight.stride[3] *= -1;
    return weight;
  }

  Epilogue make_epilogue(const Worker& worker, float* room) const {
    const int pitch = output_vectors_ * kLanes;
    float *scale = room, *shift = room + pitch;
    std::fill_n(scale, pitch, 1.f);
    std::fill_n(shift, pitch, 0.f);
    if (folds_norm_) {
      std::copy_n(worker.line(layer.steps[0].operands[0], 0, 0)[0], layer.channels, scale);
      std::copy_n(worker.line(layer.steps[0].operands[1], 0, 0)[0], layer.channels, shift);
    }
    const View bias = worker.tensor(layer.tensors[1]);
    for (int c = 0; bias.given() && c < layer.channels; ++c) {
      shift[c] += scale[c] * bias.as<float>()[bias.offset(c)];
    }
    return {scale, shift, slope_, fused_steps_};
  }

  const int64_t position_floats_;
  size_t fused_steps_ = 0;
  bool folds_norm_ = false, stale_ = true;
  float slope_ = 1.f;
  std::vector<float> seen_;
  int64_t seen_strides_[4] = {};
};

// Tensors: the gradients of the weight and of the bias. Each worker sums over its own tiles.
template <class Scheme>
class WeightGradient : public Tiled<Scheme> {
  using Base = Tiled<Scheme>;
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::blocks_,
      Base::output_vectors_;

 public:
  explicit WeightGradient(const Layer& layer)
      : Base(layer, kPositions > 1 ? knob("TW", 32) : 64),
        rows_(blocks_.size() * kLanes),
        position_floats_(rows_ * output_vectors_ * kLanes + kLineFloats),
        total_floats_(kPositions * position_floats_ + round_up(layer.channels, kLineFloats)) {}

  bool reduces() const override { return true; }
  int64_t scratch_floats() const override {
    return total_floats_ + kPositions * (this->stack_of(nullptr, blocks_.size()).position_stride +
                                         this->stack_of(nullptr, output_vectors_).position_stride);
  }

  void run(const Worker& worker, Range bands) const override {
    float* totals = worker.scratch(worker.index);
    std::fill_n(totals, total_floats_, 0.f);
    const Stack inputs = this->stack_of(totals + total_floats_, blocks_.size());
    const Stack gradients = this->stack_of(inputs.at(kPositions), output_vectors_);
    this->for_each_batch(worker, bands, [&](Range tiles) {
      this->for_each_run(tiles, [&](const TileRun& run, int first) {
        scheme_.transform_inputs(worker, run, inputs.from_tile(first));
        scheme_.transform_gradients(worker, run, gradients.from_tile(first));
      });
      for (int position = 0; position < kPositions; ++position) {
        for (const Panel& panel : this->panels_) {
          correlate(inputs.at(position), this->live_[position], gradients.at(position, panel.first),
                    panel.vectors, totals + offset(position, panel), tiles.size(),
                    inputs.vector_stride);
        }
      }
      for (int v = 0; v < output_vectors_; ++v) {
        Vector sum = {};
        for (int tile = 0; tile < tiles.size(); ++tile) {
          sum += load(gradients.at(Scheme::kSumPosition, v) + tile * kLanes);
        }
        float* bias = totals + kPositions * position_floats_ + v * kLanes;
        store(bias, load(bias) + sum);
      }
    });
    worker.wait_for_all();
    write_weight(worker);
    if (worker.index == 0) write_bias(worker);
  }

 private:
  int64_t offset(int position, const Panel& panel) const {
    return position * position_floats_ + rows_ * panel.first * kLanes;
  }
  static Vector sum_over_workers(const Worker& worker, int64_t at) {
    Vector sum = load(worker.scratch(0) + at);
    for (int other = 1; other < worker.count; ++other) sum += load(worker.scratch(other) + at);
    return sum;
  }

  void write_weight(const Worker& worker) const {
    const View weight = worker.tensor(layer.tensors[0]);
    const Range rows = worker.share({0, weight.given() ? rows_ : 0});
    for (const Panel& panel : this->panels_) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Block& block = blocks_[row / kLanes];
        if (row % kLanes >= block.channels) continue;
        int64_t offsets[kTaps];
        for (int tap = 0; tap < kTaps; ++tap) {
          offsets[tap] = this->weight_offset(weight, block.channel + row % kLanes, tap);
        }
        for (int v = 0; v < panel.vectors; ++v) {
          Vector positions[kPositions], taps[kTaps];
          for (int position = 0; position < kPositions; ++position) {
            const int64_t at = offset(position, panel) + (row * panel.vectors + v) * kLanes;
            positions[position] = sum_over_workers(worker, at);
          }
          Scheme::restore_weights(positions, taps);
          const int first = (panel.first + v) * kLanes;
          for (int lane = 0; lane < std::min(kLanes, layer.channels - first); ++lane) {
            float* to = weight.as<float>() + weight.offset(first + lane);
            for (int tap = 0; tap < kTaps; ++tap) to[offsets[tap]] = taps[tap][lane];
          }
        }
      }
    }
  }

  void write_bias(const Worker& worker) const {
    const View bias = worker.tensor(layer.tensors[1]);
    for (int c = 0; bias.given() && c < layer.channels; ++c) {
      const int64_t at = kPositions * position_floats_ + c / kLanes * kLanes;
      bias.as<float>()[bias.offset(c)] = sum_over_workers(worker, at)[c % kLanes];
    }
  }

  const int64_t rows_, position_floats_, total_floats_;
};

// By shape alone, never by timing, so that seeded runs repeat. With only a few tiles, reading
// four times the weights costs more than the products saved.
bool suits_winograd(const Layer& layer) {
  const auto plain = [](const Source& source) { return !source.transposed; };
  return layer.kernel == std::array{3, 3} && layer.stride == std::array{1, 1} &&
         int64_t{layer.samples} * layer.height * layer.width > 48 &&
         layer.height > layer.dilation[0] && layer.width > layer.dilation[1] &&
         std::all_of(layer.sources.begin(), layer.sources.end(), plain);
}

template <template <class> class Pass>
std::unique_ptr<Kernel> with_best_scheme(const Layer& layer) {
  if (suits_winograd(layer)) return std::make_unique<Pass<Winograd>>(layer);
  return std::make_unique<Pass<Direct>>(layer);
}

}  // namespace

std::unique_ptr<Kernel> convolution_kernel(const Layer& layer) {
  if (layer.kind == "convolution") return with_best_scheme<Convolution>(layer);
  if (layer.kind == "weight_gradient") return with_best_scheme<WeightGradient>(layer);
  return nullptr;
}

}  // namespace csu::engine
