// Static division of work over torch's OpenMP pool.
#pragma once

#include <algorithm>
#include <cstdint>

namespace csu {

// Calls body(part, begin, end) for up to `parts` even shares of [0, count). The shares depend on
// the arguments alone, never on how many threads the runtime grants.
template <class Body>
void parallel_ranges(int parts, int64_t count, const Body& body) {
  const int64_t used = std::min<int64_t>(parts, count);
  if (used == 0) return;
  if (used == 1) return body(0, int64_t{0}, count);
#pragma omp parallel for schedule(static, 1) num_threads(parts)
  for (int part = 0; part < used; ++part) {
    body(part, count * part / used, count * (part + 1) / used);
  }
}

// Waking a thread costs about as much as a pass over 16k elements.
inline int threads_for(int threads, int64_t elements) {
  return static_cast<int>(std::clamp<int64_t>(elements / 16384, 1, threads));
}

}  // namespace csu
