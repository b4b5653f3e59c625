// Launching on the caller's device and stream, and walking a coalesced view.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/kernels.h"

namespace csu {

constexpr int kBlockThreads = 256;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
  }
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
};

template <class... Parameters, class... Arguments>
void launch(const Context& context, dim3 grid, void (*kernel)(Parameters...),
            Arguments... arguments) {
  const DeviceGuard guard(context.device);
  const auto stream = reinterpret_cast<cudaStream_t>(context.stream);
  kernel<<<grid, kBlockThreads, 0, stream>>>(arguments...);
  check(cudaGetLastError());
}

// Blocks stride along rows in x and over rows in y. At least one block, at most `max_blocks`.
inline dim3 grid_over(const View& shape, int64_t max_blocks = 16384) {
  const int64_t rows = shape.size[0] * shape.size[1] * shape.size[2];
  const int64_t y = clamp<int64_t>(rows, 1, max_blocks);
  const int64_t x = clamp<int64_t>(ceil_div(shape.size[3], kBlockThreads), 1, max_blocks / y);
  return dim3(static_cast<unsigned>(x), static_cast<unsigned>(y));
}

struct Element {
  int64_t n, c, y, x;

  __device__ Element in_sample(int64_t other) const { return {other, c, y, x}; }
  __device__ float read(const View& view) const { return view.load(view.offset(n, c, y, x)); }
  __device__ float read_or(const View& view, float absent) const {
    return view.given() ? read(view) : absent;
  }
  __device__ void write(const View& view, float value) const {
    view.store(view.offset(n, c, y, x), value);
  }
};

// Calls body(element) for this thread's share of a launch on grid_over(shape).
template <class Body>
__device__ void for_each_element(const View& shape, const Body& body) {
  const int64_t rows = shape.size[0] * shape.size[1] * shape.size[2];
  const int64_t first = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    const int64_t plane = row / shape.size[2];
    Element at{plane / shape.size[1], plane % shape.size[1], row % shape.size[2], first};
    for (; at.x < shape.size[3]; at.x += int64_t{gridDim.x} * kBlockThreads) body(at);
  }
}

template <class Body>
__global__ void each_element_kernel(View shape, Body body) {
  for_each_element(shape, body);
}

// Runs body(element), a __device__ lambda, for every element of `shape`.
template <class Body>
void launch_over(const Context& context, const View& shape, Body body) {
  launch(context, grid_over(shape), each_element_kernel<Body>, shape, body);
}

}  // namespace csu
