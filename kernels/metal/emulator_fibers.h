// What a kernel's shared object and the scheduler in emulator_fibers.cpp know of each other.

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace emulator {

constexpr unsigned SIMD_WIDTH = 32;
constexpr unsigned THREADGROUP_BYTES = 32 * 1024;

// A meeting point is a barrier or a SIMD operation. Its kind and line tell whether all threads came to the same one.
enum Scope { SIMDGROUP, THREADGROUP, KERNEL_END };

struct Machine {
  unsigned threadgroup_position[3];
  unsigned threads;
  unsigned running;  // The index in its threadgroup of the thread that has the CPU.
  void* const* arguments;
  // Returns once the rest of the scope has come to the same point. Lanes arrive, and go on, in order.
  void (*meet)(Scope scope, int line);
  alignas(64) unsigned char threadgroup_memory[THREADGROUP_BYTES];
};

using ThreadFunction = void (*)(Machine*);

}  // namespace emulator
