// Flash attention: a workgroup takes TILE query rows through one span of the keys with an online softmax, and
// attention_merge.wgsl joins the spans. The query heads that share a key head are rows of one matrix, so they share
// its loads even when each has a single query.
//
// The running output stays in `partial`, each quad with one owner, so registers do not limit the head dimensions.
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"
#include "tile.wgsl"

struct Params {
    matrices: u32,  // B * Hkv
    rows: u32,  // Hq / Hkv * Lq
    query_heads: u32,
    queries: u32,
    keys: u32,
    head_quads: u32,
    value_quads: u32,
    row_tiles: u32,
    spans: u32,
    span_keys: u32,  // A multiple of TILE.
    keys_before: i32,  // How far a query sees from its own position: the causal mask and the window.
    keys_after: i32,
    mask_batch_stride: u32,
    mask_head_stride: u32,
    mask_query_stride: u32,
    scale: f32,
    softcap: f32,  // 0 for none.
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> q: array<Quad>;
@group(0) @binding(2) var<storage> k: array<Quad>;
@group(0) @binding(3) var<storage> v: array<Quad>;
@group(0) @binding(4) var<storage> mask: array<Quad>;  // Additive.
@group(0) @binding(5) var<storage, read_write> partial: array<vec4f>;  // [query row, span, Dv], zero at first.
@group(0) @binding(6) var<storage, read_write> statistics: array<vec2f>;  // [query row, span]: peak, sum of weights.

// Which key head of which batch entry, and which span of its keys, this workgroup has.
var<private> matrix: u32;
var<private> span: u32;

fn query_quad(row: u32, quad: u32) -> vec4f {
    if row >= params.rows || quad >= params.head_quads {
        return vec4f();
    }
    return decode(q[(matrix * params.rows + row) * params.head_quads + quad]);
}

fn key_quad(key: u32, quad: u32) -> vec4f {
    if key >= params.keys || quad >= params.head_quads {
        return vec4f();
    }
    return decode(k[(matrix * params.keys + key) * params.head_quads + quad]);
}

fn value_quad(key: u32, quad: u32) -> vec4f {
    if key >= params.keys || quad >= params.value_quads {
        return vec4f();
    }
    return decode(v[(matrix * params.keys + key) * params.value_quads + quad]);
}

fn mask_quad(row: u32, key: u32) -> vec4f {
    if row >= params.rows || key >= params.keys {
        return vec4f();
    }
    let head = (matrix * params.rows + row) / params.queries;
    let start = (head / params.query_heads) * params.mask_batch_stride
        + (head % params.query_heads) * params.mask_head_stride
        + (row % params.queries) * params.mask_query_stride;
    return decode(mask[start + key / 4u]);
}

// Where a row's query stands among the keys: the last query is level with the last key.
fn position(row: u32) -> i32 {
    return i32(row % params.queries + params.keys) - i32(params.queries);
}

// The keys [x, y) of this span that any row of the tile can see.
fn visible_keys(first_row: u32) -> vec2u {
    var ends = vec2u(first_row, min(first_row + TILE, params.rows) - 1u);
    if ends.x / params.queries != ends.y / params.queries {
        ends = vec2u(0u, params.queries - 1u);  // The tile crosses into another head.
    }
    let first = u32(max(position(ends.x) - params.keys_before, 0)) / TILE * TILE;
    let end = u32(clamp(position(ends.y) + params.keys_after + 1, 0, i32(params.keys)));
    return vec2u(max(first, span * params.span_keys), min(end, (span + 1u) * params.span_keys));
}

// This thread's block of q @ k^T: four rows from `row`, four keys from `key`.
fn dot_products(thread: vec2u, row: u32, key: u32) -> Block {
    var dots = Block();
    for (var quad = 0u; quad < params.head_quads; quad += SIDE) {
        let x = quad + thread.x;
        let y = quad + thread.y;
        let left = Block(query_quad(row, x), query_quad(row + 1u, x), query_quad(row + 2u, x), query_quad(row + 3u, x));
        let right = Block(key_quad(key, y), key_quad(key + 1u, y), key_quad(key + 2u, y), key_quad(key + 3u, y));
        dots += tile_product(thread, left, transpose(right), min(SIDE, params.head_quads - quad));
    }
    return dots;
}

// One row's scores for four keys. It is `live` that removes a key, so a real score may be as low as LOWEST.
struct Scores {
    values: vec4f,
    live: vec4<bool>,
}

fn scores_of(dots: vec4f, row: u32, key: u32) -> Scores {
    var values = params.scale * dots;
    if params.softcap != 0.0 {
        values = params.softcap * accurate_tanh(values / params.softcap);
    }
    let bias = mask_quad(row, key);
    let keys = key + vec4u(0u, 1u, 2u, 3u);
    let offsets = vec4i(keys) - position(row);
    let in_window = (offsets >= vec4i(-params.keys_before)) & (offsets <= vec4i(params.keys_after));
    let live = in_window & (keys < vec4u(params.keys)) & !is_minus_infinity(bias);
    return Scores(select(vec4f(LOWEST), values + bias, live), live);
}

fn weights_of(scores: Scores, peak: f32) -> vec4f {
    return select(vec4f(), exp_nonpositive(scores.values - peak), scores.live);
}

struct Reduction {
    largest: vec4f,
    sum: vec4f,
}

// Reduces one number for each of four rows over the threads that share those rows. It borrows the idle left tile, as
// two tiles already fill the workgroup memory of many devices.
fn across_keys(thread: vec2u, mine: vec4f) -> Reduction {
    left_tile[thread.y][thread.x] = mine;
    workgroupBarrier();
    var reduction = Reduction(mine, vec4f());
    for (var x = 0u; x < SIDE; x++) {
        let other = left_tile[thread.y][x];
        reduction = Reduction(max(reduction.largest, other), reduction.sum + other);
    }
    workgroupBarrier();
    return reduction;
}

fn slot(row: u32) -> u32 {
    return (matrix * params.rows + row) * params.spans + span;
}

fn update_output(row: u32, quad: u32, rescale: f32, update: vec4f) {
    if row < params.rows && quad < params.value_quads {
        let index = slot(row) * params.value_quads + quad;
        partial[index] = rescale * partial[index] + update;
    }
}

// output <- rescale * output + weights @ v, for the tile of keys from `first_key`.
fn add_values(thread: vec2u, row: u32, first_key: u32, weights: Block, rescale: vec4f) {
    let key = first_key + 4u * thread.y;
    for (var quad = 0u; quad < params.value_quads; quad += SIDE) {
        let x = quad + thread.x;
        let right = Block(
            value_quad(key, x),
            value_quad(key + 1u, x),
            value_quad(key + 2u, x),
            value_quad(key + 3u, x),
        );
        let update = tile_product(thread, weights, right, min(SIDE, quads_of(params.keys - first_key)));
        update_output(row, x, rescale[0], update[0]);
        update_output(row + 1u, x, rescale[1], update[1]);
        update_output(row + 2u, x, rescale[2], update[2]);
        update_output(row + 3u, x, rescale[3], update[3]);
    }
}

@compute @workgroup_size(SIDE, SIDE)
fn main(invocation: Invocation) {
    let group = group_index(invocation);
    span = (group / params.row_tiles) % params.spans;
    matrix = group / (params.row_tiles * params.spans);
    if matrix >= params.matrices {
        return;
    }
    let thread = invocation.thread.xy;
    let first_row = (group % params.row_tiles) * TILE;
    let row = first_row + 4u * thread.y;

    // For each of this thread's four rows: the largest score so far, and the sum of the weights of this thread's keys.
    var peak = vec4f(LOWEST);
    var weight_sum = vec4f();
    let visible = visible_keys(first_row);
    for (var first_key = visible.x; first_key < visible.y; first_key += TILE) {
        let key = first_key + 4u * thread.x;
        let dots = dot_products(thread, row, key);
        let scores = array(
            scores_of(dots[0], row, key),
            scores_of(dots[1], row + 1u, key),
            scores_of(dots[2], row + 2u, key),
            scores_of(dots[3], row + 3u, key),
        );

        let by_key = transpose(Block(scores[0].values, scores[1].values, scores[2].values, scores[3].values));
        let my_peak = max(max(by_key[0], by_key[1]), max(by_key[2], by_key[3]));
        let new_peak = max(peak, across_keys(thread, my_peak).largest);
        let rescale = exp_nonpositive(peak - new_peak);
        peak = new_peak;

        let weights = Block(
            weights_of(scores[0], peak[0]),
            weights_of(scores[1], peak[1]),
            weights_of(scores[2], peak[2]),
            weights_of(scores[3], peak[3]),
        );
        weight_sum = rescale * weight_sum + add_weighted_rows(vec4f(), vec4f(1.0), transpose(weights));
        add_values(thread, row, first_key, weights, rescale);
    }

    let total = across_keys(thread, weight_sum).sum;
    if thread.x < 4u && row + thread.x < params.rows {
        statistics[slot(row + thread.x)] = vec2f(peak[thread.x], total[thread.x]);
    }
}
