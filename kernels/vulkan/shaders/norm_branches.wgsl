// A later level of the Frobenius norm, whose terms are the sums of the level before.
#include "norm_level.wgsl"

@group(0) @binding(2) var<storage> source: array<Squares>;

fn load_term(index: u32) -> Squares {
    return source[index];
}
