// Joins the spans of attention.wgsl and the sink under one softmax. One thread a quad of the output.
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"

struct Params {
    query_heads: u32,
    queries: u32,
    value_quads: u32,
    spans: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> partial: array<vec4f>;  // [query row, span, Dv]
@group(0) @binding(2) var<storage> statistics: array<vec2f>;  // [query row, span]: peak, sum of weights.
@group(0) @binding(3) var<storage> sinks: array<f32>;  // -inf for none.
@group(0) @binding(4) var<storage, read_write> out: array<Quad>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index >= arrayLength(&out) {
        return;
    }
    let row = index / params.value_quads;
    let first_slot = row * params.spans;
    let sink = vec4f(sinks[(row / params.queries) % params.query_heads]);
    let no_sink = is_minus_infinity(sink);

    var peak = select(sink, vec4f(LOWEST), no_sink);
    for (var slot = first_slot; slot < first_slot + params.spans; slot++) {
        peak = max(peak, vec4f(statistics[slot].x));
    }

    var numerator = vec4f();
    var denominator = select(exp_nonpositive(sink - peak), vec4f(), no_sink);
    for (var slot = first_slot; slot < first_slot + params.spans; slot++) {
        let rescale = exp_nonpositive(statistics[slot].x - peak);
        numerator += rescale * partial[slot * params.value_quads + index % params.value_quads];
        denominator += rescale * statistics[slot].y;
    }
    let fully_masked = bitcast<vec4u>(denominator) == vec4u();
    out[index] = encode(select(numerator / denominator, vec4f(), fully_masked));
}
