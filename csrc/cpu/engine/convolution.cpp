// Convolution and its weight gradient, a cache-sized batch of tiles at a time. The input gradient
// is a convolution with the adjoint weights.
#include "cpu/engine/direct.h"
#include "cpu/engine/winograd.h"

namespace csu::engine {
namespace {

// A multiple of every block of registers, and enough to repay a pass over the weights.
constexpr int kBatchTiles = 48;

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
  using Tiles = typename Scheme::Tiles;

  explicit Tiled(const Layer& layer)
      : Kernel(layer),
        scheme_(layer),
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

  // An odd number of cache lines between vectors spreads them over the cache's sets.
  Tiles stack(float* data) const {
    return {data, (ceil_div(kBatchTiles * Tiles::kTileStride, kLineFloats) | 1) * kLineFloats};
  }

  // Some of a worker's tiles.
  struct Batch {
    const Share& share;
    Range items;

    int tiles() const { return static_cast<int>(items.size()); }
    // Calls body(run, the number of its first tile within the batch).
    template <class Body>
    void for_each_run(const Body& body) const {
      const auto visit = [&](int64_t n, int64_t row, int64_t column, int count, int64_t item) {
        body(TileRun{n, row, column, count}, static_cast<int>(item - items.begin));
      };
      share.for_each_stretch(items, items.size(), visit);
    }
  };

  // Calls body(batch) for each batch of this worker's tiles.
  template <class Body>
  void for_each_batch(const Worker& worker, Range bands, const Body& body) const {
    const int rows = scheme_.tile_rows_per_band();
    const Share share = worker.share({bands.begin * rows, bands.end * rows},
                                     bands_per_sample() * rows, scheme_.tile_columns());
    for (int64_t at = share.items.begin; at < share.items.end;) {
      // A few stragglers would cost a whole pass over the weights, so the last two batches even
      // out.
      const int64_t left = share.items.end - at;
      const bool straggles = left > kBatchTiles && left < kBatchTiles * 3 / 2;
      const int64_t size = straggles ? kBatchTiles / 2 : std::min<int64_t>(left, kBatchTiles);
      body(Batch{share, {at, at + size}});
      at += size;
    }
  }

  // Where tap `tap` of row `row` of the weight matrix lies, for output channel 0.
  int64_t weight_offset(const View& weight, int row, int tap) const {
    const int inputs = depth_ / scheme_.taps_as_channels();
    tap += row / inputs;
    return weight.offset(0, row % inputs, tap / layer.kernel[1], tap % layer.kernel[1]);
  }

  const Scheme scheme_;
  const int output_vectors_;
  const std::vector<Panel> panels_;
  int depth_ = 0;
  std::vector<Block> blocks_, live_[kPositions];
};

// Tensors: weight, bias.
template <class Scheme>
class Convolution final : public Tiled<Scheme> {
  using Base = Tiled<Scheme>;
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::depth_,
      Base::output_vectors_;
  using typename Base::Tiles;

 public:
  explicit Convolution(const Layer& layer)
      : Base(layer),
        position_floats_((int64_t{depth_} * output_vectors_ * kLanes / kLineFloats + 1) *
                         kLineFloats) {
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
    return stack_vectors() * this->stack(nullptr).vector_stride + 2 * output_vectors_ * kLanes;
  }
  // Transformed weights are up to seven times their size. Large ones that change at every step
  // are not worth keeping, and take turns in one buffer.
  bool runs_whole() const override {
    return layer.learning && int64_t{depth_} * layer.channels >= 128 * 128;
  }
  int64_t staged_floats() const override { return runs_whole() * kPositions * position_floats_; }
  int64_t kept_floats(int) const override { return !runs_whole() * kPositions * position_floats_; }

