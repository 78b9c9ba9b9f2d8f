// The depthwise causal conv of the Gated DeltaNet layer, then SiLU. One thread a quad of the output.
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"

struct Params {
    channel_quads: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> rows: array<Quad>;  // [R, C]
@group(0) @binding(2) var<storage> sources: array<u32>;  // [T, W]: the row under each tap of each token.
@group(0) @binding(3) var<storage> taps: array<Quad>;  // [W, C]
@group(0) @binding(4) var<storage, read_write> out: array<Quad>;  // [T, C]

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index >= arrayLength(&out) {
        return;
    }
    let token = index / params.channel_quads;
    let quad = index % params.channel_quads;
    var sum = vec4f();
    for (var tap = 0u; tap < params.width; tap++) {
        let row = sources[token * params.width + tap];
        sum += decode(taps[tap * params.channel_quads + quad]) * decode(rows[row * params.channel_quads + quad]);
    }
    out[index] = encode(silu(sum));
}
