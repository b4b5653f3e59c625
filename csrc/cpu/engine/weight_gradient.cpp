// The gradients of a convolution's weight and bias.
#include "cpu/engine/tiled.h"

namespace csu::engine {
namespace {

constexpr int64_t kMostTotals = 1 << 19;

#if defined(__AVX512F__)
// For `correlate`: each lane holds a channel of two tiles, in bfloat16.
struct BrainFloatProducts {
  static CSU_INLINE Vector pair(Vector first, Vector second) {
    constexpr uint32_t kHalf = 0x8000;
    return (Vector)((((Bits)first + kHalf) & 0xffff0000) | ((Bits)second + kHalf) >> 16);
  }
  static CSU_INLINE void add(Vector& sums, const float* input, Vector gradients) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(broadcast_bits(input)), "v"(gradients));
  }
};
#endif

// Tensors: the gradients of the weight and of the bias. Each worker sums over its own tiles.
template <class Scheme>
class WeightGradient : public Tiled<Scheme> {
  using Base = Tiled<Scheme>;
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::blocks_,
      Base::output_vectors_;
  using typename Base::Tiles;

 public:
  explicit WeightGradient(const Layer& layer)
      : Base(layer, kBatchTiles * (pairs_tiles(layer) ? 2 : 1)),
        piecemeal_(int64_t{kPositions} * this->depth_ * layer.channels > kMostTotals),
        position_floats_((piecemeal_ ? kPanelVectors : blocks_.size() * output_vectors_) * kLanes *
                             kLanes +
                         kLineFloats),
        total_floats_(round_up(kPositions * position_floats_, kLineFloats)),
        partial_floats_(
            round_up((this->depth_ * kTaps + 1) * output_vectors_ * kLanes, kLineFloats)),
        paired_(pairs_tiles(layer)) {}

  bool runs_whole() const override { return true; }
  // A wide layer's partial sums are added up at once, so that all such layers can share a buffer.
  int64_t staged_floats(int workers) const override {
    return piecemeal_ * workers * partial_floats_;
  }
  int64_t kept_floats(int workers) const override {
    return !piecemeal_ * workers * partial_floats_;
  }
  int64_t scratch_floats() const override {
    return total_floats_ +
           vectors() * (Base::stack(nullptr).vector_stride + Base::stack(nullptr, 2).vector_stride);
  }

  void run(const Worker& worker, Range bands) const override {
    float* scratch = worker.scratch(worker.index);
    std::fill_n(scratch, total_floats_, 0.f);
    std::fill_n(partial(worker, worker.index, 0, 0), partial_floats_, 0.f);
    const Tiles tiles = Base::stack(scratch + total_floats_);
    this->for_each_batch(worker, bands, [&](const Batch& batch) {
#if defined(__AVX512F__)
      if (paired_) {
        transform_in_pairs(worker, batch, tiles);
        return accumulate<BrainFloatProducts>(worker, tiles, (batch.tiles() + 1) / 2);
      }
#endif
      transform(worker, batch, tiles);
      accumulate<FloatProducts>(worker, tiles, batch.tiles());
    });

    if (piecemeal_) return;
    for (const Panel& panel : this->panels_) {
      for (const Block& block : blocks_) restore(worker, panel, block);
    }
  }

  void unstage(const Worker& worker) const override { write_gradients(worker); }
  void finish(const Worker& worker) const override {
    if (!piecemeal_) write_gradients(worker);
  }

 private:
  using typename Base::Batch;

  void write_gradients(const Worker& worker) const {
    const View weight = worker.tensor(layer.tensors[0]), bias = worker.tensor(layer.tensors[1]);
    const auto sum_over_workers = [&](int row, int vector, int tap) {
      Vector sum = {};
      for (int other = 0; other < worker.count; ++other) {
        sum += load(partial(worker, other, row, vector) + tap * kLanes);
      }
      return sum;
    };
    for (int v = 0; v < output_vectors_ && weight.given(); ++v) {
      if (!this->is_own(worker, v)) continue;
      const int lanes = std::min(kLanes, layer.channels - v * kLanes);
      this->for_each_weight_row(weight, [&](int row, float* to, const int64_t* offsets) {
        Vector taps[kTaps];
        for (int tap = 0; tap < kTaps; ++tap) taps[tap] = sum_over_workers(row, v, tap);
        to += weight.offset(v * kLanes);
        for (int lane = 0; lane < lanes; ++lane, to += weight.stride[0]) {
          for (int tap = 0; tap < kTaps; ++tap) to[offsets[tap]] = taps[tap][lane];
        }
      });
    }
    for (int c = 0; worker.index == 0 && bias.given() && c < layer.channels; ++c) {
      bias.as<float>()[bias.offset(c)] =
          sum_over_workers(0, output_vectors_, c / kLanes)[c % kLanes];
    }
  }

