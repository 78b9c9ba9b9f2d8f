// The first grouped product, with SwiGLU fused:  activations = silu(w_gate x) * (w_up x).
//
// A route is one (token, expert) pair, numbered token * top_k + place. The host sorts the routes by expert and cuts
// each expert's run into blocks of at most TILE. Activations stay float32: float16 would overflow where the
// layer's output still fits.
//
// Grid: (blocks along 2 I, blocks of routes).

#include "product.h"

// The rows of x that a block of routes reads.
template <typename T>
struct RoutedTokens {
  Dense<T> tokens;
  const device int* routes;
  int top_k;
  int rows;
  int columns;
};

template <typename T>
inline T entry(RoutedTokens<T> source, int row, int column) {
  return row < source.rows ? entry(source.tokens, source.routes[row] / source.top_k, column) : T(0.0f);
}

// The rows of w_gate and w_up in turn. A lane holds two neighbouring columns of the product, so it gets both halves
// of one activation.
template <typename T>
struct GateAndUp {
  Dense<T> gate;
  Dense<T> up;
  int rows;
  int columns;
};

template <typename T>
inline T entry(GateAndUp<T> source, int row, int column) {
  return row % 2 == 0 ? entry(source.gate, row / 2, column) : entry(source.up, row / 2, column);
}

template <typename T>
[[kernel]] void moe_swiglu(
    const device T* x,               // [T, H]
    const device T* w_gate,          // [E, I, H]
    const device T* w_up,            // [E, I, H]
    const device int* routes,        // [T * top_k], sorted by expert
    const device int* block_expert,  // [blocks]
    const device int* block_start,   // [blocks], among the sorted routes
    const device int* block_rows,    // [blocks]; not positive for a spare block
    const constant int& tokens,
    const constant int& top_k,
    const constant int& hidden,
    const constant int& intermediate,
    device float* activations,  // [T * top_k, I], in sorted order
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  threadgroup float token_tile[TILE_FLOATS];
  threadgroup float weight_tile[TILE_FLOATS];
  const int rows = block_rows[threadgroup_position_in_grid.y];
  if (rows <= 0) {
    return;
  }
  const int expert = block_expert[threadgroup_position_in_grid.y];
  const long start = block_start[threadgroup_position_in_grid.y];

  const RoutedTokens<T> routed = {stacked(x, 0, tokens, hidden), routes + start, top_k, rows, hidden};
  const Dense<T> gates = stacked(w_gate, expert, intermediate, hidden);
  const Dense<T> ups = stacked(w_up, expert, intermediate, hidden);
  const GateAndUp<T> interleaved = {gates, ups, 2 * intermediate, hidden};
  const BlockSums block = block_product<true>(
      routed, interleaved, 0, int(threadgroup_position_in_grid.x) * TILE, token_tile, weight_tile,
      int(simdgroup_index_in_threadgroup), int(thread_index_in_simdgroup));

  UNROLL for (int i = 0; i < SPAN; ++i) {
    UNROLL for (int j = 0; j < SPAN; ++j) {
      const int row = block.row + 8 * i;
      const int column = (block.column + 8 * j) / 2;
      if (row < rows && column < intermediate) {
        const float gate = block.sums[i][j][0];
        const float silu = gate / (1.0f + precise::exp(-gate));
        activations[(start + row) * intermediate + column] = silu * block.sums[i][j][1];
      }
    }
  }
}
