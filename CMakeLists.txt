# Builds one Python module, csu_fast._<backend>. A whole module per instruction set keeps the
# linker from sharing an inline function between code that may use AVX-512 and code that may not.
cmake_minimum_required(VERSION 3.24)
project(csu_fast LANGUAGES CXX)

set(CSU_FAST_BACKEND baseline CACHE STRING "baseline, avx2, avx512 or cuda")
set(CSU_FAST_CUDA_ARCH all-major CACHE STRING "nvcc's -arch value")
option(CSU_FAST_SANITIZE "Build a CPU module with ASan and UBSan")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(module _${CSU_FAST_BACKEND})
pybind11_add_module(${module} NO_EXTRAS csrc/bindings/module.cpp)
target_include_directories(${module} PRIVATE csrc)
target_compile_definitions(${module} PRIVATE CSU_FAST_MODULE=${module})

if(CSU_FAST_BACKEND STREQUAL cuda)
  enable_language(CUDA)
  file(GLOB kernels CONFIGURE_DEPENDS csrc/cuda/*.cu)
  target_sources(${module} PRIVATE ${kernels})
  target_compile_definitions(${module} PRIVATE CSU_FAST_CUDA)
  set_target_properties(${module} PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
                                             CUDA_ARCHITECTURES OFF)
  target_compile_options(${module} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-arch=${CSU_FAST_CUDA_ARCH}
                                           --extended-lambda>)
else()
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS csrc/cpu/*.cpp)
  target_sources(${module} PRIVATE ${kernels})
  set(flags_avx2 -mavx2 -mfma -mprfchw)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                   -mprefer-vector-width=512)
  # Without -fno-trapping-math GCC leaves every loop with a floating-point select scalar.
  target_compile_options(${module} PRIVATE -Wall -Wextra -fopenmp-simd -fno-trapping-math
                                           -fno-math-errno -ffp-contract=fast ${flags_${CSU_FAST_BACKEND}})
  if(CSU_FAST_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${module} PRIVATE ${sanitizers} -O1 -g1)
    target_link_options(${module} PRIVATE ${sanitizers})
  elseif(CSU_FAST_BACKEND STREQUAL avx2 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # With 16 registers and short queues, Winograd's sums wait on each other unless reordered.
    set_source_files_properties(
      csrc/cpu/engine/float_convolution.cpp csrc/cpu/engine/weight_gradient.cpp
      PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  endif()
  # The runtime resolves to the copy that torch has loaded, so both share one thread pool.
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${module} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()
