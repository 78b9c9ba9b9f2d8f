// Runs a grid on one CPU thread: a threadgroup at a time, with one fiber per GPU thread.
//
// A fiber runs until it must meet others. The lanes of a simdgroup take turns, and the simdgroup keeps the CPU up to
// its next threadgroup barrier. That is the widest drift between simdgroups that Metal allows, so a missing barrier
// gives wrong numbers every time. Odd threadgroups take their simdgroups in reverse.
//
// makecontext gives each fiber its stack, once. Switches use _setjmp and _longjmp, which save only registers, whereas
// swapcontext makes a system call for the signal mask. No assembly is needed on any CPU.

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#define _XOPEN_SOURCE 700

#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include "emulator_fibers.h"

namespace emulator {
namespace {

constexpr unsigned MAX_THREADS = 1024;
// Not a power of two, so that the fibers' frames fall in different cache sets.
constexpr unsigned STACK_BYTES = 64 * 1024 + 832;

struct Fiber {
  jmp_buf start;
  jmp_buf paused;
  bool has_started;
};

struct Point {
  Scope scope;
  int line;
};

Machine machine;
ThreadFunction thread_function;
Fiber fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
unsigned fibers_made;
jmp_buf host;
unsigned first_simdgroup, last_simdgroup;
Point simdgroup_point, threadgroup_point;
char error[256];

[[noreturn]] void resume(unsigned index) {
  Fiber& fiber = fibers[machine.running = index];
  const bool has_started = fiber.has_started;
  fiber.has_started = true;
  _longjmp(has_started ? fiber.paused : fiber.start, 1);
}

// The first thread to arrive sets the point that the others must come to.
void agree(Point& expected, Point reached, bool is_first) {
  if (is_first) {
    expected = reached;
  } else if (reached.scope != expected.scope || reached.line != expected.line) {
    const char* const names[] = {"a SIMD operation", "a barrier", "the kernel's end"};
    snprintf(error, sizeof error, "threads diverge: thread %u came to %s (line %d), others to %s (line %d)",
             machine.running, names[reached.scope], reached.line, names[expected.scope], expected.line);
    _longjmp(host, 1);
  }
}

[[noreturn]] void pass_on(Point reached) {
  const unsigned lane = machine.running % SIMD_WIDTH, simdgroup = machine.running / SIMD_WIDTH;
  agree(simdgroup_point, reached, lane == 0);
  if (lane != SIMD_WIDTH - 1) resume(machine.running + 1);
  if (reached.scope == SIMDGROUP) resume(simdgroup * SIMD_WIDTH);

  agree(threadgroup_point, reached, simdgroup == first_simdgroup);
  if (simdgroup != last_simdgroup) resume((simdgroup < last_simdgroup ? simdgroup + 1 : simdgroup - 1) * SIMD_WIDTH);
  if (reached.scope == THREADGROUP) resume(first_simdgroup * SIMD_WIDTH);
  _longjmp(host, 1);
}

void meet(Scope scope, int line) {
  if (!_setjmp(fibers[machine.running].paused)) pass_on({scope, line});
}

// This frame is never left, so every threadgroup can start the fiber from it again.
void fiber_main() {
  if (!_setjmp(fibers[fibers_made].start)) _longjmp(host, 1);
  thread_function(&machine);
  pass_on({KERNEL_END, 0});
}

void make_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[fibers_made];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(host)) setcontext(&context);
  ++fibers_made;
}

void run_threadgroup(bool reversed) {
  memset(machine.threadgroup_memory, 0xff, THREADGROUP_BYTES);  // NaN in every float type.
  for (unsigned index = 0; index < machine.threads; ++index) fibers[index].has_started = false;
  const unsigned highest = machine.threads / SIMD_WIDTH - 1;
  first_simdgroup = reversed ? highest : 0;
  last_simdgroup = reversed ? 0 : highest;
  if (!_setjmp(host)) resume(first_simdgroup * SIMD_WIDTH);
}

// Apple's GPUs flush float32 subnormals. While one of these lives, so does an x86-64 or Arm CPU.
struct FlushSubnormals {
#if defined(__x86_64__)
  const unsigned saved = __builtin_ia32_stmxcsr();
  FlushSubnormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved); }
#elif defined(__aarch64__)
  unsigned long saved;
  FlushSubnormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved));
    asm volatile("msr fpcr, %0" : : "r"(saved | 1ul << 24));
  }
  ~FlushSubnormals() { asm volatile("msr fpcr, %0" : : "r"(saved)); }
#endif
};

}  // namespace

// Returns what went wrong, or an empty string.
EXPORTED const char* run_grid(ThreadFunction function, void* const* arguments, const unsigned* grid, unsigned threads) {
  if (threads == 0 || threads > MAX_THREADS || threads % SIMD_WIDTH != 0) {
    return "a threadgroup must be whole simdgroups, and at most 1024 threads";
  }
  while (fibers_made < threads) make_fiber();
  thread_function = function;
  machine.arguments = arguments;
  machine.threads = threads;
  machine.meet = meet;
  error[0] = '\0';

  [[maybe_unused]] const FlushSubnormals flush;
  unsigned* const at = machine.threadgroup_position;
  for (at[2] = 0; at[2] < grid[2]; ++at[2]) {
    for (at[1] = 0; at[1] < grid[1]; ++at[1]) {
      for (at[0] = 0; at[0] < grid[0]; ++at[0]) {
        run_threadgroup((at[0] + at[1] + at[2]) % 2 == 1);
        if (error[0] != '\0') return error;
      }
    }
  }
  return error;
}

}  // namespace emulator
