// The gated RMS norm of each head: w o / sqrt(mean(o^2) + eps) silu(z). One thread a row.
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"

struct Params {
    dim: u32,
    eps: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> o: array<Quad>;  // [rows, V]
@group(0) @binding(2) var<storage> z: array<Quad>;  // [rows, V]
@group(0) @binding(3) var<storage> w: array<Quad>;  // [V]
@group(0) @binding(4) var<storage, read_write> out: array<Quad>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let quads = quads_of(params.dim);
    let first = thread_index(invocation) * quads;
    if first >= arrayLength(&out) {
        return;
    }
    var squares = vec4f();
    for (var quad = 0u; quad < quads; quad++) {
        let values = decode(o[first + quad]);
        squares += values * values;
    }
    let inverse_root = inverseSqrt(dot(squares, vec4f(1.0)) / f32(params.dim) + params.eps);
    for (var quad = 0u; quad < quads; quad++) {
        let normalised = decode(o[first + quad]) * inverse_root;
        out[first + quad] = encode(normalised * decode(w[quad]) * silu(decode(z[first + quad])));
    }
}
