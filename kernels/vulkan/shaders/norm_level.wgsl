// One level of the tree that sums the squares of each matrix: `terms` become `parts`, one thread a part.
// The including shader gives fn load_term(index: u32) -> Squares.
#include "grid.wgsl"
#include "squares.wgsl"

struct Level {
    terms: u32,
    parts: u32,
}

@group(0) @binding(0) var<uniform> level: Level;
@group(0) @binding(1) var<storage, read_write> sums: array<Squares>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index >= arrayLength(&sums) {
        return;
    }
    var sum = NO_SQUARES;
    for (var term = index % level.parts; term < level.terms; term += level.parts) {
        sum = add_squares(sum, load_term(index / level.parts * level.terms + term));
    }
    sums[index] = sum;
}
