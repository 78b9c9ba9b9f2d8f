// Each token's weighted sum over its experts, in float32 and in a fixed order: atomics would not repeat their bits.
//
// Grid: a thread per element of the output.

#include "common.h"

template <typename T>
[[kernel]] void moe_combine(
    const device float* results,  // [T, top_k, H]
    const device float* weights,  // [T, top_k]
    const constant int& top_k,
    const constant int& hidden,
    device T* out,  // [T, H]
    uint3 thread_position_in_grid [[thread_position_in_grid]]) {
  const int column = int(thread_position_in_grid.x);
  const long token = long(thread_position_in_grid.y);
  if (column >= hidden) {
    return;
  }
  float sum = 0.0f;
  for (long route = token * top_k; route < (token + 1) * top_k; ++route) {
    sum = fma(weights[route], results[route * hidden + column], sum);
  }
  out[token * hidden + column] = T(sum);
}
