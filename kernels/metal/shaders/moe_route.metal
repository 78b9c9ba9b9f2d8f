// Each token's top_k experts, best first, and their softmax weights. Of equal logits the lower expert comes first.
//
// Grid: a simdgroup per token.

#include "common.h"

// Integers in the order of the floats. Unlike floats they are totally ordered, so the choice is top_k distinct
// experts whatever the logits hold, and a NaN cannot send a later kernel out of bounds.
inline uint sort_key(float logit) {
  const uint bits = as_type<uint>(logit);
  return (bits & 0x80000000u) != 0u ? ~bits : bits | 0x80000000u;
}

[[kernel]] void moe_route(
    const device float* logits,  // [T, E]
    const constant int& tokens,
    const constant int& experts,
    const constant int& top_k,
    const constant int& renormalize,
    device int* chosen,     // [T, top_k]
    device float* weights,  // [T, top_k]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  const int lane = int(thread_index_in_simdgroup);
  const long token = long(threadgroup_position_in_grid.x) * SIMDGROUPS + simdgroup_index_in_threadgroup;
  if (token >= tokens) {
    return;
  }
  const device float* row = logits + token * experts;

  float peak = 0.0f;
  float total = 0.0f;
  uint last_key = 0xffffffffu;
  int last = -1;
  for (int place = 0; place < top_k; ++place) {
    // Each lane offers its best expert that comes after the last choice, or `experts` if it has none left.
    uint best_key = 0u;
    int best = experts;
    for (int expert = lane; expert < experts; expert += LANES) {
      const uint key = sort_key(row[expert]);
      const bool remains = key < last_key || (key == last_key && expert > last);
      if (remains && (best == experts || key > best_key)) {
        best_key = key;
        best = expert;
      }
    }
    last_key = simd_max(best_key);
    last = simd_min(best_key == last_key ? best : int(experts));

    if (place == 0) {
      peak = row[last];
    }
    const float weight = precise::exp(row[last] - peak);
    total += weight;
    if (lane == place % LANES) {
      chosen[token * top_k + place] = last;
      weights[token * top_k + place] = weight;
    }
  }

  if (renormalize == 0) {
    total = 0.0f;
    for (int expert = lane; expert < experts; expert += LANES) {
      total += precise::exp(row[expert] - peak);
    }
    total = simd_sum(total);
  }
  // Each lane divides the weights that it wrote itself, so no barrier is needed.
  for (int place = lane; place < top_k; place += LANES) {
    weights[token * top_k + place] /= total;
  }
}
