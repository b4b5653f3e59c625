// Convolution with 16-bit integer products. Its inputs, transforms and outputs stay in float32.
#include "cpu/engine/convolution.h"
#include "cpu/engine/short_products.h"

namespace csu::engine {
#if defined(__AVX2__)
namespace {

constexpr int kChunkFloats = 5120;  // well inside L1

template <class Scheme>
class ShortConvolution final : public Convolution<Scheme> {
  using Base = Convolution<Scheme>;
  using Base::kPositions, Base::kSide, Base::kTaps, Base::scheme_, Base::depth_, Base::blocks_;
  using typename Base::Batch;
  using typename Base::TapVectors;
  using typename Base::Tiles;
  using typename Base::Weights;
  using Floats = Stack<kPositions>;

 public:
  explicit ShortConvolution(const Layer& layer)
      : Base(layer),
        chunk_tiles_(std::max<int>(1, kChunkFloats / (Floats::kTileStride * blocks_.size()))) {
    this->for_each_operand([&](const Source& source, int bundle, int channel) {
      for (int at = 0; at < source.channels; at += 2 * kBundleFloats, bundle += 2) {
        const int channels = std::min(2 * kBundleFloats, source.channels - at);
        const Block pairs{static_cast<int>(shorts_.size()), pairs_, (channels + 1) / 2};
        shorts_.push_back({bundle, channel + at, channels});
        pairs_ += pairs.channels;
        for (int position = 0; position < kPositions; ++position) {
          if (!scheme_.vanishes(source, position)) live_[position].push_back(pairs);
        }
      }
    });
    this->weight_rows_ = pairs_ + 1;  // the last holds the outputs' scales
  }

 private:
  // The scales of a batch, and the factors and floats of a chunk.
  int64_t product_floats() const override {
    return row_floats(this->batch_tiles_) + row_floats(chunk_tiles_) +
           blocks_.size() * chunk(nullptr).bundle_stride;
  }
  static int64_t row_floats(int tiles) {
    return round_up(tiles * kPositions + kLanes, kLineFloats);
  }
  Floats chunk(float* data) const { return Floats::of(data, chunk_tiles_); }

  int rows_at_once() const override { return kSide; }

  void pack_weights(const TapVectors taps, Range, const Weights to) const override {
    for (int v = 0; v < taps.vectors; ++v) pack_vector(taps.of(v), to.from(0, v));
  }

  void pack_vector(const Vector* taps, const Weights to) const {
    Vector factors[kSide][kSide] = {}, largest[kSide][kSide] = {};
    if (this->runs_whole()) {
      estimate(taps, factors, largest);
    } else {
      for (const ShortBlock& block : shorts_) {
        for_each_constant<kSide>([&](auto row) {
          measure<row>(taps + block.channel * kTaps, block.channels, factors[row], largest[row]);
        });
      }
    }
    for (int row = 0; row < kSide; ++row) {
      for (int i = 0; i < kSide; ++i) {
        factors[row][i] = weight_factors(factors[row][i], largest[row][i]);
        store(to.at(row * kSide + i, pairs_), Scheme::weight_scale(row, i) / factors[row][i]);
      }
    }
    int64_t pair = 0;
    for (const ShortBlock& block : shorts_) {
      for_each_constant<kSide>([&](auto row) {
        round<row>(taps + block.channel * kTaps, block.channels, factors[row],
                   {to.at(row * kSide, pair), to.position_floats, to.vectors});
      });
      pair += (block.channels + 1) / 2;
    }
  }

  // Upper bounds, by Cauchy-Schwarz, for weights that serve one run. Results lose under a bit.
  void estimate(const Vector* taps, Vector (*squares)[kSide], Vector (*largest)[kSide]) const {
    Vector total = {}, most = {};
    for (int input = 0; input < depth_; ++input, taps += kTaps) {
      Vector own = {};
      CSU_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) own += taps[tap] * taps[tap];
      total += own;
      most = larger_magnitude(most, own);
    }
    most = square_root(most);
    for (int row = 0; row < kSide; ++row) {
      for (int i = 0; i < kSide; ++i) {
        const float gain = Scheme::weight_gain(row, i);
        squares[row][i] = total * gain, largest[row][i] = most * __builtin_sqrtf(gain);
      }
    }
  }

