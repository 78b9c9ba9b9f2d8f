// w_down hidden for the routes sorted by expert, as one grouped product that puts its rows back in token order.
#include "formats.wgsl"
#include "plane_$plane.wgsl"
#include "product.wgsl"
#include "weights_$weights.wgsl"

@group(0) @binding(3) var<storage> routes: array<u32>;  // token * top_k + rank, sorted by expert.
@group(0) @binding(4) var<storage> hidden: array<Plane>;
@group(0) @binding(5) var<storage> w_down: array<Weights>;
@group(0) @binding(6) var<storage, read_write> expert_outputs: array<vec4f>;  // [T, top_k, H]

fn load_hidden(row: u32, quad: u32) -> vec4f {
    return widen_plane(row, hidden[row * quads_of(product.depth) + quad]);
}

fn stored_weights(source: u32, index: u32) -> Weights {
    return w_down[index];
}

fn store_expert_output(route: u32, quad: u32, output: vec4f) {
    expert_outputs[route * quads_of(product.columns) + quad] = output;
}

fn load_left(row: u32, quad: u32) -> vec4f {
    return load_hidden(row, quad);
}

fn load_right(expert: u32, column: u32, quad: u32) -> vec4f {
    return load_weights(0u, expert * product.columns + column, quad);
}

fn store_result(row: u32, quad: u32, sum: vec4f) {
    store_expert_output(routes[row], quad, sum);
}
