// For the self-test: each thread sums the steps in a long loop, then hands its sum to the thread opposite.
#include "grid.wgsl"

@group(0) @binding(0) var<storage> steps: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<vec2u>;  // Its own sum, the opposite thread's.

var<workgroup> sums: array<u32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let thread = invocation.thread.x;
    sums[thread] = 0u;  // An earlier run may have left the right answer here.
    workgroupBarrier();

    var sum = thread;
    for (var index = 0u; index < arrayLength(&steps); index++) {
        sum += steps[index];
    }
    sums[thread] = sum;
    workgroupBarrier();
    out[thread] = vec2u(sum, sums[THREADS - 1u - thread]);
}
