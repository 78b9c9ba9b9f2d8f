// Rows of weights as GGUF blocks, dequantised as they are read. The interface is that of weights_dense.wgsl.
alias Weights = u32;

// The formats of sources 0 and 1, numbered as in kernels/blocks.py.
struct Quantization {
    first_format: u32,
    second_format: u32,
}

@group(0) @binding(9) var<uniform> quantization: Quantization;

// Blocks of 17, 18, 34 or 210 bytes do not start on words.
fn four_bytes(source: u32, address: u32) -> vec4u {
    let offsets = address % 4u + vec4u(0u, 1u, 2u, 3u);
    let first = vec4u(stored_weights(source, address / 4u));
    let last = vec4u(stored_weights(source, (address + 3u) / 4u));
    return (select(first, last, offsets >= vec4u(4u)) >> (8u * (offsets % 4u))) & vec4u(0xffu);
}

fn one_byte(source: u32, address: u32) -> u32 {
    return extractBits(stored_weights(source, address / 4u), 8u * (address % 4u), 8u);
}

fn half_at(source: u32, address: u32) -> f32 {
    return decode_float16(vec2u(stored_weights(source, address / 4u)))[address % 4u / 2u];
}

fn signed_bytes(bytes: vec4u) -> vec4f {
    return vec4f(bitcast<vec4i>(bytes << vec4u(24u)) >> vec4u(24u));
}

// Weights `place` to `place + 3`, where each `run` of bytes gives first the lowest `bits` of every byte, then the next.
fn fields(source: u32, start: u32, place: u32, bits: u32, run: u32) -> vec4u {
    let span = run * 8u / bits;
    let bytes = four_bytes(source, start + place / span * run + place % run);
    return (bytes >> vec4u(place % span / run * bits)) & vec4u((1u << bits) - 1u);
}

fn q8_0(source: u32, start: u32, place: u32) -> vec4f {
    return half_at(source, start) * signed_bytes(four_bytes(source, start + 2u + place));
}

fn q4_0(source: u32, start: u32, place: u32) -> vec4f {
    return half_at(source, start) * vec4f(vec4i(fields(source, start + 2u, place, 4u, 16u)) - 8);
}

// Eight sub-blocks, each with a 6-bit scale and minimum. Those of the last four are split between two bytes.
fn q4_k(source: u32, start: u32, place: u32) -> vec4f {
    let column = start + 4u + place / 32u % 4u;
    let bytes = vec2u(one_byte(source, column), one_byte(source, column + 4u));
    let nibbles = (vec2u(one_byte(source, column + 8u)) >> vec2u(0u, 4u)) & vec2u(15u);
    let factors = vec2f(select(bytes & vec2u(63u), nibbles | ((bytes >> vec2u(6u)) << vec2u(4u)), place >= 128u));
    let levels = vec4f(fields(source, start + 16u, place, 4u, 32u));
    return half_at(source, start) * factors.x * levels - half_at(source, start + 2u) * factors.y;
}

// Sixteen sub-blocks, each with a signed 8-bit scale.
fn q6_k(source: u32, start: u32, place: u32) -> vec4f {
    let levels = fields(source, start, place, 4u, 64u) | (fields(source, start + 128u, place, 2u, 32u) << vec4u(4u));
    let scale = signed_bytes(vec4u(one_byte(source, start + 192u + place / 16u))).x;
    return half_at(source, start + 208u) * scale * vec4f(vec4i(levels) - 32);
}

// A sign, two exponent bits and one of significand, under a shared power of two.
fn mxfp4(source: u32, start: u32, place: u32) -> vec4f {
    let codes = fields(source, start + 1u, place, 4u, 16u);
    let doubled = vec4f((vec4u(0xc8643210u) >> (4u * (codes & vec4u(7u)))) & vec4u(15u));
    return select(0.5 * doubled, -0.5 * doubled, codes >= vec4u(8u)) * bitcast<f32>(one_byte(source, start) << 23u);
}

fn load_weights(source: u32, row: u32, quad: u32) -> vec4f {
    let place = 4u * quad;
    let narrow = row * (product.depth / 32u) + place / 32u;
    let wide = row * (product.depth / 256u) + place / 256u;
    switch select(quantization.first_format, quantization.second_format, source == 1u) {
        case 0u: { return q8_0(source, 34u * narrow, place % 32u); }
        case 1u: { return q4_0(source, 18u * narrow, place % 32u); }
        case 2u: { return q4_k(source, 144u * wide, place % 256u); }
        case 3u: { return q6_k(source, 210u * wide, place % 256u); }
        default: { return mxfp4(source, 17u * narrow, place % 32u); }
    }
}
