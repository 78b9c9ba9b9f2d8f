// The gated delta rule, token by token, with the float32 state in registers:
//
//     S <- exp(g) S;    S <- S + k (beta (v - S^T k))^T;    out = scale * S^T q
//
// The columns of S are independent. A workgroup takes COLUMNS quads of them; LANES threads share each quad, with 16
// rows apiece. One dispatch takes one span of every sequence's tokens, and leaves the state for the next.
#include "block.wgsl"
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"

const LANES = ${lanes}u;
const COLUMNS = ${columns}u;

struct Params {
    key_heads: u32,
    value_heads: u32,
    key_dim: u32,
    value_quads: u32,
    column_groups: u32,
    first_token: u32,
    end_token: u32,
    scale: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> offsets: array<u32>;
@group(0) @binding(2) var<storage> q: array<Quad>;
@group(0) @binding(3) var<storage> k: array<Quad>;
@group(0) @binding(4) var<storage> v: array<Quad>;
@group(0) @binding(5) var<storage> gates: array<vec2f>;  // g, beta.
@group(0) @binding(6) var<storage> inverse_norms: array<vec2f>;  // Of q, of k; ones without l2norm.
@group(0) @binding(7) var<storage, read_write> states: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> out: array<Quad>;

// Two arrays, used in turn, so that the barrier of one sum also ends the reads of the sum before it.
var<workgroup> shares: array<array<array<vec4f, COLUMNS>, LANES>, 2>;

fn sum_over_lanes(turn: u32, thread: vec2u, share: vec4f) -> vec4f {
    shares[turn][thread.y][thread.x] = share;
    workgroupBarrier();
    var sum = vec4f();
    for (var lane = 0u; lane < LANES; lane++) {
        sum += shares[turn][lane][thread.x];
    }
    return sum;
}

// Rows 4 * quad and on of the state, in one quad of columns.
struct StatePlace {
    matrix: u32,
    quad: u32,
    column: u32,
}

fn state_index(place: StatePlace, i: u32) -> u32 {
    return (place.matrix * params.key_dim + 4u * place.quad + i) * params.value_quads + place.column;
}

fn rows_in_state(place: StatePlace) -> u32 {
    let rows = params.key_dim - min(params.key_dim, 4u * place.quad);
    return select(0u, min(rows, 4u), place.column < params.value_quads);
}

fn load_state(place: StatePlace) -> Block {
    var block = Block();
    for (var i = 0u; i < rows_in_state(place); i++) {
        block[i] = states[state_index(place, i)];
    }
    return block;
}

fn store_state(place: StatePlace, block: Block) {
    for (var i = 0u; i < rows_in_state(place); i++) {
        states[state_index(place, i)] = block[i];
    }
}

// One quad each of a token's query and key.
struct Probe {
    query: vec4f,
    key: vec4f,
}

fn load_probe(row: u32, quad: u32, factors: vec2f) -> Probe {
    if quad >= quads_of(params.key_dim) {
        return Probe();
    }
    let index = row * quads_of(params.key_dim) + quad;
    return Probe(factors.x * decode(q[index]), factors.y * decode(k[index]));
}

fn outer_product(key: vec4f, correction: vec4f) -> Block {
    return Block(key.x * correction, key.y * correction, key.z * correction, key.w * correction);
}

// This thread's share of S^T x.
fn read_state(state: array<Block, 4>, x: Block) -> vec4f {
    let half = add_weighted_rows(add_weighted_rows(vec4f(), x[0], state[0]), x[1], state[1]);
    return half + add_weighted_rows(add_weighted_rows(vec4f(), x[2], state[2]), x[3], state[3]);
}

@compute @workgroup_size(COLUMNS, LANES)
fn main(invocation: Invocation) {
    let group = group_index(invocation);
    let matrix = group / params.column_groups;
    let sequence = matrix / params.value_heads;
    if sequence + 1u >= arrayLength(&offsets) {
        return;
    }
    let thread = invocation.thread.xy;
    let head = matrix % params.value_heads;
    let key_head = head / (params.value_heads / params.key_heads);
    let column = (group % params.column_groups) * COLUMNS + thread.x;
    let quads = thread.y + LANES * vec4u(0u, 1u, 2u, 3u);

    // Constant indices only: a variable one would move the state out of registers.
    var state = array(
        load_state(StatePlace(matrix, quads[0], column)),
        load_state(StatePlace(matrix, quads[1], column)),
        load_state(StatePlace(matrix, quads[2], column)),
        load_state(StatePlace(matrix, quads[3], column)),
    );

    let end = min(offsets[sequence] + params.end_token, offsets[sequence + 1u]);
    for (var token = offsets[sequence] + params.first_token; token < end; token++) {
        let key_row = token * params.key_heads + key_head;
        let value_row = token * params.value_heads + head;
        let value_index = value_row * params.value_quads + min(column, params.value_quads - 1u);
        let factors = inverse_norms[key_row];
        let probes = array(
            load_probe(key_row, quads[0], factors),
            load_probe(key_row, quads[1], factors),
            load_probe(key_row, quads[2], factors),
            load_probe(key_row, quads[3], factors),
        );
        let query = Block(probes[0].query, probes[1].query, probes[2].query, probes[3].query);
        let key = Block(probes[0].key, probes[1].key, probes[2].key, probes[3].key);
        let gate = gates[value_row];

        let decay = exp_nonpositive(vec4f(gate.x)).x;
        state = array(decay * state[0], decay * state[1], decay * state[2], decay * state[3]);

        let recalled = sum_over_lanes(0u, thread, read_state(state, key));
        let correction = gate.y * (decode(v[value_index]) - recalled);
        state[0] += outer_product(key[0], correction);
        state[1] += outer_product(key[1], correction);
        state[2] += outer_product(key[2], correction);
        state[3] += outer_product(key[3], correction);

        let answer = sum_over_lanes(1u, thread, read_state(state, query));
        if thread.y == 0u && column < params.value_quads {
            out[value_index] = encode(params.scale * answer);
        }
    }

    store_state(StatePlace(matrix, quads[0], column), state[0]);
    store_state(StatePlace(matrix, quads[1], column), state[1]);
    store_state(StatePlace(matrix, quads[2], column), state[2]);
    store_state(StatePlace(matrix, quads[3], column), state[3]);
}
