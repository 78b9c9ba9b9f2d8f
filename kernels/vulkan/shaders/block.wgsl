// A 4 x 4 piece of a matrix, held in one thread's registers. block[i] is its row i.
alias Block = mat4x4f;

// sum + weights @ block
fn add_weighted_rows(sum: vec4f, weights: vec4f, block: Block) -> vec4f {
    return sum + weights.x * block[0] + weights.y * block[1] + weights.z * block[2] + weights.w * block[3];
}
