// Register-blocked matrix products. Activations are laid out as a Stack.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/engine/lookahead.h"
#include "cpu/engine/stack.h"
#include "cpu/engine/tuning.h"

namespace csu::engine {

constexpr int kAccumulators = kRegisters * 3 / 4;

// One bundle of input channels.
struct Block {
  int bundle;    // its place among the activations
  int channel;   // its first row of the weights
  int channels;  // in use
};

// Up to kPanelVectors vectors of output channels. Weights are laid out [panel][input][output].
struct Panel {
  int first, vectors;
};

inline std::vector<Panel> split_into_panels(int vectors, int first = 0,
                                            int widest = kPanelVectors) {
  const int count = ceil_div(vectors, widest), bundles = ceil_div(vectors, kBundle);
  std::vector<Panel> panels;
  for (int i = 0; i < count; ++i) {
    const int begin = bundles * i / count * kBundle, end = bundles * (i + 1) / count * kBundle;
    panels.push_back({first + begin, std::min(end, vectors) - begin});
  }
  return panels;
}

// Weights come from L3, too slowly for the first tiles. The next panel's are fetched meanwhile.
struct WeightsAhead {
  const char* next;
  int64_t step;
};

// The kind of number that the products are made in.
struct FloatProducts {
  using Sum = Vector;
  static constexpr int kTilesAtLeast = 1;  // with more, fewer blocks of registers are compiled

  static CSU_INLINE void add(Sum& sums, const float* input, Vector weights) {
    sums += *input * weights;
  }
  CSU_INLINE Vector result(Sum sums, int /*tile*/, int /*vector*/) const { return sums; }
  FloatProducts from(int /*tile*/) const { return {}; }
};

// `next_inputs` are where the caller will go on.
template <int kTiles, int kVectors, class Tiles, class Products>
__attribute__((noinline)) void multiply_tiles(Products products, Tiles inputs,
                                              const std::vector<Block>& blocks,
                                              const float* weights, float* to, WeightsAhead ahead,
                                              int repeats, const float* next_inputs,
                                              Lookahead& lookahead) {
  constexpr int kTileStride = Tiles::kTileStride;
  const Block *const first = blocks.data(), *const last = first + blocks.size();
  Tiles outputs = inputs;
  outputs.data = to;
  for (; repeats > 0; --repeats) {
    typename Products::Sum sums[kTiles][kVectors] = {};
    for (const Block* block = first; block != last; ++block) {
      const float* a = inputs.from(block->bundle, 0).data;
      const float* b = weights + int64_t{block->channel} * kVectors * kLanes;
      lookahead.fetch(block->channels * kTiles * kVectors);
      if constexpr (kTileStride > kBundleFloats) {
        const float* next = !kFetchesJustInTime ? a + kBundleFloats
                            : block + 1 != last ? inputs.from(block[1].bundle, 0).data
                            : repeats > 1       ? inputs.at(0, kTiles)
                                                : next_inputs;
        CSU_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) __builtin_prefetch(next + tile * kTileStride);
      }
      for (const float* end = a + block->channels; a != end; ++a, b += kVectors * kLanes) {
        __builtin_prefetch(ahead.next, 0, 2);
        ahead.next += ahead.step;
        CSU_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          CSU_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            Products::add(sums[tile][v], a + tile * kTileStride, load(b + v * kLanes));
          }
        }
      }
    }
    CSU_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      CSU_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        store(outputs.at(v, tile), products.result(sums[tile][v], tile, v));
      }
    }
    products = products.from(kTiles);
    inputs = inputs.from(0, kTiles), outputs = outputs.from(0, kTiles);
  }
}

