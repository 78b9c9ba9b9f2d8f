// For the self-test: decodes x, and evaluates each function that the kernels use. One thread a quad.
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"

@group(0) @binding(0) var<storage> x: array<Quad>;
@group(0) @binding(1) var<storage, read_write> out: array<mat4x4f>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index < arrayLength(&out) {
        let value = decode(x[index]);
        out[index] = mat4x4f(value, exp_nonpositive(-abs(value)), accurate_tanh(value), silu(value));
    }
}
