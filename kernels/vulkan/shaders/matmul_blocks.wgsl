// c = a @ b, where each column of b is a run of GGUF blocks.
#include "formats.wgsl"
#include "product.wgsl"
#include "weights_blocks.wgsl"

@group(0) @binding(3) var<storage> a: array<Quad>;
@group(0) @binding(4) var<storage> b: array<Weights>;
@group(0) @binding(5) var<storage, read_write> c: array<Quad>;

fn stored_weights(source: u32, index: u32) -> Weights {
    return b[index];
}

fn load_left(row: u32, quad: u32) -> vec4f {
    return decode(a[row * quads_of(product.depth) + quad]);
}

fn load_right(matrix: u32, column: u32, quad: u32) -> vec4f {
    return load_weights(0u, matrix * product.columns + column, quad);
}

fn store_result(row: u32, quad: u32, sum: vec4f) {
    c[row * quads_of(product.columns) + quad] = encode(sum);
}