  // Comparing the weights themselves also sees writes that bump no version counter.
  void inspect(const Worker& worker) override {
    if (runs_whole()) return;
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

  void prepare(const Worker& worker) const override {
    if (stale_ && !runs_whole()) stage(worker);
  }

  void stage(const Worker& worker) const override {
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
            store(weights(worker, position, panel) + (row * panel.vectors + v) * kLanes,
                  positions[position]);
          }
        }
      }
    }
  }

  void run(const Worker& worker, Range bands) const override {
    // Each position's sums overwrite the previous position's inputs, which are still in L1.
    const Tiles sums = this->stack(worker.scratch(worker.index));
    const Tiles inputs = kPositions > 1 ? sums.from(0, 0, 1) : sums.from(output_vectors_, 0);
    const Epilogue epilogue = make_epilogue(worker, sums.at(stack_vectors(), 0));
    this->for_each_batch(worker, bands, [&](const auto& batch) {
      batch.for_each_run([&](const TileRun& run, int first) {
        scheme_.transform_inputs(worker, run, inputs.from(0, first));
      });
      for (int position = 0; position < kPositions; ++position) {
        for (const Panel& panel : this->panels_) {
          multiply<Tiles::kTileStride>(inputs.at(0, 0, position), this->live_[position],
                                       weights(worker, position, panel), depth_, panel.vectors,
                                       sums.at(panel.first, 0, position), batch.tiles(),
                                       sums.vector_stride);
        }
      }
      batch.for_each_run([&](const TileRun& run, int first) {
        scheme_.write_outputs(worker, run, sums.from(0, first), epilogue);
      });
    });
  }

 private:
  int stack_vectors() const {
    const int inputs = this->blocks_.size();
    return kPositions > 1 ? std::max(inputs, output_vectors_) : inputs + output_vectors_;
  }
  float* weights(const Worker& worker, int position, const Panel& panel) const {
    return (runs_whole() ? worker.staged : this->kept) + position * position_floats_ +
           int64_t{depth_} * panel.first * kLanes;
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
  using typename Base::Tiles;

 public:
  explicit WeightGradient(const Layer& layer)
      : Base(layer),
        rows_(blocks_.size() * kLanes),
        position_floats_(rows_ * output_vectors_ * kLanes + kLineFloats),
        total_floats_(round_up(kPositions * position_floats_, kLineFloats)),
        partial_floats_(
            round_up((this->depth_ * kTaps + 1) * output_vectors_ * kLanes, kLineFloats)) {}

  bool runs_whole() const override { return true; }
  int64_t kept_floats(int workers) const override { return workers * partial_floats_; }
  int64_t scratch_floats() const override {
    return total_floats_ + (blocks_.size() + output_vectors_) * this->stack(nullptr).vector_stride;
  }

  void run(const Worker& worker, Range bands) const override {
    float* totals = worker.scratch(worker.index);
    std::fill_n(totals, total_floats_, 0.f);
    float* biases = partial(worker.index, this->depth_, 0);
    std::fill_n(biases, output_vectors_ * kLanes, 0.f);
    const Tiles inputs = this->stack(totals + total_floats_);
    const Tiles gradients = inputs.from(blocks_.size(), 0);
    this->for_each_batch(worker, bands, [&](const auto& batch) {
      batch.for_each_run([&](const TileRun& run, int first) {
        scheme_.transform_inputs(worker, run, inputs.from(0, first));
        scheme_.transform_gradients(worker, run, gradients.from(0, first));
      });
      for (int position = 0; position < kPositions; ++position) {
        for (const Panel& panel : this->panels_) {
          correlate<Tiles::kTileStride>(inputs.at(0, 0, position), this->live_[position],
                                        gradients.at(panel.first, 0, position), panel.vectors,
                                        totals + offset(position, panel), batch.tiles(),
                                        inputs.vector_stride);
        }
      }
      for (int v = 0; v < output_vectors_; ++v) {
        Vector sum = {};
        for (int tile = 0; tile < batch.tiles(); ++tile) {
          sum += load(gradients.at(v, tile, Scheme::kSumPosition));
        }
        store(biases + v * kLanes, load(biases + v * kLanes) + sum);
      }
    });
    restore(totals, worker.index);
  }

  void finish(const Worker& worker) const override {
    const View weight = worker.tensor(layer.tensors[0]), bias = worker.tensor(layer.tensors[1]);
    const auto sum_over_workers = [&](int row, int vector, int tap) {
      Vector sum = {};
      for (int other = 0; other < worker.count; ++other) {
        sum += load(partial(other, row, vector) + tap * kLanes);
      }
      return sum;
    };
    const Range rows = worker.share({0, weight.given() ? this->depth_ : 0});
    for (int row = rows.begin; row < rows.end; ++row) {
      int64_t offsets[kTaps];
      for (int tap = 0; tap < kTaps; ++tap) offsets[tap] = this->weight_offset(weight, row, tap);
      for (int v = 0; v < output_vectors_; ++v) {
        Vector taps[kTaps];
        for (int tap = 0; tap < kTaps; ++tap) taps[tap] = sum_over_workers(row, v, tap);
        for (int lane = 0; lane < std::min(kLanes, layer.channels - v * kLanes); ++lane) {
          float* to = weight.as<float>() + weight.offset(v * kLanes + lane);
          for (int tap = 0; tap < kTaps; ++tap) to[offsets[tap]] = taps[tap][lane];
        }
      }
    }
    for (int c = 0; worker.index == 0 && bias.given() && c < layer.channels; ++c) {
      bias.as<float>()[bias.offset(c)] = sum_over_workers(this->depth_, 0, c / kLanes)[c % kLanes];
    }
  }

 private:
  int64_t offset(int position, const Panel& panel) const {
    return position * position_floats_ + rows_ * panel.first * kLanes;
  }
  // A worker's own sums: [row][vector][tap][lane], and then the bias.
  float* partial(int worker, int64_t row, int vector) const {
    return this->kept + worker * partial_floats_ +
           (row * output_vectors_ + vector) * kTaps * kLanes;
  }

  void restore(const float* totals, int worker) const {
    for (const Panel& panel : this->panels_) {
      for (const Block& block : blocks_) {
        for (int lane = 0; lane < block.channels; ++lane) {
          for (int v = 0; v < panel.vectors; ++v) {
            const float* from =
                totals + ((block.vector * kLanes + lane) * panel.vectors + v) * kLanes;
            Vector positions[kPositions], taps[kTaps];
            for (int at = 0; at < kPositions; ++at) positions[at] = load(from + offset(at, panel));
            Scheme::restore_weights(positions, taps);
            float* to = partial(worker, block.channel + lane, panel.first + v);
            for (int tap = 0; tap < kTaps; ++tap) store(to + tap * kLanes, taps[tap]);
          }
        }
      }
    }
  }

  const int64_t rows_, position_floats_, total_floats_, partial_floats_;
};

