// Queries or keys as float32, divided by sqrt(sum(x^2) + 1e-6) if l2norm is set. Every column of the state reads
// them, so the norm is taken here, once.
//
// Grid: a simdgroup per row.

#include "common.h"

template <typename T>
[[kernel]] void delta_widen(
    const device T* x,  // [rows, K]
    const constant long& rows,
    const constant int& key_dim,
    const constant int& l2norm,
    device float* wide,  // [rows, K]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  const int lane = int(thread_index_in_simdgroup);
  const long row = long(threadgroup_position_in_grid.x) * SIMDGROUPS + simdgroup_index_in_threadgroup;
  if (row >= rows) {
    return;
  }
  const device T* source = x + row * key_dim;

  float unit = 1.0f;
  float norm_in_units = 1.0f;
  if (l2norm != 0) {
    float peak = 1.0f;
    for (int i = lane; i < key_dim; i += LANES) {
      peak = max(peak, abs(float(source[i])));
    }
    unit = power_of_two_below(simd_max(peak));
    float squares = 0.0f;
    for (int i = lane; i < key_dim; i += LANES) {
      const float scaled = float(source[i]) / unit;
      squares = fma(scaled, scaled, squares);
    }
    norm_in_units = precise::sqrt(simd_sum(squares) + 1e-6f / unit / unit);
  }
  for (int i = lane; i < key_dim; i += LANES) {
    wide[row * key_dim + i] = float(source[i]) / unit / norm_in_units;
  }
}
