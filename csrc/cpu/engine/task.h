// A strip of one layer, and the rows that it reads and writes.
#pragma once

#include "cpu/engine/kernel.h"

namespace csu::engine {

struct Task {
  const Kernel* kernel;
  std::array<Range, 2> bands;  // of each half
  bool waits;                  // for every worker to finish the tasks before it
};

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

}  // namespace csu::engine
