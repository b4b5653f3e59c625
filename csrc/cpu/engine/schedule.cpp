#include "cpu/engine/schedule.h"

#include <unordered_map>

namespace csu::engine {
namespace {

inline int knob(const char* name, int fallback) { auto v = getenv(name); return v ? atoi(v) : fallback; }

// Calls body(n, rows) for each sample that the task covers.
template <class Body>
void for_each_sample(const Task& task, const Body& body) {
  const int64_t per_sample = task.kernel->bands_per_sample(), rows = task.kernel->band_rows();
  for (int64_t band = task.bands.begin; band < task.bands.end;) {
    const int64_t n = band / per_sample, end = std::min(task.bands.end, (n + 1) * per_sample);
    const int64_t last = std::min<int64_t>((end - n * per_sample) * rows, task.kernel->layer.height);
    body(n, Range{band % per_sample * rows, last});
    band = end;
  }
}

// Calls body(value, row) at least once for each row that the task reads.
template <class Body>
void for_each_read(const Task& task, const Body& body) {
  const auto read = [&](const Source& source, int64_t n, Range rows) {
    if (source.samples[n] < 0) return;
    const IndexMap& map = source.transposed ? source.columns : source.rows;
    if (source.transposed) rows = {0, static_cast<int64_t>(map.size())};
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      if (map[y] >= 0) body(source.value, int64_t{source.samples[n]} * source.value->height + map[y]);
    }
  };
  const Kernel& kernel = *task.kernel;
  if (kernel.reduces()) {
    for (const Source& source : kernel.layer.sources) {
      for (size_t n = 0; n < source.samples.size(); ++n) {
        read(source, n, {0, static_cast<int64_t>(source.rows.size())});
      }
    }
    return;
  }
  for_each_sample(task, [&](int64_t n, Range rows) {
    for (const Source& source : kernel.layer.sources) {
      read(source, n, kernel.rows_read(source, rows));
    }
    for (const Step& step : kernel.layer.steps) {
      for (const Source& operand : step.operands) read(operand, n, rows);
    }
  });
}

class Scheduler {
 public:
  Scheduler(const Kernels& kernels, int threads) {
    for (const auto& kernel : kernels) {
      const Layer& layer = kernel->layer;
      const int64_t bands = layer.samples * kernel->bands_per_sample();
      // Enough pixels to repay a barrier and a pass over the weights, and few enough for L2.
      const int64_t pixels = threads * std::max(knob("SP", 1024), knob("SF", 65536) / (layer.channels + kLanes));
      const int64_t strip = ceil_div(pixels, int64_t{layer.width} * kernel->band_rows());
      if (layer.output) producers_[layer.output] = progress_.size();
      progress_.push_back({kernel.get(), bands, kernel->reduces() ? bands : strip});
    }
  }

  std::vector<Task> run() {
    // Results advance side by side, or each would hold on to whole images for the next.
    const auto share_done = [](const Progress* one) { return double(one->done) / one->bands; };
    std::vector<Progress*> results;
    for (Progress& one : progress_) {
      const Value* output = one.kernel->layer.output;
      if (!output || output->saved || one.kernel->reduces()) results.push_back(&one);
    }
    while (!results.empty()) {
      const auto behind = std::min_element(results.begin(), results.end(), [&](auto* a, auto* b) {
        return share_done(a) < share_done(b);
      });
      if ((*behind)->done == (*behind)->bands) break;
      advance(**behind, (*behind)->done + 1);
    }
    return std::move(tasks_);
  }

 private:
  struct Progress {
    const Kernel* kernel;
    int64_t bands, strip, done = 0;
  };

  void advance(Progress& layer, int64_t bands_wanted) {
    while (layer.done < bands_wanted) {
      const int64_t left = layer.bands - layer.done;
      const int64_t size = left < layer.strip * 3 / 2 ? left : layer.strip;
      const Task task{layer.kernel, {layer.done, layer.done + size}};
      for_each_read(task, [&](const Value* value, int64_t row) {
        const auto found = producers_.find(value);
        if (found == producers_.end()) return;  // left by an earlier program
        Progress& producer = progress_[found->second];
        advance(producer, row / value->height * producer.kernel->bands_per_sample() +
                              row % value->height / producer.kernel->band_rows() + 1);
      });
      tasks_.push_back(task);
      layer.done += size;
    }
  }

  std::vector<Progress> progress_;
  std::unordered_map<const Value*, size_t> producers_;
  std::vector<Task> tasks_;
};

}  // namespace

std::vector<Task> order_tasks(const Kernels& kernels, int threads) {
  return Scheduler(kernels, threads).run();
}

std::array<int64_t, 2> place_rows(const std::vector<Task>& tasks) {
  constexpr size_t kUnwritten = -1;
  const auto for_each_write = [](const Task& task, const auto& body) {
    if (Value* value = task.kernel->layer.output) {
      for_each_sample(task, [&](int64_t n, Range rows) {
        for (int64_t y = rows.begin; y < rows.end; ++y) body(value, n * value->height + y);
      });
    }
  };

  std::unordered_map<const Value*, std::vector<size_t>> last_use;
  for (size_t number = 0; number < tasks.size(); ++number) {
    for_each_write(tasks[number], [&](Value* value, int64_t row) {
      value->row_offsets.resize(int64_t{value->samples} * value->height);
      if (value->saved) return;
      auto& uses = last_use.try_emplace(value, value->row_offsets.size(), kUnwritten).first->second;
      uses[row] = number;
    });
    for_each_read(tasks[number], [&](const Value* value, int64_t row) {
      if (const auto found = last_use.find(value); found != last_use.end()) {
        found->second[row] = number;
      }
    });
  }

  std::array<int64_t, 2> ends = {};
  // The row freed last is the likeliest to be in cache.
  std::unordered_map<int64_t, std::vector<int64_t>> free_by_size;
  for (size_t number = 0; number < tasks.size(); ++number) {
    for_each_write(tasks[number], [&](Value* value, int64_t row) {
      std::vector<int64_t>& spare = free_by_size[value->row_floats()];
      if (value->saved || spare.empty()) {
        spare.push_back(ends[value->saved]);
        // An odd number of cache lines keeps a tile's rows out of each other's cache sets.
        ends[value->saved] += (value->row_floats() / kLineFloats | 1) * kLineFloats;
      }
      value->row_offsets[row] = spare.back();
      spare.pop_back();
    });
    const auto release = [&](const Value* value, int64_t row) {
      const auto found = last_use.find(value);
      if (found == last_use.end() || found->second[row] != number) return;
      found->second[row] = kUnwritten;
      free_by_size[value->row_floats()].push_back(value->row_offsets[row]);
    };
    for_each_read(tasks[number], release);
    for_each_write(tasks[number], release);
  }
  // The last vector of a slice of channels may reach past the last row.
  return {ends[0] + kLineFloats, ends[1] + kLineFloats};
}

}  // namespace csu::engine
