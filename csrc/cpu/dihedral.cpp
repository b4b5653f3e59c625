#include "common/dihedral.h"

#include "common/kernels.h"
#include "cpu/runs.h"
#include "cpu/transpose.h"

namespace csu {
namespace {

// A block is transposed in cache, so that all memory is read and written along rows.
constexpr int kSide = 128, kPitch = kSide + 16;
using Pixels = float[kSide][kPitch];

struct Block {
  int64_t n, c, y, x;
  int height, width;

  Run row(int i) const { return {n, c, y + i, x, width}; }
  Block transposed() const { return {n, c, x, y, width, height}; }
};

template <class Body>
void for_each_block(const Context& context, const View& images, const Body& body) {
  View strips = images;
  strips.size[2] = ceil_div(images.size[2], kSide);
  const auto visit = [&](int, const Run& run) {
    const int64_t y = run.y * kSide;
    const int height = static_cast<int>(std::min<int64_t>(kSide, images.size[2] - y));
    body(Block{run.n, run.c, y, run.x, height, run.length});
  };
  for_each_run(strips, context.threads, visit, kSide, 4 * std::min<int64_t>(kSide, images.size[2]));
}

void write(const Pixels& pixels, const Block& block, const View (&views)[4]) {
  for (const View& view : views) {
    for (int y = 0; y < block.height; ++y) {
      RunWriter out(view, block.row(y));
      for (int x = 0; x < block.width; ++x) out[x] = pixels[y][x];
    }
  }
}

void add(const View (&views)[4], const Block& block, Pixels& pixels) {
  for (const View& view : views) {
    for (int y = 0; y < block.height; ++y) {
      const RunReader in(view, block.row(y));
      for (int x = 0; x < block.width; ++x) pixels[y][x] += in[x];
    }
  }
}

}  // namespace

void dihedral_transforms(Context context, View images, float scale, Views upright, Views turned) {
  const Unflipped modes(upright, turned);
  for_each_block(context, images, [&](const Block& block) {
    alignas(64) Pixels pixels, transposed;
    for (int y = 0; y < block.height; ++y) {
      const RunReader in(images, block.row(y));
      for (int x = 0; x < block.width; ++x) pixels[y][x] = in[x] * scale;
    }
    write(pixels, block, modes.upright);
    transpose(*pixels, kPitch, *transposed, kPitch, block.width, block.height);
    write(transposed, block.transposed(), modes.turned);
  });
}

void dihedral_sum(Context context, Views upright, Views turned, float scale, View images) {
  const Unflipped modes(upright, turned);
  for_each_block(context, images, [&](const Block& block) {
    alignas(64) Pixels pixels, transposed;
    for (int x = 0; x < block.width; ++x) std::fill_n(transposed[x], block.height, 0.f);
    add(modes.turned, block.transposed(), transposed);
    transpose(*transposed, kPitch, *pixels, kPitch, block.height, block.width);
    add(modes.upright, block, pixels);
    for (int y = 0; y < block.height; ++y) {
      RunWriter out(images, block.row(y));
      for (int x = 0; x < block.width; ++x) out[x] = pixels[y][x] * scale;
    }
  });
}

}  // namespace csu
