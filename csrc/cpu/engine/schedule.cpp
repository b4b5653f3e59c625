#include "cpu/engine/schedule.h"

#include <map>
#include <numeric>
#include <unordered_map>

namespace csu::engine {
namespace {

// Calls body(n, rows) for each sample that the task covers.
template <class Body>
void for_each_sample(const Task& task, int groups, const Body& body) {
  const Kernel& kernel = *task.kernel;
  const int64_t per_sample = kernel.bands_per_sample(), rows = kernel.band_rows();
  if (kernel.is_joint()) groups = 1;
  for (int64_t band = task.bands.begin; band < task.bands.end;) {
    const int64_t n = band / per_sample, end = std::min(task.bands.end, (n + 1) * per_sample);
    const int64_t last = std::min<int64_t>((end - n * per_sample) * rows, kernel.layer.height);
    for (int group = 0; group < groups; ++group) {
      body(n * groups + group, Range{band % per_sample * rows, last});
    }
    band = end;
  }
}

// Calls body(value, row) at least once for each row that the task reads.
template <class Body>
void for_each_read(const Task& task, int groups, const Body& body) {
  const auto read = [&](const Source& source, int64_t n, Range rows) {
    if (source.samples[n] < 0) return;
    const IndexMap& map = source.transposed ? source.columns : source.rows;
    if (source.transposed) rows = {0, static_cast<int64_t>(map.size())};
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      if (map[y] >= 0)
        body(source.value, int64_t{source.samples[n]} * source.value->height + map[y]);
    }
  };
  const Kernel& kernel = *task.kernel;
  if (kernel.is_joint()) {
    for (const Source& source : kernel.layer.sources) {
      for (size_t n = 0; n < source.samples.size(); ++n) {
        read(source, n, {0, static_cast<int64_t>(source.rows.size())});
      }
    }
    return;
  }
  for_each_sample(task, groups, [&](int64_t n, Range rows) {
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
  Scheduler(const Kernels& kernels, int64_t strip_scale, int groups) : groups_(groups) {
    for (const auto& kernel : kernels) {
      const Layer& layer = kernel->layer;
      const int64_t bands = ceil_div(layer.samples, groups) * kernel->bands_per_sample();
      // Enough pixels to repay a barrier and a pass over the weights, and few enough for L2.
      // Training goes to memory anyway, so it takes longer strips.
      const int64_t pixels =
          strip_scale * std::max(layer.learning ? 4096 : 1024, 32768 / (layer.channels + kLanes));
      const int64_t strip = ceil_div(pixels, int64_t{layer.width} * kernel->band_rows());
      if (layer.output) producers_[layer.output] = progress_.size();
      progress_.push_back({kernel.get(), bands, kernel->runs_whole() ? bands : strip});
    }
  }

  std::vector<Task> run() {
    // Results advance side by side, or each would hold on to whole images for the next.
    const auto share_done = [](const Progress* one) { return double(one->done) / one->bands; };
    std::vector<Progress*> results;
    for (Progress& one : progress_) {
      const Value* output = one.kernel->layer.output;
      if (!output || output->saved || one.kernel->runs_whole()) results.push_back(&one);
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
      const Task task{layer.kernel, {layer.done, layer.done + size}, true};
      for_each_read(task, groups_, [&](const Value* value, int64_t row) {
        const auto found = producers_.find(value);
        if (found == producers_.end()) return;  // left by an earlier program
        Progress& producer = progress_[found->second];
        advance(producer, row / value->height / groups_ * producer.kernel->bands_per_sample() +
                              row % value->height / producer.kernel->band_rows() + 1);
      });
      tasks_.push_back(task);
      layer.done += size;
    }
  }

  const int groups_;
  std::vector<Progress> progress_;
  std::unordered_map<const Value*, size_t> producers_;
  std::vector<Task> tasks_;
};

std::array<int64_t, 2> place_rows(const std::vector<Task>& tasks, int groups) {
  constexpr size_t kUnwritten = -1;
  const auto for_each_write = [=](const Task& task, const auto& body) {
    if (Value* value = task.kernel->layer.output) {
      for_each_sample(task, groups, [&](int64_t n, Range rows) {
        for (int64_t y = rows.begin; y < rows.end; ++y) body(value, n * value->height + y);
      });
    }
  };

  std::unordered_map<const Value*, std::vector<size_t>> last_use;
  for (size_t number = 0; number < tasks.size(); ++number) {
    for_each_write(tasks[number], [&](Value* value, int64_t row) {
      value->row_offsets.resize(int64_t{value->samples} * value->height);
      // Every group reads a joint kernel's rows, so none may reuse them.
      if (value->saved || tasks[number].kernel->is_joint()) return;
      auto& uses = last_use.try_emplace(value, value->row_offsets.size(), kUnwritten).first->second;
      uses[row] = number;
    });
    for_each_read(tasks[number], groups, [&](const Value* value, int64_t row) {
      if (const auto found = last_use.find(value); found != last_use.end()) {
        found->second[row] = number;
      }
    });
  }

  std::array<int64_t, 2> ends = {};
  // The row freed last is the likeliest to be in cache.
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> free_rows;
  const auto spares_for = [&](const Value* value, int64_t row) -> std::vector<int64_t>& {
    return free_rows[{value->row_floats(), row / value->height % groups}];
  };
  for (size_t number = 0; number < tasks.size(); ++number) {
    for_each_write(tasks[number], [&](Value* value, int64_t row) {
      std::vector<int64_t>& spare = spares_for(value, row);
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
      spares_for(value, row).push_back(value->row_offsets[row]);
    };
    for_each_read(tasks[number], groups, release);
    for_each_write(tasks[number], release);
  }
  // The last vector of a slice of channels may reach past the last row.
  return {ends[0] + kLineFloats, ends[1] + kLineFloats};
}

// Whether no layer reads another group's samples. Every group may read a value of one sample,
// which only a joint kernel can have made.
bool groups_are_independent(const Kernels& kernels, int groups) {
  const auto stays = [&](const Source& source) {
    for (size_t n = 0; n < source.samples.size() && source.value->samples > 1; ++n) {
      if (source.samples[n] >= 0 && (source.samples[n] - int64_t(n)) % groups != 0) return false;
    }
    return true;
  };
  return std::all_of(kernels.begin(), kernels.end(), [&](const auto& kernel) {
    const Layer& layer = kernel->layer;
    return std::all_of(layer.sources.begin(), layer.sources.end(), stays) &&
           std::all_of(layer.steps.begin(), layer.steps.end(), [&](const Step& step) {
             return std::all_of(step.operands.begin(), step.operands.end(), stays);
           });
  });
}

}  // namespace

Schedule make_schedule(const Kernels& kernels, int threads) {
  int groups = threads;
  for (const auto& kernel : kernels) {
    const Layer& layer = kernel->layer;
    if (!kernel->is_joint()) {
      groups = std::gcd(groups, layer.samples);
    } else if (!layer.sources.empty()) {
      groups = std::gcd<int, int>(groups, layer.sources[0].samples.size());
    }
  }
  const int members = threads / groups;
  const bool splits_columns = std::any_of(kernels.begin(), kernels.end(), [&](const auto& kernel) {
    return members == 1 || kernel->layer.width >= 48 * members;
  });
  // Workers that split rows keep their own only if a strip is the whole image.
  std::vector<Task> tasks = Scheduler(kernels, members * (splits_columns ? 1 : 16), groups).run();
  if (groups == threads && groups_are_independent(kernels, groups)) {
    for (size_t i = 1; i < tasks.size(); ++i) {
      tasks[i].waits = tasks[i].kernel->is_joint() || tasks[i - 1].kernel->is_joint();
    }
  }
  const std::array<int64_t, 2> arena_floats = place_rows(tasks, groups);
  return {groups, splits_columns, std::move(tasks), arena_floats};
}

}  // namespace csu::engine
