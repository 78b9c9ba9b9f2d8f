// The gated delta rule, token by token:  S <- exp(g) S;  S <- S + k (beta (v - S^T k))^T;  out = scale S^T q.
//
// The columns of S never meet, so a simdgroup carries one column through a whole sequence, in float32 registers:
// lane l holds rows l, l + 32, and so on, SLOTS of them. There is no threadgroup memory and no barrier.
//
// Grid: (columns of V, SIMDGROUPS at a time; Hv; sequences).

#include "common.h"

// exp(g) for g <= 0. A weak decay is applied thousands of times, so its error compounds, and Metal allows even
// precise::exp 4 ulp. Near zero the series is as good as correctly rounded.
inline float decay_of(float g) {
  const float series = fma(g, fma(g, fma(g, fma(g, 1.0f / 24.0f, 1.0f / 6.0f), 0.5f), 1.0f), 1.0f);
  return g > -0.03125f ? series : precise::exp(g);
}

template <typename T, int SLOTS>
[[kernel]] void delta_rule(
    const device float* q,              // [tokens, Hk, K]
    const device float* k,              // [tokens, Hk, K]
    const device T* v,                  // [tokens, Hv, V]
    const device float* g,              // [tokens, Hv]
    const device float* beta,           // [tokens, Hv]
    const device float* initial_state,  // [sequences, Hv, K, V]
    const device int* offsets,          // [sequences + 1], among the tokens
    const constant int& key_heads,
    const constant int& value_heads,
    const constant int& key_dim,
    const constant int& value_dim,
    const constant float& scale,
    device T* out,              // [tokens, Hv, V]
    device float* final_state,  // [sequences, Hv, K, V]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  const int lane = int(thread_index_in_simdgroup);
  const int column = int(threadgroup_position_in_grid.x) * SIMDGROUPS + int(simdgroup_index_in_threadgroup);
  const int head = int(threadgroup_position_in_grid.y);
  const long sequence = long(threadgroup_position_in_grid.z);
  if (column >= value_dim) {
    return;
  }
  const int key_head = head / (value_heads / key_heads);
  const long state_column = (sequence * value_heads + head) * key_dim * value_dim + column;

  float state[SLOTS];
  UNROLL for (int s = 0; s < SLOTS; ++s) {
    const int row = lane + s * LANES;
    state[s] = row < key_dim ? initial_state[state_column + long(row) * value_dim] : 0.0f;
  }

  const long end = offsets[sequence + 1];
  for (long token = offsets[sequence]; token < end; ++token) {
    const long key_start = (token * key_heads + key_head) * key_dim;
    const long gate = token * value_heads + head;
    const float decay = decay_of(g[gate]);

    float key[SLOTS];
    float recalled = 0.0f;
    UNROLL for (int s = 0; s < SLOTS; ++s) {
      const int row = lane + s * LANES;
      key[s] = row < key_dim ? k[key_start + row] : 0.0f;
      state[s] *= decay;
      recalled = fma(state[s], key[s], recalled);
    }
    const float correction = beta[gate] * (float(v[gate * value_dim + column]) - simd_sum(recalled));

    float answer = 0.0f;
    UNROLL for (int s = 0; s < SLOTS; ++s) {
      const int row = lane + s * LANES;
      state[s] = fma(key[s], correction, state[s]);
      answer = fma(state[s], row < key_dim ? q[key_start + row] : 0.0f, answer);
    }
    answer = simd_sum(answer);
    if (lane == 0) {
      out[gate * value_dim + column] = T(scale * answer);
    }
  }

  UNROLL for (int s = 0; s < SLOTS; ++s) {
    const int row = lane + s * LANES;
    if (row < key_dim) {
      final_state[state_column + long(row) * value_dim] = state[s];
    }
  }
}
