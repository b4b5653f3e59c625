// Small dense matrices and their product.
#pragma once

#include "cpu/engine/gemm.h"

namespace csu {

using engine::kLanes;

// Rows are padded to whole vectors.
struct Matrix {
  int64_t pitch;
  std::vector<float> values;

  Matrix(int64_t rows = 0, int64_t columns = 0)
      : pitch(engine::round_up(columns, kLanes) + kLanes), values(rows * pitch + kLanes) {}
  float* operator[](int64_t row) { return aligned() + row * pitch; }
  const float* operator[](int64_t row) const { return const_cast<Matrix&>(*this)[row]; }

 private:
  float* aligned() {
    return values.data() + (-reinterpret_cast<uintptr_t>(values.data()) / sizeof(float)) % kLanes;
  }
};

template <int kRows, int kVectors>
void multiply_block(const float* a, int64_t a_pitch, const float* b, int64_t b_pitch, int64_t depth,
                    float* out, int64_t out_pitch) {
  engine::Vector sums[kRows][kVectors] = {};
  for (int64_t k = 0; k < depth; ++k, b += b_pitch) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        sums[row][v] += a[row * a_pitch + k] * engine::load(b + v * kLanes);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      engine::store(out + row * out_pitch + v * kLanes, sums[row][v]);
  }
}

// out = a · b, on their leading rows and columns.
inline void multiply(const Matrix& a, const Matrix& b, int64_t rows, int64_t depth, int64_t columns,
                     Matrix& out) {
  for (const engine::Panel& panel : engine::split_into_panels(engine::vectors_for(columns))) {
    engine::with_constant<engine::kPanelVectors>(panel.vectors, [&](auto vectors) {
      for (int64_t row = 0, x = panel.first * kLanes; row < rows; row += 6) {
        engine::with_constant<6>(std::min<int64_t>(rows - row, 6), [&](auto count) {
          multiply_block<count, vectors>(a[row], a.pitch, b[0] + x, b.pitch, depth, out[row] + x,
                                         out.pitch);
        });
      }
    });
  }
}

}  // namespace csu
