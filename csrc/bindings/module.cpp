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
#define CSU_KERNEL(name) module.def(#name, csu::name, py::call_guard<py::gil_scoped_release>())
  CSU_KERNEL(add_noise);
  CSU_KERNEL(blind2unblind_gather);
  CSU_KERNEL(blind2unblind_masks);
  CSU_KERNEL(blind2unblind_scatter);
  CSU_KERNEL(blind_spot_mask);
  CSU_KERNEL(cyclic_shift_pairs);
  CSU_KERNEL(dct_mask_spectrum);
  CSU_KERNEL(dct_reorder);
  CSU_KERNEL(dihedral_sum);
  CSU_KERNEL(dihedral_transforms);
  CSU_KERNEL(neighbour_subsample);
  CSU_KERNEL(neighbour_subsample_backward);
  CSU_KERNEL(pixel_loss);
  CSU_KERNEL(pixel_loss_backward);
  CSU_KERNEL(sample_patches);
  CSU_KERNEL(softmax_weighted_sum);
  CSU_KERNEL(softmax_weighted_sum_backward);
#ifndef CSU_FAST_CUDA
  CSU_KERNEL(dct_mask);
  CSU_KERNEL(orthogonalise);
  module.def("instruction_sets", instruction_sets);
  csu::engine::bind_engine(module);
#endif
}
