// Rows of weights in the inputs' format. The including shader binds them as arrays of Weights, and defines
//
//     fn stored_weights(source: u32, index: u32) -> Weights
alias Weights = Quad;

fn load_weights(source: u32, row: u32, quad: u32) -> vec4f {
    return decode(stored_weights(source, row * quads_of(product.depth) + quad));
}
