#include "cpu/engine/program.h"

#include <stdexcept>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace csu::engine {
namespace {

std::unique_ptr<Kernel> make_kernel(const Layer& layer) {
  for (auto make : {convolution_kernel, normalisation_kernel, resampling_kernel, transfer_kernel}) {
    if (auto kernel = make(layer)) return kernel;
  }
  throw std::invalid_argument("no layer is called " + layer.kind);
}

// This thread's number, and how many the runtime granted.
std::pair<int, int> place_in_team() {
#ifdef _OPENMP
  return {omp_get_thread_num(), omp_get_num_threads()};
#else
  return {0, 1};
#endif
}

}  // namespace

Program::Program(std::vector<std::shared_ptr<Value>> values, std::vector<Layer> layers, int threads)
    : values_(std::move(values)), layers_(std::move(layers)), threads_(threads) {
  int64_t longest_row = 0, most_channels = 0;
  for (const Layer& layer : layers_) {
    const Kernel& kernel = *kernels_.emplace_back(make_kernel(layer));
    scratch_floats_ = std::max(scratch_floats_, round_up(kernel.scratch_floats(), kLineFloats));
    kept_floats_ += round_up(kernel.kept_floats(), kLineFloats);
    for (const Source& source : layer.sources) {
      most_channels = std::max<int64_t>(most_channels, source.channels);
    }
  }
  for (const auto& value : values_) longest_row = std::max(longest_row, value->row_floats());
  zeros_.resize(longest_row + most_channels + kLanes);
  tasks_ = order_tasks(kernels_, threads);
  arena_floats_ = place_rows(tasks_);
}

void Program::run(View work, View saved, View kept, const std::vector<View>& tensors) {
  if (work.numel() < work_floats() || kept.numel() < kept_floats() ||
      (saved.given() && saved.numel() < saved_floats())) {
    throw std::invalid_argument("a buffer is too small for this program");
  }
  const std::lock_guard lock(running_);
  float* next = kept.as<float>();
  for (const auto& kernel : kernels_) {
    kernel->kept = next;
    next += round_up(kernel->kept_floats(), kLineFloats);
  }
#pragma omp parallel num_threads(threads_)
  {
    const auto [index, count] = place_in_team();
    float *passing = work.as<float>(), *scratch = passing + arena_floats_[0];
    const Worker worker{index,          count,   {passing, saved.as<float>()}, zeros_.data(),
                        tensors.data(), scratch, scratch_floats_};
    for (size_t i = index; i < kernels_.size(); i += count) kernels_[i]->inspect(worker);
    worker.wait_for_all();
    for (const auto& kernel : kernels_) kernel->prepare(worker);
    for (const Task& task : tasks_) {
      worker.wait_for_all();
      task.kernel->run(worker, task.bands);
    }
  }
}

}  // namespace csu::engine