  static bool pairs_tiles([[maybe_unused]] const Layer& layer) {
#if defined(__AVX512F__)
    return repays_shortening(layer) && __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
  }

  // A stack holds the inputs, and then the gradients.
  int vectors() const { return blocks_.size() + output_vectors_; }

  // Also adds to the bias's gradient.
  void transform(const Worker& worker, const Batch& batch, Tiles inputs) const {
    const Tiles gradients = inputs.from(blocks_.size(), 0);
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.transform_inputs(worker, run, inputs.from(0, first));
      scheme_.transform_gradients(worker, run, gradients.from(0, first));
    });
    float* biases = partial(worker, worker.index, 0, output_vectors_);
    for (int v = 0; v < output_vectors_; ++v) {
      Vector sum = {};
      for (int tile = 0; tile < batch.tiles(); ++tile) {
        sum += load(gradients.at(v, tile, Scheme::kSumPosition));
      }
      store(biases + v * kLanes, load(biases + v * kLanes) + sum);
    }
  }

#if defined(__AVX512F__)
  void transform_in_pairs(const Worker& worker, const Batch& batch, Tiles pairs) const {
    const Tiles two = Base::stack(pairs.at(vectors(), 0), 2);
    for (int64_t at = batch.items.begin, pair = 0; at < batch.items.end; at += 2, ++pair) {
      const bool alone = at + 1 == batch.items.end;
      transform(worker, {batch.share, { at, at + 2 - alone }}, two);
      for (int v = 0; v < vectors(); ++v) {
        if (alone) std::fill_n(two.at(v, 1), kPositions * kLanes, 0.f);
        for (int position = 0; position < kPositions; ++position) {
          store(
              pairs.at(v, pair, position),
              BrainFloatProducts::pair(load(two.at(v, 0, position)), load(two.at(v, 1, position))));
        }
      }
    }
  }
#endif

  template <class Products>
  void accumulate(const Worker& worker, Tiles stack, int count) const {
    const auto add = [&](int position, const Panel& panel, const Block& block) {
      correlate<Products, Tiles::kTileStride>(
          stack.at(block.vector, 0, position), block.channels,
          stack.at(blocks_.size() + panel.first, 0, position), panel.vectors,
          totals(worker, panel, block) + position * position_floats_, count, stack.vector_stride);
    };
    for (const Panel& panel : this->panels_) {
      if (piecemeal_) {
        for (const Block& block : blocks_) {
          for (int at = 0; at < kPositions; ++at) {
            if (is_live(block, at)) add(at, panel, block);
          }
          restore(worker, panel, block);
        }
      } else {
        for (int at = 0; at < kPositions; ++at) {
          for (const Block& block : this->live_[at]) add(at, panel, block);
        }
      }
    }
  }

  bool is_live(const Block& block, int position) const {
    const auto before = [](const Block& a, const Block& b) { return a.vector < b.vector; };
    return std::binary_search(this->live_[position].begin(), this->live_[position].end(), block,
                              before);
  }
  // At position 0, as [input][output].
  float* totals(const Worker& worker, const Panel& panel, const Block& block) const {
    const int64_t vectors = blocks_.size() * panel.first + block.vector * panel.vectors;
    return worker.scratch(worker.index) + (piecemeal_ ? 0 : vectors * kLanes * kLanes);
  }
  // A worker's own sums: [vector][row][tap][lane], and then the bias.
  float* partial(const Worker& worker, int of, int64_t row, int64_t vector) const {
    return (piecemeal_ ? worker.staged : this->kept) + of * partial_floats_ +
           (vector * this->depth_ + row) * kTaps * kLanes;
  }

  // Moves totals into the worker's own sums.
  void restore(const Worker& worker, const Panel& panel, const Block& block) const {
    float* const first = totals(worker, panel, block);
    for (int lane = 0; lane < block.channels; ++lane) {
      for (int v = 0; v < panel.vectors; ++v) {
        const float* from = first + (lane * panel.vectors + v) * kLanes;
        Vector positions[kPositions], taps[kTaps];
        for (int at = 0; at < kPositions; ++at) positions[at] = load(from + at * position_floats_);
        Scheme::restore_weights(positions, taps);
        float* to = partial(worker, worker.index, block.channel + lane, panel.first + v);
        for (int tap = 0; tap < kTaps; ++tap, to += kLanes) store(to, load(to) + taps[tap]);
      }
    }
    if (piecemeal_) std::fill_n(first, total_floats_, 0.f);
  }

  // Totals far beyond L2 are made a block and a panel at a time, for each batch.
  const bool piecemeal_;
  const int64_t position_floats_, total_floats_, partial_floats_;
  const bool paired_;
};

}  // namespace

std::unique_ptr<Kernel> weight_gradient_kernel(const Layer& layer) {
  return layer.kind == "weight_gradient" ? with_best_scheme<WeightGradient>(layer) : nullptr;
}

}  // namespace csu::engine
