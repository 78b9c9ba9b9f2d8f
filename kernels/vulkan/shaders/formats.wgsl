// Arrays are stored as quads, four neighbours along the last axis, which the host pads with zeros. A thread owns whole
// quads, so no two threads write halves of one word. All arithmetic is float32.
//
// The conversions work on bits: pack2x16float may round toward zero, unpack2x16float may flush subnormals, and WGSL has
// no bfloat16.

alias Quad_float32 = vec4f;
alias Quad_float16 = vec2u;
alias Quad_bfloat16 = vec2u;

fn split_halves(words: vec2u) -> vec4u {
    return vec4u(words.x & 0xffffu, words.x >> 16u, words.y & 0xffffu, words.y >> 16u);
}

fn join_halves(halves: vec4u) -> vec2u {
    return halves.xz | (halves.yw << vec2u(16u));
}

// bits / 2^count, to nearest even.
fn round_off(bits: vec4u, count: u32) -> vec4u {
    let odd = (bits >> vec4u(count)) & vec4u(1u);
    return (bits + ((1u << (count - 1u)) - 1u) + odd) >> vec4u(count);
}

// A compiler may assume that no float is NaN or infinite, so these two test the bits.
fn is_nan(x: vec4f) -> vec4<bool> {
    return (bitcast<vec4u>(x) & vec4u(0x7fffffffu)) > vec4u(0x7f800000u);
}

fn is_minus_infinity(x: vec4f) -> vec4<bool> {
    return bitcast<vec4u>(x) == vec4u(0xff800000u);
}

fn decode_float32(quad: Quad_float32) -> vec4f {
    return quad;
}

fn encode_float32(x: vec4f) -> Quad_float32 {
    return x;
}

fn decode_bfloat16(quad: Quad_bfloat16) -> vec4f {
    return bitcast<vec4f>(split_halves(quad) << vec4u(16u));
}

fn encode_bfloat16(x: vec4f) -> Quad_bfloat16 {
    return join_halves(select(round_off(bitcast<vec4u>(x), 16u), vec4u(0x7fc0u), is_nan(x)));
}

// What separates the exponent fields of one number in float32 and in float16.
const FLOAT16_REBIAS = (127u - 15u) << 23u;

fn decode_float16(quad: Quad_float16) -> vec4f {
    let halves = split_halves(quad);
    let magnitude = halves & vec4u(0x7fffu);
    var bits = (magnitude << vec4u(13u)) + FLOAT16_REBIAS;
    bits = select(bits, bits + FLOAT16_REBIAS, magnitude >= vec4u(0x7c00u));  // Infinity and NaN.
    bits = select(bits, bitcast<vec4u>(vec4f(magnitude) * 0x1p-24f), magnitude < vec4u(0x400u));  // Subnormals.
    return bitcast<vec4f>(bits | ((halves ^ magnitude) << vec4u(16u)));
}

fn encode_float16(x: vec4f) -> Quad_float16 {
    let bits = bitcast<vec4u>(x);
    let magnitude = bits & vec4u(0x7fffffffu);
    let normal = min(round_off(magnitude - FLOAT16_REBIAS, 13u), vec4u(0x7c00u));
    let subnormal = vec4u(round(abs(x) * 0x1p24f));
    let halves = select(normal, subnormal, magnitude < vec4u(FLOAT16_REBIAS + (1u << 23u)));
    return join_halves(select(halves, vec4u(0x7e00u), is_nan(x)) | ((bits ^ magnitude) >> vec4u(16u)));
}

// The format of the op's inputs and output.
alias Quad = Quad_$dtype;

fn decode(quad: Quad) -> vec4f {
    return decode_$dtype(quad);
}

fn encode(x: vec4f) -> Quad {
    return encode_$dtype(x);
}
