// One TILE x TILE block of a matrix product, by one threadgroup. The dense and the grouped products share it, and
// differ in where their operands come from and what they do with the sums.

#include "tiles.h"

constant constexpr int TILE = 64;
constant constexpr int TILE_DEPTH = 16;
// Rows are padded so that the lanes of a fragment read different memory banks.
constant constexpr int DEPTH_PITCH = TILE_DEPTH + 4;
constant constexpr int TILE_PITCH = TILE + 4;
constant constexpr int TILE_FLOATS = TILE * DEPTH_PITCH;
// Each simdgroup owns a quarter of the block, which is SPAN x SPAN fragments.
constant constexpr int QUARTER = TILE / 2;
constant constexpr int SPAN = QUARTER / 8;

// A thread's part of the block: sums[i][j][e] is the product's entry (row + 8 i, column + 8 j + e).
struct BlockSums {
  float2 sums[SPAN][SPAN];
  int row;
  int column;
};

// Adds the staged operands' product to the fragments that lie within `rows` x `columns` of the quarter.
template <bool TRANSPOSED>
inline void add_staged_product(
    thread BlockSums& block, const threadgroup float* a, const threadgroup float* b, int rows, int columns, int lane) {
  UNROLL for (int inner = 0; inner < TILE_DEPTH; inner += 8) {
    float2 right[SPAN];
    UNROLL for (int j = 0; j < SPAN; ++j) {
      right[j] = TRANSPOSED ? read_fragment(b + 8 * j * DEPTH_PITCH + inner, 1, DEPTH_PITCH, lane)
                            : read_fragment(b + inner * TILE_PITCH + 8 * j, TILE_PITCH, 1, lane);
    }
    UNROLL for (int i = 0; i < SPAN; ++i) {
      const float2 left = read_fragment(a + 8 * i * DEPTH_PITCH + inner, DEPTH_PITCH, 1, lane);
      UNROLL for (int j = 0; j < SPAN; ++j) {
        if (8 * i < rows && 8 * j < columns) {
          block.sums[i][j] = fragment_product(left, right[j], block.sums[i][j]);
        }
      }
    }
  }
}

// The block at (top, left) of a @ b, or of a @ b^T. Both tiles hold TILE_FLOATS floats.
template <bool TRANSPOSED, typename Left, typename Right>
inline BlockSums block_product(
    Left a, Right b, int top, int left, threadgroup float* a_tile, threadgroup float* b_tile, int simdgroup, int lane) {
  const int worker = simdgroup * LANES + lane;
  const int down = simdgroup / 2 * QUARTER;
  const int across = simdgroup % 2 * QUARTER;
  const int rows = a.rows - top - down;
  const int columns = (TRANSPOSED ? b.rows : b.columns) - left - across;
  const threadgroup float* a_quarter = a_tile + down * DEPTH_PITCH;
  const threadgroup float* b_quarter = b_tile + (TRANSPOSED ? across * DEPTH_PITCH : across);

  BlockSums block;
  block.row = top + down + lane_row(lane);
  block.column = left + across + lane_column(lane);
  UNROLL for (int i = 0; i < SPAN; ++i) {
    UNROLL for (int j = 0; j < SPAN; ++j) {
      block.sums[i][j] = float2(0.0f, 0.0f);
    }
  }

  for (int depth = 0; depth < a.columns; depth += TILE_DEPTH) {
    stage_tile(a_tile, DEPTH_PITCH, TILE, TILE_DEPTH, a, top, depth, worker);
    if (TRANSPOSED) {
      stage_tile(b_tile, DEPTH_PITCH, TILE, TILE_DEPTH, b, left, depth, worker);
    } else {
      stage_tile(b_tile, TILE_PITCH, TILE_DEPTH, TILE, b, depth, left, worker);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);  // The tiles are written.
    if (rows >= QUARTER && columns >= QUARTER) {
      // With constant bounds the compiler drops the edge tests.
      add_staged_product<TRANSPOSED>(block, a_quarter, b_quarter, QUARTER, QUARTER, lane);
    } else if (rows > 0 && columns > 0) {
      add_staged_product<TRANSPOSED>(block, a_quarter, b_quarter, rows, columns, lane);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);  // The tiles are read.
  }
  return block;
}
