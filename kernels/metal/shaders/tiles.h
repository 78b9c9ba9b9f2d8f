// Matrix products on three levels: a matrix in device memory, a tile of it in threadgroup memory, and 8 x 8
// fragments in the registers of a simdgroup.

#include "common.h"

// A row-major matrix that reads as zero beyond its edges, which is all the tail handling that a product needs.
template <typename T>
struct Dense {
  const device T* data;
  int rows;
  int columns;
};

// The `index`-th of a stack of matrices. Offsets are 64-bit; a single dimension fits in 32.
template <typename T>
inline Dense<T> stacked(const device T* stack, long index, int rows, int columns) {
  return Dense<T>{stack + index * rows * columns, rows, columns};
}

template <typename T>
inline T entry(Dense<T> source, int row, int column) {
  const bool inside = row < source.rows && column < source.columns;
  return inside ? source.data[long(row) * source.columns + column] : T(0.0f);
}

// The whole threadgroup copies `rows` x `columns` entries, from (top, left) on, into a tile.
// A source is any type with an overload of `entry`.
template <typename Stored, typename Source>
inline void stage_tile(
    threadgroup Stored* tile, int pitch, int rows, int columns, Source source, int top, int left, int worker) {
  constexpr int ACROSS = 16;
  for (int row = worker / ACROSS; row < rows; row += THREADS / ACROSS) {
    for (int column = worker % ACROSS; column < columns; column += ACROSS) {
      tile[row * pitch + column] = Stored(entry(source, top + row, left + column));
    }
  }
}

// A lane holds two neighbours in one row of a fragment, as a float2. Apple does not document which two: this is the
// layout that MLX's own kernels rely on, and the self-test checks it.
inline int lane_row(int lane) {
  return (lane & 16) / 4 + (lane & 6) / 2;
}

inline int lane_column(int lane) {
  return (lane & 8) / 2 + (lane & 1) * 2;
}

// Lanes that differ only in these two bits of their index share a row.
constant constexpr ushort ROW_MATE_NEAR = 1;
constant constexpr ushort ROW_MATE_FAR = 8;

// This lane's part of the fragment that starts at `corner`. Swapping the steps transposes it.
template <typename Stored>
inline float2 read_fragment(const threadgroup Stored* corner, int row_step, int column_step, int lane) {
  const int first = lane_row(lane) * row_step + lane_column(lane) * column_step;
  return float2(float(corner[first]), float(corner[first + column_step]));
}

inline simdgroup_float8x8 from_lanes(float2 part) {
  simdgroup_float8x8 whole = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  whole.thread_elements()[0] = part[0];
  whole.thread_elements()[1] = part[1];
  return whole;
}

// a @ b + c on fragments, in float32. All 32 lanes must call it together.
inline float2 fragment_product(float2 a, float2 b, float2 c) {
  simdgroup_float8x8 left = from_lanes(a);
  simdgroup_float8x8 right = from_lanes(b);
  simdgroup_float8x8 addend = from_lanes(c);
  simdgroup_float8x8 result;
  simdgroup_multiply_accumulate(result, left, right, addend);
  return float2(result.thread_elements()[0], result.thread_elements()[1]);
}
