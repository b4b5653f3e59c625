#include "cpu/engine/placement.h"

#include <map>
#include <unordered_map>

namespace csu::engine {
namespace {

// A row is cold if its worker has gone through this much since it last met it. Further ahead than
// kFloatsAhead, it would be cold again when it is needed.
constexpr int64_t kCachedFloats = 10 << 18, kFloatsAhead = 2 << 18;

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

}  // namespace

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
  std::unordered_map<const Value*, std::vector<Region*>> homes;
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
      homes[value][row]->spare[value->row_floats()].push_back(value->row_offsets[row]);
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
  for (const Task& task : tasks) {
    for_each_write(task, groups, [&](Value* value, int64_t row, int) {
      value->row_offsets[row] += homes[value][row]->start;
    });
  }
  return ends;
}

std::vector<ColdRows> find_cold_rows(const std::vector<Task>& tasks, Division division) {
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

}  // namespace csu::engine
