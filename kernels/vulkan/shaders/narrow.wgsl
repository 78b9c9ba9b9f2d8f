// Rounds float32 to the output's format. One thread a quad.
#include "formats.wgsl"
#include "grid.wgsl"

@group(0) @binding(0) var<storage> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> out: array<Quad>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index < arrayLength(&out) {
        out[index] = encode(x[index]);
    }
}