// By shape alone, never by timing, so that seeded runs repeat. Larger tiles take fewer products
// but more weights, and fetching a weight costs about as much as using it on 20 tiles.
template <template <class> class Pass>
std::unique_ptr<Kernel> with_best_scheme(const Layer& layer) {
  const auto plain = [](const Source& source) { return !source.transposed; };
  if (layer.kernel == std::array{3, 3} && layer.stride == std::array{1, 1} &&
      std::all_of(layer.sources.begin(), layer.sources.end(), plain)) {
    const auto cost = [&](int side, double overhead) {
      const auto [down, across] = layer.dilation;
      const int64_t tiles = ceil_div(layer.height, side * down) * down *
                            ceil_div(layer.width, side * across) * across * layer.samples;
      return (side + 2) * (side + 2) * (tiles * overhead + 20);
    };
    const double direct = cost(1, 0.8), four = cost(4, 1), six = cost(6, 1.05);
    if (six < std::min(four, direct)) return std::make_unique<Pass<Winograd<6>>>(layer);
    if (four < direct) return std::make_unique<Pass<Winograd<4>>>(layer);
  }
  return std::make_unique<Pass<Direct>>(layer);
}

}  // namespace

std::unique_ptr<Kernel> convolution_kernel(const Layer& layer) {
  if (layer.kind == "convolution") return with_best_scheme<Convolution>(layer);
  if (layer.kind == "weight_gradient") return with_best_scheme<WeightGradient>(layer);
  return nullptr;
}

}  // namespace csu::engine
