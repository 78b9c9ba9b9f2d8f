// c = alpha * a @ b + beta * addend, summed in float32. This is matmul, and every product of PolarExpress.
//
// Grid: (blocks along N, blocks along M, batch).

#include "product.h"

template <typename In, typename Out>
[[kernel]] void gemm(
    const device In* a,         // [*, M, K]
    const device In* b,         // [*, K, N], or [*, N, K] if transpose_b
    const device In* addend,    // [batch, M, N]; not read if beta is 0
    const device int* a_index,  // [batch]: which matrix of a, since batches broadcast
    const device int* b_index,  // [batch]
    const constant int& m,
    const constant int& n,
    const constant int& k,
    const constant int& transpose_b,
    const constant float& alpha,
    const constant float& beta,
    device Out* c,  // [batch, M, N]
    uint3 threadgroup_position_in_grid [[threadgroup_position_in_grid]],
    uint simdgroup_index_in_threadgroup [[simdgroup_index_in_threadgroup]],
    uint thread_index_in_simdgroup [[thread_index_in_simdgroup]]) {
  threadgroup float a_tile[TILE_FLOATS];
  threadgroup float b_tile[TILE_FLOATS];
  const int simdgroup = int(simdgroup_index_in_threadgroup);
  const int lane = int(thread_index_in_simdgroup);
  const int left = int(threadgroup_position_in_grid.x) * TILE;
  const int top = int(threadgroup_position_in_grid.y) * TILE;
  const long batch = long(threadgroup_position_in_grid.z);

  const Dense<In> first = stacked(a, a_index[batch], m, k);
  BlockSums block;
  if (transpose_b != 0) {
    block = block_product<true>(first, stacked(b, b_index[batch], n, k), top, left, a_tile, b_tile, simdgroup, lane);
  } else {
    block = block_product<false>(first, stacked(b, b_index[batch], k, n), top, left, a_tile, b_tile, simdgroup, lane);
  }

  UNROLL for (int i = 0; i < SPAN; ++i) {
    UNROLL for (int j = 0; j < SPAN; ++j) {
      UNROLL for (int e = 0; e < 2; ++e) {
        const int row = block.row + 8 * i;
        const int column = block.column + 8 * j + e;
        if (row < m && column < n) {
          const long at = (batch * m + row) * n + column;
          const float product = alpha * block.sums[i][j][e];
          c[at] = Out(beta == 0.0f ? product : fma(beta, float(addend[at]), product));
        }
      }
    }
  }
}
