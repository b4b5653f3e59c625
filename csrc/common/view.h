// A borrowed tensor, as kernels see it.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "common/scalar.h"

namespace csu {

enum class DType : int32_t { kFloat32, kBFloat16, kFloat16, kFloat64, kInt64 };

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

  // For the three image dtypes.
  CSU_INLINE float load(int64_t at) const {
    if (dtype == DType::kFloat32) return as<float>()[at];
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

// Re-indexes the samples of same-shaped views alike, so that the last dimension is long and, for
// the first view, contiguous. Element-wise kernels then serve every layout without a copy.
inline void coalesce(std::initializer_list<View*> views) {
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
  if (lead.size[1] > 1 && lead.stride[1] < lead.stride[3] && joins(3, 1)) {  // channels-last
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
    return coalesce(views);
  }
}

}  // namespace csu
