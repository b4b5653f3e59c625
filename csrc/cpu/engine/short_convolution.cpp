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
  using Base::kPositions, Base::kTaps, Base::scheme_, Base::depth_, Base::blocks_;
  using typename Base::Batch;
  using typename Base::Tiles;
  static constexpr int kTileRows = Tiles::kTileStride / kLanes;

 public:
  explicit ShortConvolution(const Layer& layer)
      : Base(layer),
        chunk_tiles_(std::max<int>(1, kChunkFloats / (Tiles::kTileStride * blocks_.size()))) {
    this->for_each_operand([&](const Source& source, int vector, int channel) {
      for (int at = 0; at < source.channels; at += 2 * kLanes) {
        const int channels = std::min(2 * kLanes, source.channels - at);
        const Block pairs{static_cast<int>(shorts_.size()), pairs_, (channels + 1) / 2};
        shorts_.push_back({vector + at / kLanes, channel + at, channels});
        pairs_ += pairs.channels;
        for (int position = 0; position < kPositions; ++position) {
          if (!scheme_.vanishes(source, position)) live_[position].push_back(pairs);
        }
      }
    });
  }

 private:
  // A panel's last row holds its outputs' scales.
  int weight_rows() const override { return pairs_ + 1; }
  int64_t scale_floats() const { return round_up(kBatchTiles * kTileRows + kLanes, kLineFloats); }
  int64_t product_floats() const override {
    return scale_floats() + blocks_.size() * Base::stack(nullptr, chunk_tiles_).vector_stride;
  }

  void store_weights(const Vector* taps, const Panel& panel, int vector,
                     float* weights) const override {
    const int64_t stride = this->position_floats(), pitch = panel.vectors * kLanes;
    float* to = weights + this->panel_offset(panel) + vector * kLanes;
    Vector factors[kPositions] = {}, largest[kPositions] = {}, low[kPositions], high[kPositions];
    for (int row = 0; row < depth_; ++row) {
      Scheme::transform_weights(taps + row * kTaps, low);
      for (int at = 0; at < kPositions; ++at) {
        const Vector square = low[at] * low[at];
        factors[at] += square;
        largest[at] = square > largest[at] ? square : largest[at];
      }
    }
    for (int at = 0; at < kPositions; ++at) {
      factors[at] = weight_factors(factors[at], largest[at]);
      store(to + pairs_ * pitch + at * stride, 1.f / factors[at]);
    }
    for (const ShortBlock& block : shorts_) {
      for (int row = block.channel, end = row + block.channels; row < end; row += 2, to += pitch) {
        Scheme::transform_weights(taps + row * kTaps, low);
        if (row + 1 < end) {
          Scheme::transform_weights(taps + (row + 1) * kTaps, high);
        } else {
          std::fill_n(high, kPositions, Vector{});
        }
        for (int at = 0; at < kPositions; ++at) {
          store(to + at * stride, interleaved(low[at] * factors[at], high[at] * factors[at]));
        }
      }
    }
  }

  void make_sums(const Worker& worker, const Batch& batch, Tiles inputs, Tiles sums,
                 float* scales) const override {
    // The floats of a few tiles at a time, which never leave L1.
    const Tiles floats = Base::stack(scales + scale_floats(), chunk_tiles_);
    batch.for_each_run([&](const TileRun& run, int first) {
      for (int done = 0; done < run.count; done += chunk_tiles_) {
        const int count = std::min(chunk_tiles_, run.count - done), tile = first + done;
        scheme_.transform_inputs(worker, {run.n, run.row, run.column + done, count}, floats);
        shorten(floats.data, floats.vector_stride, shorts_, (count - 1) * kTileRows + kPositions,
                inputs.at(0, tile), inputs.vector_stride, scales + tile * kTileRows);
      }
    });
    const float* weights = this->weights(worker);
    for (int at = 0; at < kPositions; ++at, weights += this->position_floats()) {
      for (const Panel& panel : this->panels_) {
        const float* own = weights + this->panel_offset(panel);
        multiply(ShortProducts{scales + at, own + pairs_ * panel.vectors * kLanes},
                 inputs.from(0, 0, at), live_[at], own, weight_rows(), panel.vectors,
                 sums.at(panel.first, 0, at), batch.tiles());
      }
    }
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
  if (layer.kind == "convolution" && repays_shortening(layer) && processor_has_short_products()) {
    return with_best_scheme<ShortConvolution>(layer);
  }
#endif
  return nullptr;
}

}  // namespace csu::engine
