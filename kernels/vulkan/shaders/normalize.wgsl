// x / (norm_scale * ||x|| + eps) in float32, with both sides scaled so that the norm itself need not fit.
// One thread a quad.
#include "formats.wgsl"
#include "grid.wgsl"
#include "squares.wgsl"

struct Params {
    matrix_quads: u32,
    norm_scale: f32,
    eps: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> x: array<Quad>;
@group(0) @binding(2) var<storage> sums: array<Squares>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index >= arrayLength(&out) {
        return;
    }
    let squares = sums[index / params.matrix_quads];
    let unit = power_of_two(-squares.exponent);
    let denominator = params.norm_scale * sqrt(squares.sum) + params.eps * unit;
    let all_zero = bitcast<u32>(squares.sum) == 0u;
    out[index] = select(decode(x[index]) * unit / denominator, vec4f(), all_zero);
}