// outputs[tile][o] = Σ inputs[tile][i] · weights[i][o], for one panel of `depth` rows. The outputs
// are laid out as the inputs are.
template <class Tiles, class Products>
void multiply(const Products& products, Tiles inputs, const std::vector<Block>& blocks,
              const float* weights, int64_t depth, int vectors, float* outputs, int tiles,
              Lookahead& lookahead) {
  with_constant<kPanelVectors>(vectors, [&](auto width) {
    constexpr int kVectors = width, kMost = std::min(kAccumulators / kVectors, 12);
    constexpr int kLeast = Products::kTilesAtLeast, kRowBytes = kVectors * sizeof(Vector);
    const int units = ceil_div(tiles, kLeast), count = ceil_div(tiles, kMost);
    WeightsAhead ahead{reinterpret_cast<const char*>(weights) + depth * kRowBytes,
                       std::min(kRowBytes / count, 64)};
    int done = 0;
    const auto take = [&](int size, int repeats) {
      if (repeats == 0) return;
      const int end = done + size * kLeast * repeats;
      const float* next = end < tiles ? inputs.at(0, end) : inputs.at(0, 0, 1);
      with_constant<kMost / kLeast>(size, [&](auto known) {
        multiply_tiles<known * kLeast, kVectors>(products.from(done), inputs.from(0, done), blocks,
                                                 weights, outputs + done * Tiles::kTileStride,
                                                 ahead, repeats, next, lookahead);
      });
      done = end, ahead.next += repeats * depth * ahead.step;
    };
    // In blocks of like sizes, since one of a few tiles would leave the multipliers waiting.
    take(units / count + 1, units % count);
    take(units / count, count - units % count);
  });
}

// Meanwhile it fetches the line that lies so far `ahead` of each tile's inputs.
template <class Products, int kRows, int kVectors, class Tiles>
__attribute__((noinline)) void correlate_rows(const float* inputs, Tiles gradients, float* totals,
                                              bool adds, int tiles, int64_t ahead) {
  constexpr int kFloats = kRows * kVectors * kLanes;
  Vector sums[kRows][kVectors] = {};
  for (int tile = 0; tile < tiles; ++tile) {
    __builtin_prefetch(inputs + ahead);
    if constexpr (!kSmallCaches) __builtin_prefetch(totals + kFloats + tile * kLineFloats, 1, 3);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Products::add(sums[row][v], inputs + row, load(gradients.at(v, 0)));
      }
    }
    inputs += Tiles::kTileStride, gradients = gradients.from(0, 1);
  }
  const auto write = [&](auto total) __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i, totals += kLanes) {
      store(totals, total(sums[i / kVectors][i % kVectors]));
    }
  };
  if (adds) return write([&](Vector sum) { return load(totals) + sum; });
  write([](Vector sum) { return sum; });
}

// totals[i][o] = Σ inputs[tile][i] · gradients[tile][o], or with `adds` +=, for one block and one
// panel. There are kBundleFloats rows of totals, whatever the block's channels.
template <class Products, class Tiles>
void correlate(const float* inputs, int channels, Tiles gradients, int vectors, float* totals,
               bool adds, int tiles, Lookahead& lookahead) {
  with_constant<kPanelVectors>(vectors, [&](auto width) {
    constexpr int kVectors = width;
    constexpr int kFit = kAccumulators / kVectors;
    // Four rows of four vectors are enough to keep the multipliers busy, but not four of two.
    constexpr int kParts = kVectors == 4 ? kBundleFloats / 4 : (kBundleFloats + kFit - 1) / kFit;
    if (channels <= 4) {
      return correlate_rows<Products, 4, kVectors>(inputs, gradients, totals, adds, tiles,
                                                   kBundleFloats);
    }
    for_each_constant<kParts>([&](auto part) {
      constexpr int kRow = kBundleFloats * part / kParts;
      constexpr int kRows = kBundleFloats * (part + 1) / kParts - kRow;
      if (kRow >= channels) return;
      lookahead.fetch(tiles * kRows * kVectors);
      const float* next =
          (kFetchesJustInTime && part == 1 ? gradients.data : inputs) + kBundleFloats;
      correlate_rows<Products, kRows, kVectors>(inputs + kRow, gradients,
                                                totals + kRow * kVectors * kLanes, adds, tiles,
                                                next - (inputs + kRow));
    });
  });
}

}  // namespace csu::engine
