// The second grouped product:  results = w_down activations, put back in the order of the routes.
// Routes and their blocks are as in moe_swiglu.metal.
//
// Grid: (blocks along H, blocks of routes).

#include "product.h"

template <typename T>
[[kernel]] void moe_down(
    const device float* activations,  // [T * top_k, I], in sorted order
    const device T* w_down,           // [E, H, I]
    const device int* routes,
    const device int* block_expert,
    const device int* block_start,
    const device int* block_rows,
    const constant int& hidden,
    const constant int& intermediate,
    device float* results,  // [T, top_k, H]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  threadgroup float activation_tile[TILE_FLOATS];
  threadgroup float weight_tile[TILE_FLOATS];
  const uint slot = threadgroup_position_in_grid.y;
  if (block_rows[slot] <= 0) {
    return;
  }
  const long start = block_start[slot];

  const Dense<float> own = stacked(activations + start * intermediate, 0, block_rows[slot], intermediate);
  const BlockSums block = block_product<true>(
      own, stacked(w_down, block_expert[slot], hidden, intermediate), 0, int(threadgroup_position_in_grid.x) * TILE,
      activation_tile, weight_tile, int(simdgroup_index_in_threadgroup), int(thread_index_in_simdgroup));

  UNROLL for (int i = 0; i < SPAN; ++i) {
    const int row = block.row + 8 * i;
    if (row < own.rows) {
      device float* result = results + long(routes[start + row]) * hidden;
      UNROLL for (int j = 0; j < SPAN; ++j) {
        UNROLL for (int e = 0; e < 2; ++e) {
          const int column = block.column + 8 * j + e;
          if (column < hidden) {
            result[column] = block.sums[i][j][e];
          }
        }
      }
    }
  }
}
