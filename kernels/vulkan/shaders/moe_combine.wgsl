// The weighted sum of each token's expert outputs, in rank order and without atomics, so that it repeats bit for bit.
// One thread a quad of the output.
#include "formats.wgsl"
#include "grid.wgsl"
#include "plane_$plane.wgsl"

struct Params {
    hidden_quads: u32,
    top_k: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> weights: array<f32>;  // [T, top_k]
@group(0) @binding(2) var<storage> expert_outputs: array<Plane>;  // [T, top_k, H]
@group(0) @binding(3) var<storage, read_write> out: array<Quad>;

fn load_expert_output(route: u32, quad: u32) -> vec4f {
    return widen_plane(route, expert_outputs[route * params.hidden_quads + quad]);
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index >= arrayLength(&out) {
        return;
    }
    let token = index / params.hidden_quads;
    var sum = vec4f();
    for (var route = token * params.top_k; route < (token + 1u) * params.top_k; route++) {
        sum += weights[route] * load_expert_output(route, index % params.hidden_quads);
    }
    out[index] = encode(sum);
}
