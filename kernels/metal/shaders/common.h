// Shared by every kernel. MLX puts <metal_stdlib> and `using namespace metal` before it.

constant constexpr int LANES = 32;
constant constexpr int SIMDGROUPS = 4;
constant constexpr int THREADS = 128;
static_assert(THREADS == LANES * SIMDGROUPS, "every kernel is launched with THREADS threads a threadgroup");

// An array stays in registers only if every loop that indexes it is unrolled.
#define UNROLL _Pragma("clang loop unroll(full)")

// The largest power of two that is at most `magnitude`, and at least the smallest normal number.
// Dividing by it is exact, and brings values to where their squares neither overflow nor vanish.
inline float power_of_two_below(float magnitude) {
  return as_type<float>(max(as_type<uint>(magnitude) & 0x7f800000u, 0x00800000u));
}
