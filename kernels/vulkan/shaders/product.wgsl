// A tiled, grouped matrix product, one workgroup a tile. The including shader says where the operands lie:
//
//     fn load_left(row: u32, quad: u32) -> vec4f
//     fn load_right(matrix: u32, row: u32, quad: u32) -> vec4f    of the matrix as stored
//     fn store_result(row: u32, quad: u32, sum: vec4f)
//
// One dispatch sums one span of the depth; the spans of a deep product pass their sums on through `carry`.
#include "grid.wgsl"
#include "tile.wgsl"

struct Product {
    depth: u32,
    columns: u32,
    column_tiles: u32,
    right_is_transposed: u32,
    first_quad: u32,
    end_quad: u32,
}

// At most TILE rows that meet the same right-hand matrix.
struct Strip {
    left_row: u32,
    result_row: u32,
    rows: u32,
    matrix: u32,
}

@group(0) @binding(0) var<uniform> product: Product;
@group(0) @binding(1) var<storage> strips: array<Strip>;
@group(0) @binding(2) var<storage, read_write> carry: array<Block>;

fn left_or_zero(strip: Strip, row: u32, quad: u32) -> vec4f {
    if row >= strip.rows || quad >= product.end_quad {
        return vec4f();
    }
    return load_left(strip.left_row + row, quad);
}

fn right_or_zero(strip: Strip, shape: vec2u, row: u32, quad: u32) -> vec4f {
    if row >= shape.x || quad >= quads_of(shape.y) {
        return vec4f();
    }
    return load_right(strip.matrix, row, quad);
}

fn left_block(strip: Strip, row: u32, quad: u32) -> Block {
    return Block(
        left_or_zero(strip, row, quad),
        left_or_zero(strip, row + 1u, quad),
        left_or_zero(strip, row + 2u, quad),
        left_or_zero(strip, row + 3u, quad),
    );
}

// `place` counts blocks along (depth, columns).
fn right_block(strip: Strip, place: vec2u) -> Block {
    let transposed = product.right_is_transposed != 0u;
    let shape = select(vec2u(product.depth, product.columns), vec2u(product.columns, product.depth), transposed);
    let stored = select(place, place.yx, transposed);
    let block = Block(
        right_or_zero(strip, shape, 4u * stored.x, stored.y),
        right_or_zero(strip, shape, 4u * stored.x + 1u, stored.y),
        right_or_zero(strip, shape, 4u * stored.x + 2u, stored.y),
        right_or_zero(strip, shape, 4u * stored.x + 3u, stored.y),
    );
    if transposed {
        return transpose(block);
    }
    return block;
}

@compute @workgroup_size(SIDE, SIDE)
fn main(invocation: Invocation) {
    let group = group_index(invocation);
    if group / product.column_tiles >= arrayLength(&strips) {
        return;
    }
    let strip = strips[group / product.column_tiles];
    let thread = invocation.thread.xy;
    let row = 4u * thread.y;
    let column_quad = (group % product.column_tiles) * SIDE + thread.x;
    let carry_index = (group * SIDE + thread.y) * SIDE + thread.x;

    var total = Block();
    if product.first_quad > 0u {
        total = carry[carry_index];
    }
    for (var quad = product.first_quad; quad < product.end_quad; quad += SIDE) {
        let left = left_block(strip, row, quad + thread.x);
        let right = right_block(strip, vec2u(quad + thread.y, column_quad));
        total += tile_product(thread, left, right, min(SIDE, product.end_quad - quad));
    }

    if product.end_quad < quads_of(product.depth) {
        carry[carry_index] = total;
    } else if column_quad < quads_of(product.columns) {
        for (var i = 0u; i < 4u && row + i < strip.rows; i++) {
            store_result(strip.result_row + row + i, column_quad, total[i]);
        }
    }
}
