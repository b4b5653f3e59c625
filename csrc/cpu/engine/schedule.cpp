#include "cpu/engine/schedule.h"

#include <map>
#include <numeric>
#include <unordered_map>

namespace csu::engine {
namespace {

// Some rows of one sample, and which half of which group computes them.
struct Piece {
  int64_t n;
  Range rows;
  int team;
};

template <class Body>
void for_each_piece(const Task& task, int groups, const Body& body) {
  const Kernel& kernel = *task.kernel;
  const int64_t per_sample = kernel.bands_per_sample(), rows = kernel.band_rows();
  if (kernel.is_joint()) groups = 1;
  for (int half = 0; half < 2; ++half) {
    const Range bands = task.bands[half];
    for (int64_t band = bands.begin; band < bands.end;) {
      const int64_t n = band / per_sample, end = std::min(bands.end, (n + 1) * per_sample);
      const int64_t last = std::min<int64_t>((end - n * per_sample) * rows, kernel.layer.height);
      for (int group = 0; group < groups; ++group) {
        body(Piece{n * groups + group, {band % per_sample * rows, last}, 2 * group + half});
      }
      band = end;
    }
  }
}

template <class Body>
void for_each_source(const Layer& layer, const Body& body) {
  for (const Source& source : layer.sources) body(source);
  for (const Source& addend : layer.addends) body(addend);
  for (const Step& step : layer.steps) {
    for (const Source& operand : step.operands) body(operand);
  }
}

// Calls body(value, row, team) at least once for each row that the task reads.
template <class Body>
void for_each_read(const Task& task, int groups, const Body& body) {
  const auto read = [&](const Source& source, int64_t n, Range rows, int team) {
    if (source.samples[n] < 0) return;
    const IndexMap& map = source.transposed ? source.columns : source.rows;
    if (source.transposed) rows = {0, static_cast<int64_t>(map.size())};
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      if (map[y] >= 0)
        body(source.value, int64_t{source.samples[n]} * source.value->height + map[y], team);
    }
  };
  const Kernel& kernel = *task.kernel;
  if (kernel.is_joint()) {
    for_each_source(kernel.layer, [&](const Source& source) {
      for (size_t n = 0; n < source.samples.size(); ++n) {
        read(source, n, {0, static_cast<int64_t>(source.rows.size())}, 0);
      }
    });
    return;
  }
  for_each_piece(task, groups, [&](const Piece& piece) {
    for (const auto* sources : {&kernel.layer.sources, &kernel.layer.addends}) {
      for (const Source& source : *sources)
        read(source, piece.n, kernel.rows_read(source, piece.rows), piece.team);
    }
    for (const Step& step : kernel.layer.steps) {
      for (const Source& operand : step.operands) read(operand, piece.n, piece.rows, piece.team);
    }
  });
}

// Calls body(value, row, team) for each row that the task writes.
template <class Body>
void for_each_write(const Task& task, int groups, const Body& body) {
  if (Value* value = task.kernel->layer.output) {
    for_each_piece(task, groups, [&](const Piece& piece) {
      for (int64_t y = piece.rows.begin; y < piece.rows.end; ++y) {
        body(value, piece.n * value->height + y, piece.team);
      }
    });
  }
}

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

struct Region {
  int64_t start = 0, floats = 0;
  std::map<int64_t, std::vector<int64_t>> spare;  // by length

