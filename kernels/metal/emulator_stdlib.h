// The part of Metal's standard library that the kernels use, in C++. It is stricter than Metal where that is cheap:
// half and bfloat convert only explicitly and have no arithmetic, and no function takes a double.
//
// It includes no system header, which keeps a build short and keeps C's library out of the kernels' reach.

#include "emulator_fibers.h"

// Address spaces vanish, unless the build defines them first in order to check them.
#ifndef device
#define device
#define constant
#define threadgroup
#define thread
#endif

#define INFINITY __builtin_inff()

using uint = unsigned int;
using ushort = unsigned short;

template <typename To, typename From>
inline To as_type(From from) {
  return __builtin_bit_cast(To, from);
}

struct uint3 {
  uint x, y, z;
};

class float2 {
 public:
  float2() = default;
  float2(float first, float second) : values{first, second} {}
  float& operator[](int index) { return values[index]; }
  float operator[](int index) const { return values[index]; }

 private:
  float values[2];
};

namespace emulator {

// bits / 2^shift, to the nearest integer and ties to even.
inline uint shift_rounding(uint bits, uint shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

inline ushort to_bfloat(float value) {
  return value != value ? 0x7fc0 : shift_rounding(as_type<uint>(value), 16);
}

inline float from_bfloat(ushort bits) {
  return as_type<float>(uint(bits) << 16);
}

inline ushort to_half(float value) {
  const uint sign = as_type<uint>(value) >> 16 & 0x8000;
  const float magnitude = __builtin_fabsf(value);
  if (value != value) return 0x7e00;
  if (magnitude >= 65520.0f) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | uint(__builtin_rintf(magnitude * 0x1p24f));
  return sign | shift_rounding(as_type<uint>(magnitude) - (112u << 23), 13);
}

inline float from_half(ushort bits) {
  const uint rest = bits & 0x7fffu;
  const uint rebias = rest >= 0x7c00 ? 224u : 112u;
  const uint magnitude = rest < 0x400 ? as_type<uint>(float(rest) * 0x1p-24f) : (rest << 13) + (rebias << 23);
  return as_type<float>(magnitude | (bits & 0x8000u) << 16);
}

template <ushort (*narrow)(float), float (*widen)(ushort)>
struct Float16 {
  Float16() = default;
  explicit Float16(float value) : bits(narrow(value)) {}
  explicit operator float() const { return widen(bits); }
  ushort bits;
};

static Machine* machine;

inline uint lane() {
  return machine->running % SIMD_WIDTH;
}

// What a `threadgroup` array declaration becomes. `used` counts the bytes of those before it.
template <typename Array, uint used>
inline Array& threadgroup_array() {
  static_assert(used + sizeof(Array) <= THREADGROUP_BYTES, "a threadgroup has 32 KiB of memory");
  return *reinterpret_cast<Array*>(machine->threadgroup_memory + used);
}

// Lanes arrive in order, so the last has every lane's offer and does the work for all. It is also the last to read
// the answer, so the next operation can use the same storage.
template <typename Work>
inline void across_lanes(int line, Work work) {
  if (lane() == SIMD_WIDTH - 1) work();
  machine->meet(SIMDGROUP, line);
}

template <typename T, typename Combine>
inline T reduce(T value, int line, Combine combine) {
  static T offers[SIMD_WIDTH], answer;
  offers[lane()] = value;
  across_lanes(line, [&] {
    for (uint width = SIMD_WIDTH / 2; width > 0; width /= 2) {
      for (uint i = 0; i < width; ++i) offers[i] = combine(offers[i], offers[i + width]);
    }
    answer = offers[0];
  });
  return answer;
}

// The attributes that a kernel may ask for.
inline uint thread_index_in_threadgroup() { return machine->running; }
inline uint thread_index_in_simdgroup() { return lane(); }
inline uint simdgroup_index_in_threadgroup() { return machine->running / SIMD_WIDTH; }

inline uint3 threadgroup_position_in_grid() {
  return {machine->threadgroup_position[0], machine->threadgroup_position[1], machine->threadgroup_position[2]};
}

inline uint3 thread_position_in_grid() {
  const uint3 group = threadgroup_position_in_grid();
  return {group.x * machine->threads + machine->running, group.y, group.z};
}

}  // namespace emulator

using half = emulator::Float16<emulator::to_half, emulator::from_half>;
using bfloat = emulator::Float16<emulator::to_bfloat, emulator::from_bfloat>;

namespace metal {

// Overloads, not templates: as in Metal, min(int, uint) is ambiguous. Of a NaN and a number, they give the number.
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline uint min(uint a, uint b) { return a < b ? a : b; }
inline uint max(uint a, uint b) { return a > b ? a : b; }
inline long min(long a, long b) { return a < b ? a : b; }
inline long max(long a, long b) { return a > b ? a : b; }
inline float min(float a, float b) { return a < b || b != b ? a : b; }
inline float max(float a, float b) { return a > b || b != b ? a : b; }
inline float abs(float x) { return __builtin_fabsf(x); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

namespace precise {
inline float exp(float x) { return __builtin_expf(x); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline float tanh(float x) { return __builtin_tanhf(x); }
}  // namespace precise

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2 };

inline mem_flags operator|(mem_flags a, mem_flags b) {
  return mem_flags(int(a) | int(b));
}

inline void threadgroup_barrier(mem_flags, int line = __builtin_LINE()) {
  emulator::machine->meet(emulator::THREADGROUP, line);
}

template <typename T>
inline T simd_sum(T value, int line = __builtin_LINE()) {
  return emulator::reduce(value, line, [](T a, T b) { return a + b; });
}

template <typename T>
inline T simd_min(T value, int line = __builtin_LINE()) {
  return emulator::reduce(value, line, [](T a, T b) { return min(a, b); });
}

template <typename T>
inline T simd_max(T value, int line = __builtin_LINE()) {
  return emulator::reduce(value, line, [](T a, T b) { return max(a, b); });
}

template <typename T>
inline T simd_shuffle_xor(T value, ushort mask, int line = __builtin_LINE()) {
  static T offers[emulator::SIMD_WIDTH], answers[emulator::SIMD_WIDTH];
  offers[emulator::lane()] = value;
  emulator::across_lanes(line, [] { __builtin_memcpy(answers, offers, sizeof offers); });
  return answers[(emulator::lane() ^ mask) % emulator::SIMD_WIDTH];
}

// Each lane holds two of the 64 elements.
struct simdgroup_float8x8 {
  float2& thread_elements() { return held; }
  float2 held;
};

template <typename T, int COLUMNS, int ROWS>
inline simdgroup_float8x8 make_filled_simdgroup_matrix(T value) {
  return {float2(value, value)};
}

// Each element is a chain of eight fused multiply-adds.
[[gnu::noinline]] inline void simdgroup_multiply_accumulate(
    simdgroup_float8x8& d, simdgroup_float8x8 a, simdgroup_float8x8 b, simdgroup_float8x8 c,
    int line = __builtin_LINE()) {
  // Where each lane's first element lies, in row-major order.
  static constexpr unsigned char PLACES[] = {0,  2,  8,  10, 16, 18, 24, 26, 4,  6,  12, 14, 20, 22, 28, 30,
                                             32, 34, 40, 42, 48, 50, 56, 58, 36, 38, 44, 46, 52, 54, 60, 62};
  static float left[64], right[64], addend[64], answer[64];
  const uint place = PLACES[emulator::lane()];
  for (int e = 0; e < 2; ++e) {
    left[place + e] = a.held[e];
    right[place + e] = b.held[e];
    addend[place + e] = c.held[e];
  }
  emulator::across_lanes(line, [] {
    __builtin_memcpy(answer, addend, sizeof answer);
    for (int i = 0; i < 8; ++i) {
      for (int k = 0; k < 8; ++k) {
        for (int j = 0; j < 8; ++j) answer[8 * i + j] = fma(left[8 * i + k], right[8 * k + j], answer[8 * i + j]);
      }
    }
  });
  d.held = float2(answer[place], answer[place + 1]);
}

}  // namespace metal

using namespace metal;
