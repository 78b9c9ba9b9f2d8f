// The delta rule's gates:  g = -exp(a_log) softplus(a + dt_bias);  beta = sigmoid(b).
//
// Grid: a thread per token and head.

#include "gdn.h"

// max(x, 0) + log(1 + exp(-|x|)). Metal has no log1p, so the second term is the series of 2 atanh(ratio).
inline float softplus(float x) {
  const float falling = precise::exp(-abs(x));
  const float ratio = falling / (2.0f + falling);
  float series = 0.0f;
  UNROLL for (int degree = 15; degree > 0; degree -= 2) {
    series = fma(series, ratio * ratio, 2.0f / float(degree));
  }
  return fma(ratio, series, max(x, 0.0f));
}

template <typename T>
[[kernel]] void gdn_gates(
    const device T* b,  // [T, Hv]
    const device T* a,  // [T, Hv]
    const device float* a_log,  // [Hv]
    const device float* dt_bias,  // [Hv]
    const constant long& count,
    const constant int& heads,
    device float* g,  // [T, Hv]
    device float* beta,  // [T, Hv]
    uint3 thread_position_in_grid [[thread_position_in_grid]]) {
  const long at = long(thread_position_in_grid.x);
  if (at >= count) {
    return;
  }
  g[at] = -precise::exp(a_log[at % heads]) * softplus(float(a[at]) + dt_bias[at % heads]);
  beta[at] = logistic(float(b[at]));
}
