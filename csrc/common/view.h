// A borrowed tensor, as kernels see it.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "common/scalar.h"

namespace csu {

enum class DType : int32_t { kFloat32, kBFloat16, kFloat16, kFloat64, kInt64, kBool };

// Up to four dimensions, strides in elements. Missing trailing dimensions have size 1.
struct View {
  void* data = nullptr;  // null: an optional argument that was not given
  DType dtype = DType::kFloat32;
  int64_t size[4] = {1, 1, 1, 1};
  int64_t stride[4] = {0, 0, 0, 0};

  CSU_INLINE bool given() const { return data != nullptr; }
  CSU_INLINE int64_t sample_size() const { return size[1] * size[2] * size[3]; }
  CSU_INLINE int64_t numel() const { return size[0] * sample_size(); }
  CSU_INLINE int64_t offset(int64_t n, int64_t c = 0, int64_t y = 0, int64_t x = 0) const {
    return n * stride[0] + c * stride[1] + y * stride[2] + x * stride[3];
  }
  template <class T>
  CSU_INLINE T* as() const {
    return static_cast<T*>(data);
  }

  CSU_INLINE View moved_by(int64_t elements) const {
    const bool halves = dtype == DType::kBFloat16 || dtype == DType::kFloat16;
    View moved = *this;
    moved.data = as<char>() + elements * (halves ? 2 : dtype == DType::kBool ? 1 : 4);
    return moved;
  }
  // `count` entries of a dimension, from `start` in steps of `step`, which may be negative.
  View sliced(int dim, int64_t start, int64_t count, int64_t step = 1) const {
    View slice = moved_by(start * stride[dim]);
    slice.size[dim] = count;
    slice.stride[dim] *= step;
    return slice;
  }
  View flipped(int dim) const { return sliced(dim, size[dim] - 1, size[dim], -1); }
  View transposed() const {
    View turned = *this;
    std::swap(turned.size[2], turned.size[3]);
    std::swap(turned.stride[2], turned.stride[3]);
    return turned;
  }

  // For the three image dtypes, and for reading masks.
  CSU_INLINE float load(int64_t at) const {
    if (dtype == DType::kFloat32) return as<float>()[at];
    if (dtype == DType::kBool) return as<uint8_t>()[at];
    const uint16_t bits = as<uint16_t>()[at];
    return dtype == DType::kBFloat16 ? from_bfloat16(bits) : from_float16(bits);
  }
  CSU_INLINE void store(int64_t at, float value) const {
    if (dtype == DType::kFloat32) {
      as<float>()[at] = value;
    } else {
      as<uint16_t>()[at] = dtype == DType::kBFloat16 ? to_bfloat16(value) : to_float16(value);
    }
  }
};

// Five dimensions: views of one shape, evenly spaced.
struct Views {
  View first;
  int64_t count = 0, stride = 0;

  CSU_INLINE View operator[](int64_t index) const { return first.moved_by(index * stride); }
};

// Re-indexes the samples of same-shaped views alike, so that the last dimension is long and, for
// the first view, contiguous. Element-wise kernels then serve every layout without a copy.
// With `keep_order`, a sample's elements stay in their logical order.
inline void coalesce(std::initializer_list<View*> views, bool keep_order = false) {
  const View lead = **views.begin();
  const auto joins = [&](int outer, int inner) {
    if (lead.size[outer] == 1 || lead.size[inner] == 1) return true;
    return std::all_of(views.begin(), views.end(), [&](const View* view) {
      return !view->given() || view->stride[outer] == view->stride[inner] * lead.size[inner];
    });
  };
  const auto join = [&](int outer, int inner) {
    for (View* view : views) {
      if (view->size[inner] == 1) view->stride[inner] = view->stride[outer];
      view->size[inner] *= view->size[outer];
      view->size[outer] = 1;
    }
  };
  if (!keep_order && lead.size[1] > 1 && lead.stride[1] < lead.stride[3] &&
      joins(3, 1)) {  // channels-last
    join(3, 1);
    for (View* view : views) {
      std::swap(view->size[1], view->size[3]);
      std::swap(view->stride[1], view->stride[3]);
    }
    return coalesce(views);
  }
  for (int outer : {2, 1}) {
    if (lead.size[outer] == 1) continue;
    if (!joins(outer, 3)) return;
    join(outer, 3);
    return coalesce(views, keep_order);
  }
}

}  // namespace csu
