// A plane is the rows that one stage of moe hands to the next. This one holds them as they were computed.
alias Plane = vec4f;

fn widen_plane(row: u32, quad: Plane) -> vec4f {
    return quad;
}
