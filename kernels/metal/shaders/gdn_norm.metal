// The gated RMS norm of each head:  w o / sqrt(mean(o^2) + eps) silu(z), in float32 until it is stored.
//
// Grid: a simdgroup per row.

#include "gdn.h"

template <typename T>
[[kernel]] void gdn_norm(
    const device T* o,  // [rows, V]
    const device T* z,  // [rows, V]
    const device T* w,  // [V]
    const constant long& rows,
    const constant int& dim,
    const constant float& eps,
    device T* out,  // [rows, V]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  const long row = long(threadgroup_position_in_grid.x) * SIMDGROUPS + simdgroup_index_in_threadgroup;
  if (row >= rows) {
    return;
  }
  float squares = 0.0f;
  for (int i = int(thread_index_in_simdgroup); i < dim; i += LANES) {
    squares = fma(float(o[row * dim + i]), float(o[row * dim + i]), squares);
  }
  const float root = precise::sqrt(simd_sum(squares) / float(dim) + eps);
  for (int i = int(thread_index_in_simdgroup); i < dim; i += LANES) {
    const float gate = float(z[row * dim + i]);
    out[row * dim + i] = T(float(o[row * dim + i]) / root * float(w[i]) * (gate * logistic(gate)));
  }
}
