#include "cpu/engine/schedule.h"

#include <numeric>
#include <unordered_map>

namespace csu::engine {
namespace {

class Scheduler {
 public:
  Scheduler(const Kernels& kernels, int64_t strip_scale, Division division)
      : groups_(division.groups) {
    for (const auto& kernel : kernels) {
      const Layer& layer = kernel->layer;
      const int64_t samples = kernel->is_joint() ? layer.samples : layer.samples / groups_;
      const int64_t bands = samples * kernel->bands_per_sample();
      const int64_t middle = division.halves == 2 && !kernel->is_joint() ? bands / 2 : 0;
      // Enough pixels to repay a barrier and a pass over the weights, and few enough for L2.
      // Training goes to memory anyway, so it takes longer strips.
      const int64_t pixels =
          strip_scale * std::max(layer.learning ? 4096 : 1024, 32768 / (layer.channels + kLanes));
      const int64_t strip = ceil_div(pixels, kernel->band_pixels());
      if (layer.output) producers_[layer.output] = progress_.size();
      progress_.push_back(
          {kernel.get(), middle, bands - middle, kernel->runs_whole() ? bands : strip});
    }
    for (Progress& one : progress_) {
      const Layer& layer = one.kernel->layer;
      one.stands_alone = true;
      for_each_source(layer,
                      [&](const Source& source) { one.stands_alone &= source.value->saved; });
      if (layer.kind != "weight_gradient") continue;
      progress_[producers_.at(layer.sources.back().value)].followers.push_back(&one);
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
  // In bands from `middle` on. As many before it are done too, as far as there are any.
  struct Progress {
    const Kernel* kernel;
    int64_t middle, bands, strip, done = 0;
    bool under_way = false;
    bool stands_alone = false;  // it reads only what an earlier program left
    // Weight gradients, which nothing waits for. They take each strip while it is in cache.
    std::vector<Progress*> followers = {};
  };

  static Task next_task(const Progress& layer) {
    const int64_t left = layer.bands - layer.done, middle = layer.middle;
    const int64_t next = layer.done + (left < layer.strip * 3 / 2 ? left : layer.strip);
    const Range below{middle + layer.done, middle + next};
    const Range above{middle - std::min(middle, next), middle - std::min(middle, layer.done)};
    return {layer.kernel, {below, above}, true};
  }

  // Calls body(producer, bands) with how far each must have come for a task.
  template <class Body>
  void for_each_need(const Task& task, const Body& body) {
    for_each_read(task, groups_, [&](const Value* value, int64_t row, int) {
      const auto found = producers_.find(value);
      if (found == producers_.end()) return;  // left by an earlier program
      Progress& producer = progress_[found->second];
      const int64_t band = row / value->height / groups_ * producer.kernel->bands_per_sample() +
                           row % value->height / producer.kernel->band_rows();
      body(producer, std::max(band + 1 - producer.middle, producer.middle - band));
    });
  }

  void advance(Progress& layer, int64_t bands_wanted) {
    while (layer.done < bands_wanted) {
      const Task task = next_task(layer);
      layer.under_way = true;
      for_each_need(task, [&](Progress& producer, int64_t bands) { advance(producer, bands); });
      tasks_.push_back(task);
      layer.done += task.bands[0].size();
      layer.under_way = false;
      for (Progress* follower : layer.followers) {
        while (is_ready(*follower, layer)) advance(*follower, follower->done + 1);
      }
    }
  }

  // Whether a follower's next strip needs no more of its leader, nor of any layer under way.
  bool is_ready(const Progress& layer, const Progress& leader) {
    bool ready = layer.done < layer.bands && !layer.under_way;
    if (!ready) return false;
    for_each_need(next_task(layer), [&](const Progress& producer, int64_t bands) {
      ready &= producer.done >= bands ||
               (&producer != &leader && producer.stands_alone && !producer.under_way);
    });
    return ready;
  }

  const int groups_;
  std::vector<Progress> progress_;
  std::unordered_map<const Value*, size_t> producers_;
  std::vector<Task> tasks_;
};

// Where each team is one worker, they need meet only before and after a task that reads another
// team's rows.
void drop_needless_waits(std::vector<Task>& tasks, int groups) {
  std::unordered_map<const Value*, std::vector<int>> writers;
  bool previous_crosses = true;
  for (Task& task : tasks) {
    bool crosses = task.kernel->is_joint();
    for_each_read(task, groups, [&](const Value* value, int64_t row, int team) {
      const auto found = writers.find(value);
      crosses |= found != writers.end() && found->second[row] != team;
    });
    if (!task.kernel->is_joint()) {
      for_each_write(task, groups, [&](const Value* value, int64_t row, int team) {
        writers.try_emplace(value, int64_t{value->samples} * value->height).first->second[row] =
            team;
      });
    }
    task.waits = crosses || previous_crosses;
    previous_crosses = crosses;
  }
}

Division divide(const Kernels& kernels, int threads) {
  // Below these sizes the halves come out uneven, and the columns' seams cost more than they save.
  constexpr int kRowsToHalve = 320, kColumnsEach = 160;
  int groups = threads;
  int64_t rows = 0, columns = 0;
  for (const auto& kernel : kernels) {
    const Layer& layer = kernel->layer;
    if (!kernel->is_joint()) {
      groups = std::gcd(groups, layer.samples);
    } else if (!layer.sources.empty()) {
      groups = std::gcd<int, int>(groups, layer.sources[0].samples.size());
    }
    rows = std::max<int64_t>(rows, layer.height);
    columns = std::max<int64_t>(columns, layer.width);
  }
  const int halves = threads / groups % 2 == 0 && rows >= kRowsToHalve ? 2 : 1;
  const int members = threads / groups / halves;
  return {groups, halves, members > 1 && columns >= kColumnsEach * members};
}

}  // namespace

Schedule make_schedule(const Kernels& kernels, int threads) {
  const Division division = divide(kernels, threads);
  const int members = threads / division.groups / division.halves;
  const int row_members = division.splits_columns ? 1 : members;
  // Workers that split rows keep their own only if a strip is the whole image.
  std::vector<Task> tasks =
      Scheduler(kernels, members * (row_members > 1 ? 32 : 1), division).run();
  if (members == 1) drop_needless_waits(tasks, division.groups);
  const std::array<int64_t, 2> arena_floats = place_rows(tasks, division.groups, row_members);
  std::vector<ColdRows> cold;
  if (members == 1) cold = find_cold_rows(tasks, division);
  return {division, std::move(tasks), arena_floats, std::move(cold)};
}

}  // namespace csu::engine
