// The lower median, by bisecting the range of the values. Each step only counts, so it vectorises
// and has no branch to mispredict.
#pragma once

#include "common/scalar.h"

namespace csu {

// Of up to kMost values. NaN is left out, and the median of nothing is zero.
template <int kMost>
class Median {
 public:
  CSU_INLINE void add(float value, bool counts) {
    keys_[count_] = ordered(bit_cast<int32_t>(value));
    count_ += counts & (value == value);
  }

  CSU_INLINE float take() {
    if (count_ == 0) return 0.f;
    for (int i = 0; i < kBlock; ++i) keys_[count_ + i] = kPadding;
    const int padded = (count_ + kBlock - 1) / kBlock * kBlock, wanted = (count_ + 1) / 2;
    const auto greatest_up_to = [&](int32_t limit) {
      uint32_t gap = UINT32_MAX;  // to a key above the limit, it wraps round and is never the least
      for (int i = 0; i < padded; ++i) {
        const uint32_t own = static_cast<uint32_t>(limit) - keys_[i];
        gap = own < gap ? own : gap;
      }
      return static_cast<int32_t>(limit - gap);
    };
    int32_t low = kPadding, high = greatest_up_to(kPadding - 1);
    for (int i = 0; i < padded; ++i) low = keys_[i] < low ? keys_[i] : low;
    for (int found = 0; low < high && found != wanted;) {
      const auto middle = static_cast<int32_t>((int64_t{low} + high) >> 1);
      found = 0;
      for (int i = 0; i < padded; ++i) found += keys_[i] <= middle;
      high = found >= wanted ? middle : high;
      low = found >= wanted ? low : middle + 1;
    }
    return bit_cast<float>(ordered(greatest_up_to(high)));
  }

 private:
  static constexpr int kBlock = 16;
  static constexpr int32_t kPadding = INT32_MAX;  // a NaN, so above every key

  // A float's bits as an integer of the same order, and back.
  CSU_INLINE static int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

  int32_t keys_[kMost + kBlock];
  int count_ = 0;
};

}  // namespace csu
