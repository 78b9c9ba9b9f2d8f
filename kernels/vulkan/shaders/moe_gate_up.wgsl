// hidden = silu(w_gate x) * (w_up x) for the routes sorted by expert, as one grouped product. Its columns go gate,
// gate, up, up, so each quad of sums holds both factors of two activations.
#include "formats.wgsl"
#include "functions.wgsl"
#include "product.wgsl"
#include "weights_$weights.wgsl"

struct Params {
    intermediate: u32,
    top_k: u32,
}

@group(0) @binding(3) var<uniform> params: Params;
@group(0) @binding(4) var<storage> routes: array<u32>;  // token * top_k + rank, sorted by expert.
@group(0) @binding(5) var<storage> x: array<Quad>;
@group(0) @binding(6) var<storage> w_gate: array<Weights>;
@group(0) @binding(7) var<storage> w_up: array<Weights>;
// float32, since an activation can overflow float16 when the output does not.
@group(0) @binding(8) var<storage, read_write> hidden: array<vec2f>;

fn load_x(token: u32, quad: u32) -> vec4f {
    return decode(x[token * quads_of(product.depth) + quad]);
}

fn stored_weights(source: u32, index: u32) -> Weights {
    if source == 0u {
        return w_gate[index];
    }
    return w_up[index];
}

fn store_hidden(row: u32, pair: u32, activations: vec2f) {
    hidden[row * 2u * quads_of(params.intermediate) + pair] = activations;
}

fn load_left(row: u32, quad: u32) -> vec4f {
    return load_x(routes[row] / params.top_k, quad);
}

fn load_right(expert: u32, column: u32, quad: u32) -> vec4f {
    let unit = column / 4u * 2u + column % 2u;
    if unit >= params.intermediate {
        return vec4f();
    }
    return load_weights(column % 4u / 2u, expert * params.intermediate + unit, quad);
}

fn store_result(row: u32, quad: u32, sum: vec4f) {
    store_hidden(row, quad, silu(sum).xy * sum.zw);
}
