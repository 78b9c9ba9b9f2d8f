// The first half of a Frobenius norm that cannot overflow or vanish: each chunk of a matrix gives a power of two
// near its largest magnitude, and its sum of squares in that unit.
//
// Grid: (chunks, SIMDGROUPS at a time; matrices).

#include "common.h"

template <typename T>
[[kernel]] void polar_squares(
    const device T* x,  // [matrices, size]
    const constant long& size,
    const constant long& chunk_size,
    const constant int& chunks,
    device float* units,    // [matrices, chunks]
    device float* squares,  // [matrices, chunks]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  const int chunk = int(threadgroup_position_in_grid.x) * SIMDGROUPS + int(simdgroup_index_in_threadgroup);
  if (chunk >= chunks) {
    return;
  }
  const long which = long(threadgroup_position_in_grid.y);
  const long first = which * size + chunk * chunk_size + thread_index_in_simdgroup;
  const long end = which * size + min(size, (chunk + 1) * chunk_size);

  float peak = 0.0f;
  for (long i = first; i < end; i += LANES) {
    peak = max(peak, abs(float(x[i])));
  }
  const float unit = power_of_two_below(simd_max(peak));
  float sum = 0.0f;
  for (long i = first; i < end; i += LANES) {
    const float scaled = float(x[i]) / unit;
    sum = fma(scaled, scaled, sum);
  }
  sum = simd_sum(sum);
  if (thread_index_in_simdgroup == 0u) {
    units[which * chunks + chunk] = unit;
    squares[which * chunks + chunk] = sum;
  }
}
