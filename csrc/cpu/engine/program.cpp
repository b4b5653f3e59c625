#include "cpu/engine/program.h"

#include <stdexcept>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace csu::engine {
namespace {

std::unique_ptr<Kernel> make_kernel(const Layer& layer) {
  for (auto make : {thin_convolution_kernel, few_tile_convolution_kernel, short_convolution_kernel,
                    float_convolution_kernel, weight_gradient_kernel, normalisation_kernel,
                    resampling_kernel, shuffle_kernel, transfer_kernel}) {
    if (auto kernel = make(layer)) return kernel;
  }
  throw std::invalid_argument("no layer is called " + layer.kind);
}

Kernels make_kernels(const std::vector<Layer>& layers) {
  Kernels kernels;
  for (const Layer& layer : layers) {
    kernels.push_back(make_kernel(layer));
    kernels.back()->number = kernels.size() - 1;
  }
  return kernels;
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
    : values_(std::move(values)),
      layers_(std::move(layers)),
      threads_(threads),
      kernels_(make_kernels(layers_)),
      schedule_(make_schedule(kernels_, threads)) {
  // Further along a row that workers share lie the pixels of another.
  lead_ = schedule_.division.splits_columns ? 0 : 1024;
  int64_t longest_row = 0, most_channels = 0;
  for (const auto& kernel : kernels_) {
    scratch_floats_ =
        std::max(scratch_floats_, round_up(kernel->scratch_floats(), kLineFloats) + kGapFloats);
    staged_floats_ =
        std::max(staged_floats_, round_up(kernel->staged_floats(threads), kLineFloats));
    kept_floats_ += round_up(kernel->kept_floats(threads), kLineFloats);
    for (const Source& source : kernel->layer.sources) {
      most_channels = std::max<int64_t>(most_channels, source.channels);
    }
  }
  for (const auto& value : values_) longest_row = std::max(longest_row, value->row_floats());
  zeros_.resize(longest_row + most_channels + kLanes);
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
    next += round_up(kernel->kept_floats(threads_), kLineFloats);
  }
  float *passing = work.as<float>(), *staged = passing + schedule_.arena_floats[0];
  std::vector<Lookahead> lookaheads(threads_);
#pragma omp parallel num_threads(threads_)
  {
    // If the runtime grants too few threads, each plays several workers in turn.
    const auto [index, granted] = place_in_team();
    const auto on_workers = [&, index = index, granted = granted](bool waits, const auto& body) {
      if (waits) {
#pragma omp barrier
      }
      for (int number = index; number < threads_; number += granted) {
        body(Worker{number,
                    threads_,
                    schedule_.division,
                    {passing, saved.as<float>()},
                    zeros_.data(),
                    tensors.data(),
                    staged,
                    staged + staged_floats_,
                    scratch_floats_,
                    lead_,
                    lookaheads[number]});
      }
    };
    on_workers(false, [&](const Worker& worker) {
      for (size_t i = worker.index; i < kernels_.size(); i += threads_)
        kernels_[i]->inspect(worker);
    });
    on_workers(true, [&](const Worker& worker) {
      for (const auto& kernel : kernels_) kernel->prepare(worker);
    });
    for (const Task& task : schedule_.tasks) {
      const bool stages = task.kernel->staged_floats(threads_) > 0;
      if (stages) on_workers(true, [&](const Worker& worker) { task.kernel->stage(worker); });
      on_workers(task.waits || stages, [&](Worker worker) {
        if (task.kernel->is_joint()) worker.division.halves = 1, worker.lead = 0;
        if (!schedule_.cold.empty()) {
          const ColdRows& cold = schedule_.cold[worker.index];
          const Range rows = cold.to_fetch[&task - schedule_.tasks.data()];
          worker.lookahead.allow(worker.arenas, cold.rows.data() + rows.begin,
                                 cold.rows.data() + rows.end);
        }
        task.kernel->run(worker, task.bands[worker.half()]);
      });
      if (stages) on_workers(true, [&](const Worker& worker) { task.kernel->unstage(worker); });
      if (!task.kernel->is_joint()) continue;
      on_workers(true, [&](const Worker& worker) {
        if (worker.index == 0) task.kernel->combine(worker);
      });
    }
    on_workers(true, [&](const Worker& worker) {
      for (const auto& kernel : kernels_) kernel->finish(worker);
    });
  }
}

}  // namespace csu::engine
