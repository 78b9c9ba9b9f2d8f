// The product of two square tiles in workgroup memory. Each of SIDE x SIDE threads owns the block at its (y, x).
#include "block.wgsl"

const SIDE = ${side}u;
const TILE = 4u * SIDE;

// Rows of quads: neighbouring threads touch neighbouring quads, or the same one, so banks do not conflict.
var<workgroup> left_tile: array<array<vec4f, SIDE>, TILE>;
var<workgroup> right_tile: array<array<vec4f, SIDE>, TILE>;

// Every thread brings its block of each operand and gets its block of left @ right, summed over `depth` blocks.
fn tile_product(thread: vec2u, left: Block, right: Block, depth: u32) -> Block {
    let row = 4u * thread.y;
    left_tile[row][thread.x] = left[0];
    left_tile[row + 1u][thread.x] = left[1];
    left_tile[row + 2u][thread.x] = left[2];
    left_tile[row + 3u][thread.x] = left[3];
    right_tile[row][thread.x] = right[0];
    right_tile[row + 1u][thread.x] = right[1];
    right_tile[row + 2u][thread.x] = right[2];
    right_tile[row + 3u][thread.x] = right[3];
    workgroupBarrier();  // The tiles are complete.

    var sum = Block();
    for (var quad = 0u; quad < depth; quad++) {
        let k = 4u * quad;
        let block = Block(
            right_tile[k][thread.x],
            right_tile[k + 1u][thread.x],
            right_tile[k + 2u][thread.x],
            right_tile[k + 3u][thread.x],
        );
        sum[0] = add_weighted_rows(sum[0], left_tile[row][quad], block);
        sum[1] = add_weighted_rows(sum[1], left_tile[row + 1u][quad], block);
        sum[2] = add_weighted_rows(sum[2], left_tile[row + 2u][quad], block);
        sum[3] = add_weighted_rows(sum[3], left_tile[row + 3u][quad], block);
    }
    workgroupBarrier();  // The tiles may be overwritten.
    return sum;
}
