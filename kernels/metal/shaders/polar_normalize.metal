// x / (norm_scale * ||x||_F + eps) as float32, from the chunks of polar_squares.metal. The norm itself may not fit
// in float32, so both sides of the quotient are taken in the largest of the chunks' units.
//
// Grid: (chunks, matrices).

#include "common.h"

template <typename T>
[[kernel]] void polar_normalize(
    const device T* x,            // [matrices, size]
    const device float* units,    // [matrices, chunks]
    const device float* squares,  // [matrices, chunks]
    const constant long& size,
    const constant long& chunk_size,
    const constant int& chunks,
    const constant float& norm_scale,
    const constant float& eps,
    device float* normalized,  // [matrices, size]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint thread_index_in_threadgroup [[thread_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  const int lane = int(thread_index_in_simdgroup);
  const long which = long(threadgroup_position_in_grid.y);

  float unit = 0.0f;
  for (int chunk = lane; chunk < chunks; chunk += LANES) {
    unit = max(unit, units[which * chunks + chunk]);
  }
  unit = simd_max(unit);
  float sum = 0.0f;
  for (int chunk = lane; chunk < chunks; chunk += LANES) {
    const float ratio = units[which * chunks + chunk] / unit;
    sum = fma(squares[which * chunks + chunk] * ratio, ratio, sum);
  }
  const float divisor = norm_scale * precise::sqrt(simd_sum(sum)) + eps / unit;

  const long start = long(threadgroup_position_in_grid.x) * chunk_size;
  const long end = min(size, start + chunk_size);
  for (long i = start + thread_index_in_threadgroup; i < end; i += THREADS) {
    // A zero matrix stays zero when eps is 0.
    normalized[which * size + i] = divisor == 0.0f ? 0.0f : float(x[which * size + i]) / unit / divisor;
  }
}
