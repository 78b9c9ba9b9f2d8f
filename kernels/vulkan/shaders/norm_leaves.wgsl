// The first level of the Frobenius norm, whose terms are the quads of the input.
#include "formats.wgsl"
#include "norm_level.wgsl"

@group(0) @binding(2) var<storage> source: array<Quad>;

fn load_term(index: u32) -> Squares {
    return squares_of(decode(source[index]));
}
