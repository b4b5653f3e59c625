// A wide 3×3 layer on so few tiles, such as a U-Net's bottom on one small image, that a transformed
// weight is not worth storing or rounding. Each is used while it is still in a register.
#include "cpu/engine/tiled.h"

namespace csu::engine {
namespace {

using Scheme = Winograd<4>;
constexpr int kSide = Scheme::kSide, kFewTiles = 4;
constexpr int kAtOnce = kAccumulators / kFewTiles, kPasses = kSide * kSide / kAtOnce;  // positions

class FewTileConvolution final : public Tiled<Scheme> {
 public:
  explicit FewTileConvolution(const Layer& layer) : Tiled(layer, kFewTiles, /*pixels_each=*/1) {}

  bool applies() const { return by_outputs_ && all_tiles().items.size() <= kFewTiles; }
  bool runs_whole() const override { return true; }
  int64_t scratch_floats() const override {
    return stack_floats() + padded(layer.channels) + filter_floats();
  }

  void run(const Worker& worker, Range) const override {
    const Tiles sums = Tiles::of(worker.scratch(worker.index), kFewTiles), inputs = sums.from(1, 0);
    float* biases = sums.data + stack_floats();
    Vector* taps = reinterpret_cast<Vector*>(biases + padded(layer.channels));
    read_biases(worker, layer, biases);
    const Share share = all_tiles();
    const Batch batch{share, share.items};
    batch.for_each_run([&](const TileRun& run, int first) {
      scheme_.transform_inputs(worker, run, inputs.from(0, first));
    });
    const Filters weights = filters(worker);
    const Range own = own_vectors(worker);
    for (int v = own.begin; v < own.end; ++v) {
      weights.read(v, taps);
      const Strided next = weights.stretches(v + 1);
      for_each_constant<kPasses>(
          [&](auto pass) { multiply_positions<pass>(taps, inputs, sums, next); });
      batch.for_each_run([&](const TileRun& run, int first) {
        scheme_.write_outputs(worker, {v, v + 1}, run, sums.from(0, first), biases);
      });
    }
  }

 private:
  int64_t stack_floats() const {
    return (1 + blocks_.size()) * Tiles::of(nullptr, kFewTiles).bundle_stride;
  }

  // Some of one row's positions. It fetches a share of the `next` vector's weights meanwhile.
  template <int kPass>
  __attribute__((noinline)) void multiply_positions(const Vector* taps, const Tiles inputs,
                                                    const Tiles outputs, Strided next) const {
    constexpr int kFirst = kPass * kAtOnce, kRow = kFirst / kSide, kColumn = kFirst % kSide;
    Vector sums[kAtOnce][kFewTiles] = {};
    for (const Block block : blocks_) {
      const float* a = inputs.from(block.bundle, 0, kFirst).data;
      for (const float* end = a + block.channels; a != end; ++a, taps += kTaps) {
        for (int line = kPass; line * kLineFloats < kTaps * kLanes; line += kPasses) {
          __builtin_prefetch(next.first + line * kLineFloats, 0, 2);
        }
        next.first += next.stride;
        Vector weights[kSide];
        Scheme::transform_weights<kRow>(taps, weights);
        CSU_UNROLL
        for (int at = 0; at < kAtOnce; ++at) {
          CSU_UNROLL
          for (int tile = 0; tile < kFewTiles; ++tile) {
            sums[at][tile] +=
                a[tile * Tiles::kTileStride + at * kBundleFloats] * weights[kColumn + at];
          }
        }
      }
    }
    CSU_UNROLL
    for (int at = 0; at < kAtOnce; ++at) {
      CSU_UNROLL
      for (int tile = 0; tile < kFewTiles; ++tile) {
        store(outputs.at(0, tile, kFirst + at),
              sums[at][tile] * Scheme::weight_scale(kRow, kColumn + at));
      }
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> few_tile_convolution_kernel(const Layer& layer) {
  if (layer.kind != "convolution" || !suits_winograd(layer)) return nullptr;
  auto kernel = std::make_unique<FewTileConvolution>(layer);
  return kernel->applies() ? std::move(kernel) : nullptr;
}

}  // namespace csu::engine
