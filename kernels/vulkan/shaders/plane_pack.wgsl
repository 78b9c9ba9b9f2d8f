// Scales float32 rows by a power of two and rounds them to float16. One thread a row.
#include "formats.wgsl"
#include "grid.wgsl"

struct Params {
    rows: u32,
    row_quads: u32,
    fixed_scale: f32,  // Or 0, for each row to find its own.
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> x: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> plane: array<Quad_float16>;
@group(0) @binding(3) var<storage, read_write> row_sizes: array<f32>;

// The exponent field of the scale that brings the row's peak into [2^14, 2^15), so that it cannot round to infinity.
fn own_scale(first: u32) -> u32 {
    var exponents = vec4u();
    for (var quad = first; quad < first + params.row_quads; quad++) {
        exponents = max(exponents, (bitcast<vec4u>(x[quad]) >> vec4u(23u)) & vec4u(0xffu));
    }
    let peak = max(max(exponents.x, exponents.y), max(exponents.z, exponents.w));
    return min(254u + 14u - peak, 253u);
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let row = thread_index(invocation);
    if row >= params.rows {
        return;
    }
    let first = row * params.row_quads;
    var exponent = bitcast<u32>(params.fixed_scale) >> 23u;
    if exponent == 0u {
        exponent = own_scale(first);
    }
    row_sizes[row] = bitcast<f32>((254u - exponent) << 23u);
    for (var quad = first; quad < first + params.row_quads; quad++) {
        plane[quad] = encode_float16(x[quad] * bitcast<f32>(exponent << 23u));
    }
}
