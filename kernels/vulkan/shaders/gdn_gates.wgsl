// The delta rule's gates: g = -exp(a_log) softplus(a + dt_bias) and beta = sigmoid(b). One thread a quad of heads.
#include "formats.wgsl"
#include "functions.wgsl"
#include "grid.wgsl"

@group(0) @binding(0) var<storage> b: array<Quad>;  // [T, Hv]
@group(0) @binding(1) var<storage> a: array<Quad>;  // [T, Hv]
@group(0) @binding(2) var<storage> a_log: array<vec4f>;  // [Hv]
@group(0) @binding(3) var<storage> dt_bias: array<vec4f>;  // [Hv]
@group(0) @binding(4) var<storage, read_write> g: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> beta: array<vec4f>;

// Vulkan lets log be 2^-21 off near 1, so log(1 + small) is the series of 2 atanh(small / (2 + small)).
fn softplus(x: vec4f) -> vec4f {
    let small = exp_nonpositive(-abs(x));
    let ratio = small / (2.0 + small);
    var series = vec4f();
    for (var degree = 15; degree > 0; degree -= 2) {
        series = series * (ratio * ratio) + 2.0 / f32(degree);
    }
    return max(x, vec4f()) + ratio * series;
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = thread_index(invocation);
    if index >= arrayLength(&g) {
        return;
    }
    let heads = index % arrayLength(&a_log);
    let falling = exp_nonpositive(-abs(a_log[heads]));
    let rate = select(1.0 / falling, falling, a_log[heads] < vec4f());
    g[index] = -rate * softplus(decode(a[index]) + dt_bias[heads]);

    let strength = decode(b[index]);
    let small = exp_nonpositive(-abs(strength));
    beta[index] = select(vec4f(1.0), small, strength < vec4f()) / (1.0 + small);
}
