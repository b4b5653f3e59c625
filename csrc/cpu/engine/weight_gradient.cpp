// The gradients of a convolution's weight and bias.
#include "cpu/engine/brain_float_products.h"
#include "cpu/engine/tiled.h"

namespace csu::engine {
namespace {

constexpr int64_t kMostTotals = 1 << 19;

// Passes gradients on to a stack, and adds up the tiles' plain sums.
template <class Stack, int kSumPosition>
struct Summing {
  Stack stack;
  float* sums;

  template <int kCount>
  CSU_INLINE void put(int vector, int tile, int position, const Vector (&values)[kCount]) const {
    if (position == kSumPosition / kCount * kCount) {
      store(sums + vector * kLanes, load(sums + vector * kLanes) + values[kSumPosition % kCount]);
    }
    stack.put(vector, tile, position, values);
  }
};

// Tensors: the gradients of the weight and of the bias. Products are summed in `totals`, at each of
// a tile's positions. Those are restored to taps in the worker's `partial` sums.
template <class Scheme>
class WeightGradient : public Tiled<Scheme> {
  using Base = Tiled<Scheme>;
  using Base::kPositions, Base::kTaps, Base::layer, Base::scheme_, Base::blocks_,
      Base::output_vectors_, Base::output_bundles_, Base::by_outputs_, Base::filter_floats;
  using typename Base::Batch;
  // A product goes through all the tiles, on more pages than a small TLB holds if rows adjoin.
  using Tiles =
      std::conditional_t<kSmallCaches, Stack<kPositions, Scheme::kSide>, typename Base::Tiles>;

 public:
  explicit WeightGradient(const Layer& layer)
      : Base(layer, batch_tiles(layer), /*pixels_each=*/8),
        paired_(pairs_tiles(layer)),
        wide_(by_outputs_ || kPositions * this->pairings() > kMostTotals),
        piecemeal_(wide_ || kSmallCaches),
        position_floats_((piecemeal_ ? kPanelVectors : blocks_.size() * output_vectors_) * kLanes *
                             kBundleFloats +
                         kLineFloats) {}

  bool runs_whole() const override { return wide_; }
  // A wide layer's partial sums are added up at once, so that all such layers can share a buffer.
  int64_t staged_floats(int workers) const override {
    return (wide_ && !by_outputs_) * workers * partial_floats(output_vectors_);
  }
  int64_t kept_floats(int workers) const override {
    return !wide_ * workers * partial_floats(output_vectors_);
  }
  int64_t scratch_floats() const override {
    return total_floats() + (blocks_.size() + output_bundles_) * stack(nullptr).bundle_stride +
           partial_floats(kOwnPanelVectors);
  }

  void prepare(const Worker& worker) const override {
    if (!wide_) stage(worker);
  }
  void stage(const Worker& worker) const override {
    std::fill_n(partial(worker, worker.index), partial_floats(output_vectors_), 0.f);
  }

  void run(const Worker& worker, Range bands) const override {
    if (by_outputs_) return run_own_outputs(worker);
    float *totals = worker.scratch(worker.index), *sums = partial(worker, worker.index);
    const Tiles tiles = stack(totals + total_floats());
    bool begun = false;
    this->for_each_batch(worker, bands, [&](const Batch& batch) {
      transform(worker, batch, {0, output_vectors_}, tiles,
                sums + output_vectors_ * filter_floats());
      for (const Panel& panel : this->panels_) {
        const Factors factors{tiles, tiles.from(blocks_.size() + panel.first / kBundle, 0),
                              batch.tiles(), worker.lookahead};
        if (piecemeal_) {
          add_piecemeal(factors, panel, totals, sums + panel.first * filter_floats(), true);
          continue;
        }
        for (int at = 0; at < kPositions; ++at) {
          for (const Block& block : this->live_[at]) {
            add(factors, at, panel, block, totals + place_of(panel, block), begun);
          }
        }
      }
      begun = true;
    });
    if (piecemeal_ || !begun) return;
    for (const Panel& panel : this->panels_) {
      for (const Block& block : blocks_) {
        restore(panel, block, totals + place_of(panel, block), sums + panel.first * filter_floats(),
                true);
      }
    }
  }

  void unstage(const Worker& worker) const override { add_up_workers(worker); }
  void finish(const Worker& worker) const override {
    if (!wide_) add_up_workers(worker);
  }

 private:
  struct Factors {
    Tiles inputs, gradients;
    int tiles;
    Lookahead& lookahead;
  };

  static bool pairs_tiles(const Layer& layer) {
    return repays_shortening(layer) && processor_has_brain_floats();
  }

  // Each batch costs a pass over the totals, but a short one stays in L2 with them if they are few.
  static int batch_tiles(const Layer& layer) {
    const bool few = kPositions > 1 && input_channels(layer) * layer.channels <= 32 * 32;
    return kBatchTiles * (1 + pairs_tiles(layer)) / (1 + (few && !kSmallCaches));
  }

  // No other worker adds to these outputs, so they go straight to the tensors.
  void run_own_outputs(const Worker& worker) const {
    const Range own = this->own_vectors(worker);
    if (own.size() == 0) return;
    float *totals = worker.scratch(worker.index), *sums = totals + total_floats();
    float* biases = sums + kOwnPanelVectors * filter_floats();
    const Tiles tiles = stack(sums + partial_floats(kOwnPanelVectors));
    const Share share = this->all_tiles();
    const Batch batch{share, share.items};
    std::fill_n(biases, output_vectors_ * kLanes, 0.f);
    transform(worker, batch, own, tiles, biases);
    write_biases(worker, layer, own, biases);
    if (!worker.tensor(layer.tensors[0]).given()) return;
    for (const Panel& panel : this->own_panels(worker)) {
      const Tiles gradients = tiles.from(blocks_.size() + (panel.first - own.begin) / kBundle, 0);
      add_piecemeal({tiles, gradients, batch.tiles(), worker.lookahead}, panel, totals, sums,
                    false);
      for (int v = 0; v < panel.vectors; ++v) {
        write_weights(worker, panel.first + v, sums + v * filter_floats());
      }
    }
  }

