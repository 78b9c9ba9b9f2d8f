// Flash attention: softmax(scores) @ v, a block of keys at a time, with a running maximum and total per query.
// Scores, weights and sums are float32 and never leave the registers.
//
// A threadgroup takes QUERY_BLOCK queries, 8 to a simdgroup, and SLAB columns of the output. Wider heads go through
// the same tiles a slab at a time, so threadgroup memory and registers do not grow with the head size.
//
// Grid: (query blocks, slabs of Dv, B * Hq).

#include "tiles.h"

constant constexpr int QUERY_BLOCK = 32;
constant constexpr int KEY_BLOCK = 16;
constant constexpr int KEY_FRAGMENTS = KEY_BLOCK / 8;
constant constexpr int SLAB = 128;
constant constexpr int SLAB_FRAGMENTS = SLAB / 8;
constant constexpr int SLAB_PITCH = SLAB + 4;

constant constexpr int NO_MASK = 0;
constant constexpr int BOOLEAN_MASK = 1;
constant constexpr int ADDITIVE_MASK = 2;

// The columns of a slab that starts `remaining` short of the edge, in whole fragments.
inline int slab_width(int remaining) {
  return min(SLAB, (remaining + 7) / 8 * 8);
}

inline float max_over_row(float value) {
  value = max(value, simd_shuffle_xor(value, ROW_MATE_NEAR));
  return max(value, simd_shuffle_xor(value, ROW_MATE_FAR));
}

inline float sum_over_row(float value) {
  value += simd_shuffle_xor(value, ROW_MATE_NEAR);
  return value + simd_shuffle_xor(value, ROW_MATE_FAR);
}