  // Transforming the taps a second time is quicker than leaving L1 with the results.
  template <int kRow>
  static CSU_INLINE void measure(const Vector* __restrict taps, int inputs,
                                 Vector* __restrict squares, Vector* __restrict largest) {
    for (; inputs > 0; --inputs, taps += kTaps) {
      Vector positions[kSide];
      Scheme::template transform_weights<kRow>(taps, positions);
      CSU_UNROLL
      for (int i = 0; i < kSide; ++i) {
        squares[i] += positions[i] * positions[i];
        largest[i] = larger_magnitude(largest[i], positions[i]);
      }
    }
  }

  template <int kRow>
  static CSU_INLINE void round(const Vector* taps, int inputs, const Vector* factors,
                               const Weights to) {
    for (int64_t pair = 0; inputs > 0; inputs -= 2, taps += 2 * kTaps, ++pair) {
      Vector low[kSide], high[kSide] = {};
      Scheme::template transform_weights<kRow>(taps, low);
      if (inputs > 1) Scheme::template transform_weights<kRow>(taps + kTaps, high);
      CSU_UNROLL
      for (int i = 0; i < kSide; ++i) {
        __builtin_prefetch(to.at(i, pair + 4), 1);  // another core may hold the last weights
        store(to.at(i, pair), interleaved(low[i] * factors[i], high[i] * factors[i]));
      }
    }
  }

  void pack_inputs(const Worker& worker, const Batch& batch, const Tiles inputs,
                   float* scales) const override {
    float* factors = scales + row_floats(this->batch_tiles_);
    // The floats of a few tiles at a time, which never leave L1.
    const Floats floats = chunk(factors + row_floats(chunk_tiles_));
    batch.for_each_run([&](const TileRun& run, int first) {
      for (int done = 0; done < run.count; done += chunk_tiles_) {
        const int count = std::min(chunk_tiles_, run.count - done), tile = first + done;
        scheme_.transform_inputs(worker, {run.n, run.row, run.column + done, count}, floats);
        find_factors(floats.data, floats.bundle_stride, blocks_, count * kPositions, factors,
                     scales + tile * kPositions);
        // Tiles of one position have no gaps between them.
        const int together = kPositions == 1 ? count : 1;
        for (size_t v = 0; v < shorts_.size(); ++v) {
          for (int i = 0; i < count; i += together) {
            shorten(floats.at(0, i), floats.bundle_stride, shorts_[v], together * kPositions,
                    factors + i * kPositions, inputs.from(v, tile + i).data);
          }
        }
      }
    });
  }

  void make_sums(const Worker& worker, const std::vector<Weights>& panels, Range rows, Tiles inputs,
                 Tiles sums, int tiles, const float* scales) const override {
    Base::for_each_product(panels, rows, sums, [&](int at, Weights weights, float* to) {
      multiply(ShortProducts<kPositions>{scales + at, weights.at(0, pairs_)}, inputs.from(0, 0, at),
               live_[at], weights.data, this->weight_rows_, weights.vectors, to, tiles,
               worker.lookahead);
    });
  }

  const int chunk_tiles_;
  int pairs_ = 0;
  std::vector<ShortBlock> shorts_;
  std::vector<Block> live_[kPositions];
};

}  // namespace
#endif

std::unique_ptr<Kernel> short_convolution_kernel([[maybe_unused]] const Layer& layer) {
#if defined(__AVX2__)
  if (layer.kind != "convolution" || !repays_shortening(layer)) return nullptr;
  const bool saves_memory = !layer.learning && input_channels(layer) * layer.channels >= 256 * 256;
  if (processor_has_short_products() && (short_products_are_faster() || saves_memory)) {
    return with_best_scheme<ShortConvolution, /*kInFloats=*/false>(layer);
  }
#endif
  return nullptr;
}

}  // namespace csu::engine