  void add_up_workers(const Worker& worker) const {
    float* const sums = worker.scratch(worker.index);
    const auto add_up = [&](int64_t first, int64_t count) {
      std::copy_n(partial(worker, 0) + first, count, sums);
      for (int other = 1; other < worker.count; ++other) {
        const float* __restrict more = partial(worker, other) + first;
        for (int64_t i = 0; i < count; ++i) sums[i] += more[i];
      }
      return sums;
    };
    for (int v = 0; v < output_vectors_ && worker.tensor(layer.tensors[0]).given(); ++v) {
      if (this->is_own(worker, v))
        write_weights(worker, v, add_up(v * filter_floats(), filter_floats()));
    }
    if (!this->is_own(worker, 0)) return;
    write_biases(worker, layer, {0, output_vectors_},
                 add_up(output_vectors_ * filter_floats(), output_vectors_ * kLanes));
  }
  void write_weights(const Worker& worker, int vector, const float* sums) const {
    this->filters(worker).write(vector, reinterpret_cast<const Vector*>(sums));
  }

  // Fills a stack with the inputs and then some of the gradients, which it also adds to `biases`.
  void transform(const Worker& worker, const Batch& batch, Range vectors, const Tiles stack,
                 float* biases) const {
    const auto fill = [&](auto to) {
      batch.for_each_run([&](const TileRun& run, int first) {
        scheme_.transform_inputs(worker, run, to.from(0, first));
        const Summing<decltype(to), Scheme::kSumPosition> gradients{
            to.from(blocks_.size(), first), biases + vectors.begin * kLanes};
        scheme_.transform_gradients(worker, vectors, run, gradients);
      });
    };
#if defined(__AVX512F__)
    if (paired_) return fill(Pairs<Tiles>{stack});
#endif
    fill(stack);
  }

  void add(const Factors& factors, int position, const Panel& panel, const Block& block,
           float* totals, bool adds) const {
    const auto with = [&](auto products, int count) {
      correlate<decltype(products)>(factors.inputs.from(block.bundle, 0, position).data,
                                    block.channels, factors.gradients.from(0, 0, position),
                                    panel.vectors, totals + position * position_floats_, adds,
                                    count, factors.lookahead);
    };
#if defined(__AVX512F__)
    if (paired_) return with(BrainFloatProducts{}, (factors.tiles + 1) / 2);
#endif
    with(FloatProducts{}, factors.tiles);
  }

  void add_piecemeal(const Factors& factors, const Panel& panel, float* totals, float* sums,
                     bool adds) const {
    for (const Block& block : blocks_) {
      for (int at = 0; at < kPositions; ++at) {
        if (is_live(block, at)) add(factors, at, panel, block, totals, false);
      }
      restore(panel, block, totals, sums, adds);
    }
  }

  // Takes the totals of one block to a panel's sums, which are laid out as its `Filters`.
  void restore(const Panel& panel, const Block& block, float* totals, float* sums,
               bool adds) const {
    const int64_t stride = position_floats_, vector_floats = filter_floats();
    for (int at = 0; at < kPositions; ++at) {
      if (!is_live(block, at))
        std::fill_n(totals + at * stride, kBundleFloats * panel.vectors * kLanes, 0.f);
    }
    for (int lane = 0; lane < block.channels; ++lane) {
      for (int v = 0; v < panel.vectors; ++v, totals += kLanes) {
        Vector taps[kTaps];
        Scheme::restore_weights({totals, stride}, taps);
        float* to = sums + v * vector_floats + (block.channel + lane) * kTaps * kLanes;
        CSU_UNROLL
        for (int tap = 0; tap < kTaps; ++tap, to += kLanes) {
          store(to, adds ? load(to) + taps[tap] : taps[tap]);
        }
      }
    }
  }

  bool is_live(const Block& block, int position) const {
    const std::vector<Block>& live = this->live_[position];
    const auto before = [](const Block& a, const Block& b) { return a.bundle < b.bundle; };
    return live.size() == blocks_.size() ||
           std::binary_search(live.begin(), live.end(), block, before);
  }

  Tiles stack(float* data) const { return Tiles::of(data, this->batch_tiles_ >> paired_); }
  int64_t total_floats() const { return round_up(kPositions * position_floats_, kLineFloats); }
  // Among the totals of a position, which are then [input][output].
  int64_t place_of(const Panel& panel, const Block& block) const {
    return (blocks_.size() * panel.first + block.bundle * panel.vectors) * kBundleFloats * kLanes;
  }
  // The weights of some vectors, and then all the biases.
  int64_t partial_floats(int vectors) const {
    return round_up(vectors * filter_floats() + output_vectors_ * kLanes, kLineFloats);
  }
  float* partial(const Worker& worker, int of) const {
    return (wide_ ? worker.staged : this->kept) + of * partial_floats(output_vectors_);
  }

  const bool paired_, wide_;
  // Totals beyond L2 are made a block and a panel at a time, for each batch.
  const bool piecemeal_;
  const int64_t position_floats_;
};

}  // namespace

std::unique_ptr<Kernel> weight_gradient_kernel(const Layer& layer) {
  return layer.kind == "weight_gradient" ? with_best_scheme<WeightGradient>(layer) : nullptr;
}

}  // namespace csu::engine
