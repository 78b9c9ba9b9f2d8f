// The primitives that the kernels rely on, one to a row of `results`. self_test.py knows the right answers.
//
// Grid: one threadgroup.

#include "tiles.h"

[[kernel]] void probe(
    const device float* reals,     // [THREADS]
    const device float* integers,  // [THREADS]: two 8 x 8 matrices
    const constant int& iterations,
    const constant float& tiny,
    const constant float& infinite,
    device float* results,  // [rows, THREADS]
    device half* halves,    // [THREADS]
    device bfloat* brains,  // [THREADS]
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  threadgroup float exchanged[THREADS];
  const int lane = int(thread_index_in_simdgroup);
  const int worker = int(simdgroup_index_in_threadgroup) * LANES + lane;
  const float own = integers[worker];
  device float* result = results + worker;

  halves[worker] = half(reals[worker]);
  brains[worker] = bfloat(reals[worker]);
  exchanged[worker] = own;
  threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  result[0 * THREADS] = exchanged[THREADS - 1 - worker];
  result[1 * THREADS] = float(halves[THREADS - 1 - worker]);
  result[2 * THREADS] = float(brains[THREADS - 1 - worker]);

  result[3 * THREADS] = simd_sum(own);
  result[4 * THREADS] = simd_max(own);
  result[5 * THREADS] = float(simd_min(int(own)));
  result[6 * THREADS] = simd_shuffle_xor(own, ROW_MATE_FAR);

  // Each simdgroup computes the same product; even ones report their first element and odd ones their second.
  const float2 first = read_fragment(exchanged + 0, 8, 1, lane);
  const float2 product = fragment_product(first, read_fragment(exchanged + 64, 8, 1, lane), first);
  const int element = int(simdgroup_index_in_threadgroup) % 2;
  const int pair = int(simdgroup_index_in_threadgroup) / 2;
  results[7 * THREADS + 64 * pair + 8 * lane_row(lane) + lane_column(lane) + element] = product[element];

  float count = 0.0f;
  for (int i = 0; i < iterations && lane == 0; ++i) {
    count += 1.0f;
  }
  result[8 * THREADS] = simd_sum(count);

  result[9 * THREADS] = precise::exp(-infinite) + precise::exp(tiny - tiny);
  result[10 * THREADS] = infinite - infinite;
  result[11 * THREADS] = precise::tanh(tiny) / tiny;
}
