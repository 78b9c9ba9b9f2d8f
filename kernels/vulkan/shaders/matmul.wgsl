// c = alpha * a @ b + beta * addend, summed in float32 and rounded once.
#include "formats.wgsl"
#include "product.wgsl"

struct Epilogue {
    alpha: f32,
    beta: f32,
}

@group(0) @binding(3) var<uniform> epilogue: Epilogue;
@group(0) @binding(4) var<storage> a: array<Quad>;
@group(0) @binding(5) var<storage> b: array<Quad>;
@group(0) @binding(6) var<storage> addend: array<Quad>;
@group(0) @binding(7) var<storage, read_write> c: array<Quad>;

fn load_left(row: u32, quad: u32) -> vec4f {
    return decode(a[row * quads_of(product.depth) + quad]);
}

fn load_right(matrix: u32, row: u32, quad: u32) -> vec4f {
    let plain = (matrix * product.depth + row) * quads_of(product.columns);
    let transposed = (matrix * product.columns + row) * quads_of(product.depth);
    return decode(b[select(plain, transposed, product.right_is_transposed != 0u) + quad]);
}

fn store_result(row: u32, quad: u32, sum: vec4f) {
    let index = row * quads_of(product.columns) + quad;
    var result = epilogue.alpha * sum;
    if epilogue.beta != 0.0 {
        result += epilogue.beta * decode(addend[index]);
    }
    c[index] = encode(result);
}
