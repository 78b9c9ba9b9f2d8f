// A plane in float16, as plane_pack.wgsl writes it: each row has a power of two that restores its size.
alias Plane = Quad_float16;

@group(0) @binding(10) var<storage> row_sizes: array<f32>;

fn widen_plane(row: u32, quad: Plane) -> vec4f {
    return decode_float16(quad) * row_sizes[row];
}
