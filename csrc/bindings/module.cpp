// The Python module of one back end. Every back end has the same ops.
#include "bindings/casters.h"
#ifndef CSU_FAST_CUDA
#include "bindings/engine.h"
#endif

namespace py = pybind11;

#ifndef CSU_FAST_CUDA
namespace {

// What this processor and its operating system can run, fastest first. Ask the baseline module.
py::list instruction_sets() {
  py::list names;
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    names.append("avx512");
  }
  if (avx2) names.append("avx2");
#endif
  names.append("baseline");
  return names;
}

}  // namespace
#endif

PYBIND11_MODULE(CSU_FAST_MODULE, module) {
  const py::call_guard<py::gil_scoped_release> without_gil;
  module.def("cyclic_shift_pairs", csu::cyclic_shift_pairs, without_gil);
  module.def("niau_loss_forward", csu::niau_loss_forward, without_gil);
  module.def("niau_loss_backward", csu::niau_loss_backward, without_gil);
  module.def("sample_patches", csu::sample_patches, without_gil);
#ifndef CSU_FAST_CUDA
  module.def("instruction_sets", instruction_sets);
  csu::engine::bind_engine(module);
#endif
}
