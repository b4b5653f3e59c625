// Copies: from the caller's tensors, between values, and back out.
#include "cpu/engine/steps.h"

namespace csu::engine {
namespace {

// Planar tensors go a few channels at a time, so that both sides move whole cache lines.
template <class Move>
CSU_INLINE void for_each_element(const View& tensor, const Segment& at, int channels, Move move) {
  float* row = tensor.as<float>() + tensor.offset(at.n, 0, at.y, at.x);
  const int64_t across = tensor.stride[3], deep = tensor.stride[1];
  if (deep == 1 && channels >= kLanes / 2) {
    for (int x = 0; x < at.count; ++x) {
#pragma omp simd
      for (int c = 0; c < channels; ++c) move(row[x * across + c], x, c);
    }
  } else {
    for (int c = 0; c < channels; ++c) {
      for (int x = 0; x < at.count; ++x) move(row[x * across + c * deep], x, c);
    }
  }
}

class Read : public Kernel {
 public:
  using Kernel::Kernel;

  void run(const Worker& worker, Range bands) const override {
    const View tensor = worker.tensor(layer.tensors[0]);
    const int64_t pitch = layer.output->pitch();
    for_each_segment(worker, bands, [&](const Segment& at) {
      float* out = worker.row(*layer.output, at.n, at.y) + at.x * pitch;
      // Spare lanes are never used, but a subnormal left in one would be slow.
      if (pitch == kThinPitch) {
        std::fill_n(out, at.count * pitch, 0.f);
      } else if (pitch > layer.channels) {
        for (int x = 1; x <= at.count; ++x) store(out + x * pitch - kLanes, Vector{});
      }
      for_each_element(tensor, at, layer.channels,
                       [=](float value, int x, int c) { out[x * pitch + c] = value; });
      apply_steps(worker, layer, at);
    });
  }
};

class Write : public Kernel {
 public:
  using Kernel::Kernel;

  void run(const Worker& worker, Range bands) const override {
    for_each_segment(worker, bands, [&](const Segment& at) {
      View tensor = worker.tensor(layer.tensors[0]);
      for (const Source& source : layer.sources) {
        if (source.evenly_spaced) {
          const Strided pixels = InputRow(worker, source, at.n, at.y).from(at.x);
          for_each_element(tensor, at, source.channels, [=](float& value, int64_t x, int64_t c) {
            value = pixels.first[x * pixels.stride + c];
          });
        } else {
          const Line line = worker.line(source, at.n, at.y);
          const float* pixels[kLongestSegment];
          for (int x = 0; x < at.count; ++x) pixels[x] = line[at.x + x];
          for_each_element(tensor, at, source.channels,
                           [&](float& value, int x, int c) { value = pixels[x][c]; });
        }
        tensor.data = tensor.as<float>() + tensor.offset(0, source.channels);
      }
    });
  }
};

// A gather of one source, whose steps are done on the way.
class Copy : public Kernel {
 public:
  using Kernel::Kernel;

  void run(const Worker& worker, Range bands) const override {
    for_each_segment(worker, bands, 1, [&](const Segment& at) {
      OutputRow(worker, layer, at.n, at.y).finish_all({worker, layer.sources[0], at.n, at.y}, at);
    });
  }
};

class Gather : public Kernel {
 public:
  using Kernel::Kernel;

  void run(const Worker& worker, Range bands) const override {
    const int64_t pitch = layer.output->pitch();
    for_each_segment(worker, bands, [&](const Segment& at) {
      float* out = worker.row(*layer.output, at.n, at.y) + at.x * pitch;
      int channel = 0;
      for (const Source& source : layer.sources) {
        const Line line = worker.line(source, at.n, at.y);
        // Whole vectors may spill over the next source's channels, but not into the next pixel.
        const int lanes = padded(source.channels);
        if (channel + lanes <= pitch) {
          for (int x = 0; x < at.count; ++x) {
            const float* from = line[at.x + x];
            for (int c = 0; c < lanes; c += kLanes)
              store(out + x * pitch + channel + c, load(from + c));
          }
        } else if (source.channels <= kThinPitch) {
          for (int c = 0; c < source.channels; ++c) {
            for (int x = 0; x < at.count; ++x) out[x * pitch + channel + c] = line[at.x + x][c];
          }
        } else {
          for (int x = 0; x < at.count; ++x) {
            std::copy_n(line[at.x + x], source.channels, out + x * pitch + channel);
          }
        }
        channel += source.channels;
      }
      apply_steps(worker, layer, at);
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> transfer_kernel(const Layer& layer) {
  if (layer.kind == "read") return std::make_unique<Read>(layer);
  if (layer.kind == "write") return std::make_unique<Write>(layer);
  if (layer.kind == "gather" && layer.sources.size() == 1) return std::make_unique<Copy>(layer);
  if (layer.kind == "gather") return std::make_unique<Gather>(layer);
  return nullptr;
}

}  // namespace csu::engine
