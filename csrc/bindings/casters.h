// Reads torch tensors through their Python attributes, so that no module links libtorch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <utility>

#include "common/kernels.h"

namespace csu {

// Leaked on purpose: a static py::object would be released after the interpreter has gone.
inline pybind11::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

inline DType dtype_of(pybind11::handle dtype) {
  const auto named = [](const char* name) {
    return pybind11::object(pybind11::module_::import("torch").attr(name)).release();
  };
  // In DType's order. Filled under the GIL; a guarded static could deadlock around the import.
  static pybind11::handle known[6];
  if (!known[5]) {
    int slot = 0;
    for (const char* name : {"float32", "bfloat16", "float16", "float64", "int64", "bool"}) {
      known[slot++] = named(name);
    }
  }
  for (int slot = 0; slot < 6; ++slot) {
    if (dtype.is(known[slot])) return static_cast<DType>(slot);
  }
  throw pybind11::type_error("no kernel takes this dtype");
}

// With `stacked`, the first dimension counts the views.
inline Views views_of(pybind11::handle tensor, bool stacked) {
  static const pybind11::handle kShape = interned("shape"), kStride = interned("stride"),
                                kDataPtr = interned("data_ptr"), kDtype = interned("dtype");
  Views views;
  if (tensor.is_none()) return views;
  const pybind11::tuple shape = tensor.attr(kShape), stride = tensor.attr(kStride)();
  if (stacked ? shape.size() != 5 : shape.size() > 4) {
    throw pybind11::value_error("a tensor has the wrong number of dimensions for this kernel");
  }
  View& view = views.first;
  view.data = PyLong_AsVoidPtr(tensor.attr(kDataPtr)().ptr());
  view.dtype = dtype_of(tensor.attr(kDtype));
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const bool counts = stacked && dim == 0;
    (counts ? views.count : view.size[dim - stacked]) = shape[dim].cast<int64_t>();
    (counts ? views.stride : view.stride[dim - stacked]) = stride[dim].cast<int64_t>();
  }
  return views;
}

}  // namespace csu

namespace pybind11::detail {

template <>
struct type_caster<csu::View> {
  PYBIND11_TYPE_CASTER(csu::View, const_name("torch.Tensor | None"));

  bool load(handle source, bool) {
    value = csu::views_of(source, false).first;
    return true;
  }
};

template <>
struct type_caster<csu::Views> {
  PYBIND11_TYPE_CASTER(csu::Views, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    value = csu::views_of(source, true);
    return true;
  }
};

template <>
struct type_caster<csu::Context> {
  PYBIND11_TYPE_CASTER(csu::Context, const_name("tuple[int, int, int]"));

  bool load(handle source, bool) {
    std::tie(value.threads, value.device, value.stream) =
        source.cast<std::tuple<int, int, uintptr_t>>();
    return true;
  }
};

}  // namespace pybind11::detail
