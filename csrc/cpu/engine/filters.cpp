#include "cpu/engine/filters.h"

#include <algorithm>
#include <numeric>

namespace csu::engine {

View oriented_weights(const Worker& worker, const Layer& layer) {
  View weight = worker.tensor(layer.tensors[0]);
  if (layer.kernel == std::array{1, 1} && weight.size[2] * weight.size[3] > 1) {
    weight.size[1] = weight.sample_size(), weight.size[2] = weight.size[3] = 1;
    weight.stride[1] = 1;
  }
  if (layer.adjoint_from < 0) return weight;
  weight.data = weight.as<float>() +
                weight.offset(0, layer.adjoint_from, weight.size[2] - 1, weight.size[3] - 1);
  std::swap(weight.size[0], weight.size[1]);
  std::swap(weight.stride[0], weight.stride[1]);
  weight.stride[2] *= -1;
  weight.stride[3] *= -1;
  return weight;
}

void read_biases(const Worker& worker, const Layer& layer, float* to) {
  const View bias = worker.tensor(layer.tensors[1]);
  std::fill_n(to, padded(layer.channels), 0.f);
  const int64_t repeats = layer.channels / bias.size[0];
  for (int64_t c = 0; bias.given() && c < bias.size[0]; ++c) {
    for (int64_t i = 0; i < repeats; ++i) *to++ = bias.as<float>()[bias.offset(c)];
  }
}

void write_biases(const Worker& worker, const Layer& layer, Range vectors, const float* from) {
  const View bias = worker.tensor(layer.tensors[1]);
  const int64_t repeats = layer.channels / bias.size[0];
  const int64_t end = std::min<int64_t>(vectors.end * kLanes, layer.channels);
  for (int64_t c = vectors.begin * kLanes; bias.given() && c < end; c += repeats) {
    bias.as<float>()[bias.offset(c / repeats)] = std::accumulate(from + c, from + c + repeats, 0.f);
  }
}

Filters::Filters(const Worker& worker, const Layer& layer, bool taps_first)
    : layer_(layer), weight_(oriented_weights(worker, layer)), taps_first_(taps_first) {
  const View whole = worker.tensor(layer.tensors[0]);
  const auto& size = whole.size;
  end_ = whole.as<float>() + whole.offset(size[0] - 1, size[1] - 1, size[2] - 1, size[3] - 1) + 1;
}

template <class Body>
void Filters::for_each_run(int vector, const Body& body) const {
  const int64_t inputs = weight_.size[1], wide = weight_.size[3], taps = weight_.size[2] * wide;
  const int64_t input_step = taps_first_ ? 1 : taps, tap_step = taps_first_ ? inputs : 1;
  const int64_t deep = weight_.stride[1], across = weight_.stride[3];
  const auto at = [&](int64_t input, int64_t tap) {
    return weight_.as<float>() + weight_.offset(vector * kLanes, input, tap / wide, tap % wide);
  };
  const bool taps_adjoin = std::abs(across) == 1 && weight_.stride[2] == wide * across;
  if (deep == 1) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      body(Run{at(0, tap), inputs, tap * tap_step, input_step, 4 * kLineFloats});
    }
  } else if (taps_adjoin && deep == taps && across == tap_step) {
    body(Run{at(0, 0), inputs * taps, 0, 1, 4 * kLineFloats});
  } else {
    const int64_t count = taps_adjoin ? taps : 1, step = across < 0 ? -tap_step : tap_step;
    for (int64_t tap = across < 0 ? count - 1 : 0; tap < taps; tap += count) {
      float* first = at(0, tap);
      for (int64_t input = 0; input < inputs; ++input) {
        body(Run{first + input * deep, count, input * input_step + tap * tap_step, step,
                 std::max(6, 24 / int(count)) * deep});
      }
    }
  }
}

void Filters::read(int vector, Vector* to) const {
  const int64_t lanes = std::min(kLanes, layer_.channels - vector * kLanes);
  const int64_t apart = weight_.stride[0];
  for_each_run(vector, [&](const Run& run) __attribute__((always_inline)) {
    for (int64_t done = 0; done < run.count; done += kLanes) {
      const float* from = run.first + done;
      Vector* out = to + run.vector + done * run.vector_step;
      const int64_t count = std::min<int64_t>(kLanes, run.count - done);
      if (lanes == kLanes && apart == 1 && count == 1) {
        __builtin_prefetch(from + run.lead);
        *out = load(from);
      } else if (lanes == kLanes && count > 2 && (kLanes - 1) * apart + kLanes <= end_ - from) {
        Vector square[kLanes];
        CSU_UNROLL
        for (int lane = 0; lane < kLanes; ++lane, from += apart) {
          square[lane] = load(from);
          __builtin_prefetch(from + run.lead);
        }
        transpose_lanes(square);
        CSU_UNROLL
        for (int i = 0; i < kLanes; ++i, out += run.vector_step) {
          if (i < count) *out = square[i];
        }
      } else {
        for (int64_t i = 0; i < count; ++i, out += run.vector_step) {
          *out = Vector{};
          for (int64_t lane = 0; lane < lanes; ++lane) (*out)[lane] = from[lane * apart + i];
        }
      }
    }
  });
}

Strided Filters::stretches(int vector) const {
  const int64_t taps = weight_.size[2] * weight_.size[3];
  const float* first = weight_.as<float>() + weight_.offset(vector * kLanes);
  if (layer_.adjoint_from >= 0) return {first + 1 - taps, weight_.stride[1]};
  return {first, taps * kLanes};
}

void Filters::write(int vector, const Vector* from) const {
  const int64_t lanes = std::min(kLanes, layer_.channels - vector * kLanes);
  const int64_t apart = weight_.stride[0];
  for_each_run(vector, [&](const Run& run) __attribute__((always_inline)) {
    const Vector* in = from + run.vector;
    int64_t done = 0;
    for (; lanes == kLanes && done + kLanes <= run.count; done += kLanes) {
      Vector square[kLanes];
      CSU_UNROLL
      for (int i = 0; i < kLanes; ++i, in += run.vector_step) square[i] = *in;
      transpose_lanes(square);
      float* to = run.first + done;
      CSU_UNROLL
      for (int lane = 0; lane < kLanes; ++lane, to += apart) {
        store(to, square[lane]);
        __builtin_prefetch(to + run.lead, 1);
      }
    }
    if (lanes == kLanes && apart == 1 && run.count == 1) return store(run.first, *in);
    for (; done < run.count; ++done, in += run.vector_step) {
      for (int64_t lane = 0; lane < lanes; ++lane) run.first[lane * apart + done] = (*in)[lane];
    }
  });
}

}  // namespace csu::engine
