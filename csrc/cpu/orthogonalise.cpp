// Newton-Schulz iterations on each matrix's Gram matrix. A matrix stays on one core, in its cache.
#include <cmath>

#include "common/kernels.h"
#include "cpu/matrix.h"
#include "cpu/parallel.h"
#include "cpu/transpose.h"

namespace csu {
namespace {

void orthogonalise_one(int iterations, std::array<float, 3> polynomial, const float* from,
                       int64_t rows, int64_t columns, float* to) {
  Matrix x(rows, columns), turned(columns, rows);
  for (int64_t i = 0; i < rows; ++i) std::copy_n(from + i * columns, columns, x[i]);
  transpose(from, columns, turned[0], turned.pitch, columns, rows);
  Matrix gram(rows, rows), product(rows, rows), factor(rows, rows), spare(rows, rows);
  multiply(x, turned, rows, columns, rows, gram);
  float squared_norm = 0;
  for (int64_t i = 0; i < rows; ++i) squared_norm += gram[i][i];
  squared_norm = std::max(squared_norm, 1e-30f);
  for (int64_t i = 0; i < rows; ++i) {
    for (float *at = gram[i], *end = at + rows; at != end; ++at) *at /= squared_norm;
    product[i][i] = 1 / std::sqrt(squared_norm);
  }

  const auto times = [&](const Matrix& a, const Matrix& b, Matrix& out) {
    multiply(a, b, rows, rows, rows, out);
  };
  const auto [a, b, c] = polynomial;
  for (int remaining = iterations - 1; remaining >= 0; --remaining) {
    times(gram, gram, factor);
    for (int64_t i = 0; i < rows; ++i) {
      float *squared = factor[i], *plain = gram[i];
      for (int64_t j = 0; j < rows; ++j) squared[j] = b * plain[j] + c * squared[j];
      squared[i] += a;
    }
    times(factor, product, spare);
    std::swap(product, spare);
    if (remaining == 0) break;
    times(factor, gram, spare);
    times(spare, factor, gram);
  }
  Matrix result(rows, columns);
  multiply(product, x, rows, rows, columns, result);
  for (int64_t i = 0; i < rows; ++i) std::copy_n(result[i], columns, to + i * columns);
}

}  // namespace

void orthogonalise(Context context, int iterations, std::array<float, 3> polynomial, View flat,
                   const std::vector<int64_t>& rows, const std::vector<int64_t>& columns,
                   View result) {
  std::vector<int64_t> starts(rows.size() + 1);
  for (size_t i = 0; i < rows.size(); ++i) starts[i + 1] = starts[i] + rows[i] * columns[i];
  parallel_ranges(context.threads, starts.back(), [&](int, int64_t begin, int64_t end) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (const int64_t middle = (starts[i] + starts[i + 1]) / 2; begin <= middle && middle < end) {
        orthogonalise_one(iterations, polynomial, flat.as<float>() + starts[i], rows[i], columns[i],
                          result.as<float>() + starts[i]);
      }
    }
  });
}

}  // namespace csu
