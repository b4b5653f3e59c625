// What a convolution and its weight gradient share: both work on a cache-sized batch of tiles at a
// time.
#pragma once

#include <cmath>

#include "cpu/engine/direct.h"
#include "cpu/engine/filters.h"
#include "cpu/engine/winograd.h"

namespace csu::engine {

// Of a layer that goes by outputs: its widest panel, its fewest weights at each tap, and the most
// floats that its transformed inputs may take.
constexpr int kOwnPanelVectors = std::max(2, kBundle),
              kOwnPanelBundles = kOwnPanelVectors / kBundle;
constexpr int64_t kWideWeights = 96 * 96, kMostInputs = 1 << 20;

// Workers share out the tiles, or else the outputs: where a layer has more weights than inputs,
// each takes all the tiles, in one batch, and so touches only its own part of the weights.
template <class Scheme>
class Tiled : public Kernel {
 public:
  int band_rows() const override { return scheme_.band_rows(); }
  bool is_joint() const override { return by_outputs_; }
  Range rows_read(const Source& source, Range rows) const override {
    if (&source == Operands(layer).end()) return rows;
    const int reach = (layer.kernel[0] - 1) * layer.dilation[0];
    return {rows.begin * layer.stride[0], (rows.end - 1) * layer.stride[0] + reach + 1};
  }

 protected:
  static constexpr int kPositions = Scheme::kPositions, kTaps = Scheme::kTaps;
  using Tiles = typename Scheme::Tiles;

  // To go by outputs, it may have `pixels_each` for each output channel.
  Tiled(const Layer& layer, int batch_tiles, int pixels_each)
      : Kernel(layer),
        scheme_(layer),
        output_vectors_(vectors_for(layer.channels)),
        output_bundles_(bundles_for(layer.channels)),
        panels_(split_into_panels(output_vectors_)) {
    for_each_operand([&](const Source& source, int bundle, int channel) {
      for (int at = 0; at < source.channels; at += kBundleFloats) {
        blocks_.push_back({bundle++, channel + at, std::min(kBundleFloats, source.channels - at)});
        for (int position = 0; position < kPositions; ++position) {
          if (!scheme_.vanishes(source, position)) live_[position].push_back(blocks_.back());
        }
      }
      depth_ += source.channels;
    });
    const int64_t pixels = int64_t{layer.samples} * layer.height * layer.width;
    const int64_t tiles = all_tiles().items.size();
    by_outputs_ = pairings() >= kWideWeights && pixels <= int64_t{pixels_each} * layer.channels &&
                  (output_bundles_ >= 2 * layer.workers || tiles <= 2 * layer.workers) &&
                  tiles * kPositions * depth_ <= kMostInputs;
    batch_tiles_ = by_outputs_ ? round_up(tiles, 4) : batch_tiles;
  }

  // Calls body(source, its first bundle in a stack, its first row of the weights).
  template <class Body>
  void for_each_operand(const Body& body) const {
    for (int tap = 0, bundle = 0, channel = 0; tap < scheme_.taps_as_channels(); ++tap) {
      for (const Source& source : Operands(layer)) {
        body(source, bundle, channel);
        bundle += bundles_for(source.channels);
        channel += source.channels;
      }
    }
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
    // Of like sizes, since a few stragglers would cost a whole pass over the weights, but in whole
    // blocks of registers.
    int64_t left = ceil_div(share.items.size(), batch_tiles_);
    for (int64_t at = share.items.begin; at < share.items.end; --left) {
      const int64_t rest = share.items.end - at;
      const int64_t size =
          std::min({rest, round_up(ceil_div(rest, left), 6), int64_t{batch_tiles_}});
      body(Batch{share, {at, at + size}});
      at += size;
    }
  }

  Share all_tiles() const {
    const int64_t rows = ceil_div(layer.height, scheme_.band_rows()) * scheme_.tile_rows_per_band();
    const int64_t columns = scheme_.tile_columns();
    return {{0, columns}, {0, layer.samples * rows * columns}, rows, 0, 1};
  }
  // By outputs.
  Range own_vectors(const Worker& worker) const {
    const Range bundles = Range{0, output_bundles_}.part(worker.index, worker.count);
    return {bundles.begin * kBundle, std::min<int64_t>(bundles.end * kBundle, output_vectors_)};
  }
  // Narrow panels keep their weights in L2.
  std::vector<Panel> own_panels(const Worker& worker, int widest = kOwnPanelVectors) const {
    const Range own = own_vectors(worker);
    return split_into_panels(own.size(), own.begin, widest);
  }

  int64_t pairings() const { return int64_t{depth_} * layer.channels; }  // of inputs with outputs
  Filters filters(const Worker& worker) const { return {worker, layer, kTaps == 1}; }
  int64_t filter_floats() const { return int64_t{depth_} * kTaps * kLanes; }  // of one vector

  // Narrow layers start at different workers, so that all have something to do.
  bool is_own(const Worker& worker, int part) const {
    return (number + part) % worker.count == worker.index;
  }

  const Scheme scheme_;
  const int output_vectors_, output_bundles_;
  const std::vector<Panel> panels_;
  int depth_ = 0, batch_tiles_;
  bool by_outputs_;
  std::vector<Block> blocks_, live_[kPositions];
};

// Whether 16-bit products are allowed, and save more than the conversions cost. This also leaves
// the layers next to the image in float32.
inline bool repays_shortening(const Layer& layer) {
  return layer.mixed && input_channels(layer) >= 32 && layer.channels > 16;
}

inline bool suits_winograd(const Layer& layer) {
  const auto plain = [](const Source& source) { return !source.transposed; };
  return layer.kernel == std::array{3, 3} && layer.stride == std::array{1, 1} &&
         std::all_of(layer.sources.begin(), layer.sources.end(), plain);
}

// By shape alone, never by timing, so that seeded runs repeat. Larger tiles take fewer products
// but more weights. The largest amplify rounding too much for any products but float32 ones.
template <template <class> class Pass, bool kInFloats = true>
std::unique_ptr<Kernel> with_best_scheme(const Layer& layer) {
  if (suits_winograd(layer)) {
    const auto cost = [&](int side, double overhead) {
      const auto [down, across] = layer.dilation;
      const int64_t tiles = ceil_div(layer.height, side * down) * down *
                            ceil_div(layer.width, side * across) * across * layer.samples;
      return (side + 2) * (side + 2) * (tiles * overhead + tiles_per_weight(layer.learning));
    };
    // Only Winograd's scheme reads addends.
    const double direct = layer.addends.empty() ? cost(1, 0.8) : HUGE_VAL;
    const double four = cost(4, 1), six = cost(6, 1.05);
    if constexpr (kInFloats && kHasLargestTiles) {
      if (layer.mixed && cost(8, 1.12) < std::min({direct, four, six})) {
        return std::make_unique<Pass<Winograd<8>>>(layer);
      }
    }
    if (six < std::min(four, direct)) return std::make_unique<Pass<Winograd<6>>>(layer);
    if (four < direct) return std::make_unique<Pass<Winograd<4>>>(layer);
  }
  return std::make_unique<Pass<Direct>>(layer);
}

}  // namespace csu::engine
