// Tells whether a tensor has changed, at the speed of reading it and without a copy.
#pragma once

#include <algorithm>

#include "common/view.h"
#include "cpu/engine/vector.h"

namespace csu::engine {

// Each 32-bit lane hashes its own share of the entries, by steps that can be undone. So a change
// to one entry of a share always shows, and a change to several but for a chance of 2^-32.
class Digest {
 public:
  explicit Digest(const View& tensor) {
    int64_t left = 1;
    for (int dim = 0; dim < 4; ++dim) left += (tensor.size[dim] - 1) * tensor.stride[dim];
    std::copy_n(tensor.stride, 4, strides_);
    Bits lanes[kVectors] = {};
    const auto absorb = [&](const float* values) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const Bits once = (lanes[v] ^ (Bits)load(values + v * kLanes)) * 0x9e3779b1;
        const Bits twice = (once ^ once >> 15) * 0x85ebca77;
        lanes[v] = twice ^ twice >> 13;
      }
    };
    const float* values = tensor.as<float>();
    for (; left >= kFloats; left -= kFloats, values += kFloats) absorb(values);
    float rest[kFloats] = {};
    std::copy_n(values, left, rest);
    absorb(rest);
    memcpy(lanes_, lanes, sizeof lanes);
  }

  bool operator==(const Digest& other) const {
    return std::equal(strides_, strides_ + 4, other.strides_) &&
           std::equal(lanes_, lanes_ + kFloats, other.lanes_);
  }

 private:
  static constexpr int kVectors = 8, kFloats = kVectors * kLanes;

  int64_t strides_[4];
  uint32_t lanes_[kFloats];
};

}  // namespace csu::engine
