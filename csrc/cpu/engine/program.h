// A planned sequence of layers, for fixed shapes.
#pragma once

#include <mutex>

#include "cpu/engine/schedule.h"

namespace csu::engine {

class Program {
 public:
  // `values` owns all that the layers point to.
  Program(std::vector<std::shared_ptr<Value>> values, std::vector<Layer> layers, int threads);

  int64_t work_floats() const {
    return schedule_.arena_floats[0] + staged_floats_ + threads_ * scratch_floats_;
  }
  int64_t saved_floats() const { return schedule_.arena_floats[1]; }
  int64_t kept_floats() const { return kept_floats_; }

  // `kept` holds the transformed weights, and must be the same buffer every time.
  void run(View work, View saved, View kept, const std::vector<View>& tensors);

 private:
  const std::vector<std::shared_ptr<Value>> values_;
  const std::vector<Layer> layers_;
  const int threads_;
  const Kernels kernels_;
  const Schedule schedule_;
  int64_t scratch_floats_ = 0, staged_floats_ = 0, kept_floats_ = 0;
  int64_t lead_ = 0;
  std::vector<float> zeros_;
  std::mutex running_;
};

}  // namespace csu::engine
