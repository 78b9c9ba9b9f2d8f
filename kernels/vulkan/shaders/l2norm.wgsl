// 1 / sqrt(sum(x^2) + 1e-6) of each query and each key of the delta rule. One thread a row.
#include "formats.wgsl"
#include "grid.wgsl"

struct Params {
    key_quads: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> q: array<Quad>;
@group(0) @binding(2) var<storage> k: array<Quad>;
@group(0) @binding(3) var<storage, read_write> inverse_norms: array<vec2f>;  // Of q, of k.

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let row = thread_index(invocation);
    if row >= arrayLength(&inverse_norms) {
        return;
    }
    var query_squares = vec4f();
    var key_squares = vec4f();
    for (var index = row * params.key_quads; index < (row + 1u) * params.key_quads; index++) {
        let query = decode(q[index]);
        let key = decode(k[index]);
        query_squares += query * query;
        key_squares += key * key;
    }
    inverse_norms[row] = inverseSqrt(vec2f(dot(query_squares, vec4f(1.0)), dot(key_squares, vec4f(1.0))) + 1e-6);
}
