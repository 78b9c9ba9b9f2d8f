// Top-k routing by rank: one thread a (token, expert) counts the experts that beat its own. Equal logits are ordered by
// index, so the ranks are always a permutation and the chosen experts distinct.
#include "grid.wgsl"

struct Params {
    tokens: u32,
    experts: u32,
    top_k: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> logits: array<vec4i>;  // The bits of float32.
@group(0) @binding(2) var<storage, read_write> choices: array<u32>;  // [T, top_k], best first.

// Integers that sort as the floats do, and that give even NaN a place.
fn sort_keys(bits: vec4i) -> vec4i {
    return select(bits, bits ^ vec4i(0x7fffffff), bits < vec4i());
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let token = thread_index(invocation) / params.experts;
    let expert = thread_index(invocation) % params.experts;
    if token >= params.tokens {
        return;
    }
    let quads = quads_of(params.experts);
    let mine = vec4i(sort_keys(logits[token * quads + expert / 4u])[expert % 4u]);

    var rank = 0u;
    for (var quad = 0u; quad < quads && rank < params.top_k; quad++) {
        let rivals = 4u * quad + vec4u(0u, 1u, 2u, 3u);
        let theirs = sort_keys(logits[token * quads + quad]);
        let better = (theirs > mine) | ((theirs == mine) & (rivals < vec4u(expert)));
        rank += dot(vec4u(better & (rivals < vec4u(params.experts))), vec4u(1u));
    }
    if rank < params.top_k {
        choices[token * params.top_k + rank] = expert;
    }
}
