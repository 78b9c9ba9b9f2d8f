// The softmax weights of the chosen experts. One thread a token.
#include "functions.wgsl"
#include "grid.wgsl"

struct Params {
    tokens: u32,
    experts: u32,
    top_k: u32,
    renormalize: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> logits: array<f32>;  // Rows padded to quads.
@group(0) @binding(2) var<storage> choices: array<u32>;  // [T, top_k], best first.
@group(0) @binding(3) var<storage, read_write> weights: array<f32>;  // [T, top_k]

fn relative_weight(token: u32, expert: u32) -> f32 {
    let row = token * 4u * quads_of(params.experts);
    let best = choices[token * params.top_k];
    return exp_nonpositive(vec4f(logits[row + expert] - logits[row + best])).x;
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let token = thread_index(invocation);
    if token >= params.tokens {
        return;
    }
    let first_route = token * params.top_k;

    // Renormalising cancels the softmax's own denominator, and leaves a softmax over the chosen experts.
    var total = 0.0;
    if params.renormalize != 0u {
        for (var route = first_route; route < first_route + params.top_k; route++) {
            total += relative_weight(token, choices[route]);
        }
    } else {
        for (var expert = 0u; expert < params.experts; expert++) {
            total += relative_weight(token, expert);
        }
    }
    for (var route = first_route; route < first_route + params.top_k; route++) {
        weights[route] = relative_weight(token, choices[route]) / total;
    }
}