  int64_t take(int64_t length) {
    std::vector<int64_t>& rows = spare[length];
    if (rows.empty()) {
      rows.push_back(floats);
      // An odd number of cache lines keeps a tile's rows out of each other's cache sets.
      floats += (length / kLineFloats | 1) * kLineFloats;
    }
    const int64_t offset = rows.back();
    rows.pop_back();
    return offset;
  }
};

// `row_members` is how many workers of a team share out the rows of a task.
std::array<int64_t, 2> place_rows(const std::vector<Task>& tasks, int groups, int row_members) {
  constexpr size_t kUnwritten = -1;
  std::unordered_map<const Value*, std::vector<size_t>> last_use;
  for (size_t number = 0; number < tasks.size(); ++number) {
    for_each_write(tasks[number], groups, [&](Value* value, int64_t row, int) {
      value->row_offsets.resize(int64_t{value->samples} * value->height);
      // Every group reads a joint kernel's rows, so none may reuse them.
      if (value->saved || tasks[number].kernel->is_joint()) return;
      auto& uses = last_use.try_emplace(value, value->row_offsets.size(), kUnwritten).first->second;
      uses[row] = number;
    });
    for_each_read(tasks[number], groups, [&](const Value* value, int64_t row, int) {
      if (const auto found = last_use.find(value); found != last_use.end()) {
        found->second[row] = number;
      }
    });
  }

  // Each worker has a region of its own in each arena, or its prefetches would take others' lines.
  // A row goes back to that region, where the one freed last is the likeliest to be cached.
  std::map<std::array<int64_t, 3>, Region> regions;
  std::unordered_map<Value*, std::vector<Region*>> homes;
  for (size_t number = 0; number < tasks.size(); ++number) {
    const Task& task = tasks[number];
    std::vector<int64_t> rows(2 * groups), placed(2 * groups);
    for_each_write(task, groups, [&](Value*, int64_t, int team) { ++rows[team]; });
    for_each_write(task, groups, [&](Value* value, int64_t row, int team) {
      const int64_t member = placed[team]++ * row_members / rows[team];
      // A joint kernel has no one team, and so may not take a team's spare rows.
      Region& region = regions[{value->saved, task.kernel->is_joint() ? -1 : team, member}];
      homes.try_emplace(value, value->row_offsets.size()).first->second[row] = &region;
      value->row_offsets[row] = region.take(value->row_floats());
    });
    const auto release = [&](const Value* value, int64_t row, int) {
      const auto found = last_use.find(value);
      if (found == last_use.end() || found->second[row] != number) return;
      found->second[row] = kUnwritten;
      homes[const_cast<Value*>(value)][row]->spare[value->row_floats()].push_back(
          value->row_offsets[row]);
    };
    for_each_read(task, groups, release);
    for_each_write(task, groups, release);
  }

  std::array<int64_t, 2> ends = {};
  for (auto& [key, region] : regions) {
    region.start = ends[key[0]];
    // Saved rows are met too seldom to need a gap, but the last vector of a slice of channels may
    // reach past its row.
    ends[key[0]] += region.floats + (key[0] ? kLineFloats : kGapFloats);
  }
  for (auto& [value, of_row] : homes) {
    for (size_t row = 0; row < of_row.size(); ++row) {
      if (of_row[row]) value->row_offsets[row] += of_row[row]->start;
    }
  }
  return ends;
}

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

// Where each team is one worker. A row is cold if that has gone through much since it last met it.
std::vector<ColdRows> find_cold_rows(const std::vector<Task>& tasks, Division division) {
  const int64_t kCachedFloats = 10 << 18, kFloatsAhead = 1 << 19;
  struct Walk {
    int64_t floats = 0;
    std::unordered_map<int64_t, int64_t> last_met[2];  // by arena and offset
  };
  std::vector<Walk> walks(division.groups * division.halves);
  std::vector<ColdRows> all(walks.size());
  for (const Task& task : tasks) {
    const auto meet = [&](const Value* value, int64_t row, int team) {
      const int worker = team % 2 * division.groups + team / 2;
      Walk& walk = walks[worker];
      const int64_t offset = value->row_offsets[row];
      const auto [last, first_time] = walk.last_met[value->saved].try_emplace(offset);
      if (first_time ? value->saved : walk.floats - last->second > kCachedFloats) {
        all[worker].rows.push_back({value->saved, offset, value->row_floats()});
      }
      last->second = walk.floats += value->row_floats();
    };
    if (!task.kernel->is_joint()) {
      for_each_read(task, division.groups, meet);
      for_each_write(task, division.groups, meet);
    }
    for (ColdRows& cold : all) cold.to_fetch.push_back({int64_t(cold.rows.size()), 0});
  }
  for (auto& [rows, to_fetch] : all) {
    int64_t begin = 0, end = 0, floats = 0;
    for (Range& range : to_fetch) {
      for (; begin < range.begin; ++begin) floats -= rows[begin].floats;
      for (; end < int64_t(rows.size()) && floats < kFloatsAhead; ++end) floats += rows[end].floats;
      range.end = end;
    }
  }
  return all;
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
