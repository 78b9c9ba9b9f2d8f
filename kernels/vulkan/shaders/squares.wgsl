// A sum of squares that can neither overflow nor underflow: sum * 4^exponent. Rescaling by powers of two is exact.
struct Squares {
    sum: f32,
    exponent: i32,
}

const NO_SQUARES = Squares(0.0, -126);

// 2^exponent, and 0 below the normal numbers.
fn power_of_two(exponent: i32) -> f32 {
    return bitcast<f32>(max(exponent + 127, 0) << 23u);
}

fn squares_of(x: vec4f) -> Squares {
    let fields = (bitcast<vec4i>(x) >> vec4u(23u)) & vec4i(0xff);
    let exponent = clamp(max(max(fields.x, fields.y), max(fields.z, fields.w)) - 127, -126, 126);
    let scaled = x * power_of_two(-exponent);
    return Squares(dot(scaled, scaled), exponent);
}

fn add_squares(a: Squares, b: Squares) -> Squares {
    let exponent = max(a.exponent, b.exponent);
    let sum = a.sum * power_of_two(2 * (a.exponent - exponent)) + b.sum * power_of_two(2 * (b.exponent - exponent));
    return Squares(sum, exponent);
}