template <typename T>
[[kernel]] void attention(
    const device T* q,              // [B, Hq, Lq, D]
    const device T* k,              // [B, Hkv, Lk, D]
    const device T* v,              // [B, Hkv, Lk, Dv]
    const device float* sinks,      // [Hq]; -inf for none
    const device bool* allowed,     // read if mask_kind is BOOLEAN_MASK
    const device T* bias,           // read if mask_kind is ADDITIVE_MASK
    const device long* mask_steps,  // [4]: along B, Hq, Lq and Lk; 0 where the mask broadcasts
    const constant int& mask_kind,
    const constant int& query_heads,
    const constant int& key_heads,
    const constant int& queries,
    const constant int& keys,
    const constant int& head_dim,
    const constant int& value_dim,
    const constant int& reach_back,   // A query sees this many keys before its own position,
    const constant int& reach_ahead,  // and this many after it: 0 if causal.
    const constant float& scale,
    const constant float& softcap,  // 0 for none
    device T* out,                  // [B, Hq, Lq, Dv]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  threadgroup T query_tile[QUERY_BLOCK * SLAB_PITCH];
  threadgroup T key_value_tile[KEY_BLOCK * SLAB_PITCH];
  const int simdgroup = int(simdgroup_index_in_threadgroup);
  const int lane = int(thread_index_in_simdgroup);
  const int worker = simdgroup * LANES + lane;
  const int top = int(threadgroup_position_in_grid.x) * QUERY_BLOCK;
  const int left = int(threadgroup_position_in_grid.y) * SLAB;
  const long batch = long(threadgroup_position_in_grid.z) / query_heads;
  const int head = int(threadgroup_position_in_grid.z) % query_heads;
  const long key_head = batch * key_heads + head / (query_heads / key_heads);

  const Dense<T> head_queries = stacked(q, batch * query_heads + head, queries, head_dim);
  const Dense<T> head_keys = stacked(k, key_head, keys, head_dim);
  const Dense<T> head_values = stacked(v, key_head, keys, value_dim);
  const int value_width = slab_width(value_dim - left);

  // A simdgroup past the last query still helps to stage, and meets every barrier.
  const bool has_queries = top + 8 * simdgroup < queries;
  const int query = top + 8 * simdgroup + lane_row(lane);
  const long mask_row = batch * mask_steps[0] + head * mask_steps[1] + query * mask_steps[2];
  const long mask_step = mask_steps[3];

  // The last query lines up with the last key. Blocks that no query here can reach are skipped.
  const int shift = keys - queries;
  const int first_key = max(0, top + shift - reach_back) / KEY_BLOCK * KEY_BLOCK;
  const int end_key = min(keys, top + QUERY_BLOCK + shift + reach_ahead);

  // The sink is a key with no value, seen first. Four lanes share a row and each keeps a part of its total.
  float peak = sinks[head];
  float total = lane_column(lane) == 0 ? 1.0f : 0.0f;
  float2 sums[SLAB_FRAGMENTS];
  UNROLL for (int c = 0; c < SLAB_FRAGMENTS; ++c) {
    sums[c] = float2(0.0f, 0.0f);
  }

  for (int start = first_key; start < end_key; start += KEY_BLOCK) {
    float2 scores[KEY_FRAGMENTS];
    UNROLL for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      scores[j] = float2(0.0f, 0.0f);
    }
    for (int depth = 0; depth < head_dim; depth += SLAB) {
      const int width = slab_width(head_dim - depth);
      if (start == first_key || head_dim > SLAB) {
        stage_tile(query_tile, SLAB_PITCH, QUERY_BLOCK, width, head_queries, top, depth, worker);
      }
      stage_tile(key_value_tile, SLAB_PITCH, KEY_BLOCK, width, head_keys, start, depth, worker);
      threadgroup_barrier(mem_flags::mem_threadgroup);  // The keys are written.
      for (int d = 0; has_queries && d < width; d += 8) {
        const float2 query_part = read_fragment(query_tile + 8 * simdgroup * SLAB_PITCH + d, SLAB_PITCH, 1, lane);
        UNROLL for (int j = 0; j < KEY_FRAGMENTS; ++j) {
          const float2 key_part = read_fragment(key_value_tile + 8 * j * SLAB_PITCH + d, 1, SLAB_PITCH, lane);
          scores[j] = fragment_product(query_part, key_part, scores[j]);
        }
      }
      threadgroup_barrier(mem_flags::mem_threadgroup);  // The keys are read.
    }
    stage_tile(key_value_tile, SLAB_PITCH, KEY_BLOCK, value_width, head_values, start, left, worker);
    threadgroup_barrier(mem_flags::mem_threadgroup);  // The values are written.

    if (has_queries) {
      float new_peak = peak;
      UNROLL for (int j = 0; j < KEY_FRAGMENTS; ++j) {
        UNROLL for (int e = 0; e < 2; ++e) {
          const int key = start + 8 * j + lane_column(lane) + e;
          const int ahead = key - (query + shift);
          bool visible = query < queries && key < keys && -reach_back <= ahead && ahead <= reach_ahead;
          float score = scale * scores[j][e];
          if (softcap != 0.0f) {
            score = softcap * precise::tanh(score / softcap);
          }
          if (visible && mask_kind == BOOLEAN_MASK) {
            visible = allowed[mask_row + key * mask_step];
          } else if (visible && mask_kind == ADDITIVE_MASK) {
            const float added = float(bias[mask_row + key * mask_step]);
            visible = added != -INFINITY;
            score += added;
          }
          // Selecting, not adding, discards a hidden key's score even if it overflowed. It also keeps the compiler
          // from fusing the scaling with the subtraction below, after which a huge score would not equal its peak.
          scores[j][e] = visible ? score : -INFINITY;
          new_peak = max(new_peak, scores[j][e]);
        }
      }
      new_peak = max_over_row(new_peak);

      // While a row has seen nothing, -inf - -inf would be NaN.
      const float origin = new_peak == -INFINITY ? 0.0f : new_peak;
      const float rescale = precise::exp(peak - origin);
      peak = new_peak;
      float2 weights[KEY_FRAGMENTS];
      float block_total = 0.0f;
      UNROLL for (int j = 0; j < KEY_FRAGMENTS; ++j) {
        weights[j] = float2(precise::exp(scores[j][0] - origin), precise::exp(scores[j][1] - origin));
        block_total += weights[j][0] + weights[j][1];
      }
      total = fma(total, rescale, block_total);

      UNROLL for (int c = 0; c < SLAB_FRAGMENTS; ++c) {
        if (8 * c < value_width) {
          // Summing the block apart costs nothing beside the rescaling, and long rows round less often.
          float2 block_sum = float2(0.0f, 0.0f);
          UNROLL for (int j = 0; j < KEY_FRAGMENTS; ++j) {
            const float2 value_part = read_fragment(key_value_tile + 8 * j * SLAB_PITCH + 8 * c, SLAB_PITCH, 1, lane);
            block_sum = fragment_product(weights[j], value_part, block_sum);
          }
          sums[c] = float2(fma(sums[c][0], rescale, block_sum[0]), fma(sums[c][1], rescale, block_sum[1]));
        }
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);  // The values are read.
  }

  total = sum_over_row(total);
  const long out_row = ((batch * query_heads + head) * queries + query) * value_dim;
  UNROLL for (int c = 0; c < SLAB_FRAGMENTS; ++c) {
    UNROLL for (int e = 0; e < 2; ++e) {
      const int column = left + 8 * c + lane_column(lane) + e;
      if (query < queries && column < value_dim) {
        out[out_row + column] = T(total == 0.0f ? 0.0f : sums[c][e] / total);
      }
    }
  }
}
