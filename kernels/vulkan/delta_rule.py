"""The gated delta rule in its recurrent form."""

import numpy as np

from goldref.kernels.shapes import delta_rule_shape
from goldref.kernels.vulkan.gpu import LOOP_BUDGET, Array, Gpu, ceil_div, common_dtype, quads

ROWS_PER_LANE = 16
#: The workgroups of delta_rule.wgsl, as its LANES and COLUMNS. The first whose lanes cover K is used.
WORKGROUPS = ((2, 8), (8, 4), (32, 2), (128, 1))


def _workgroup(key_dim: int) -> tuple[int, int]:
    for lanes, columns in WORKGROUPS:
        if key_dim <= ROWS_PER_LANE * lanes:
            return lanes, columns
    raise NotImplementedError(f"K = {key_dim} exceeds the {ROWS_PER_LANE * lanes} rows of state that a workgroup holds")


def delta_rule(
    gpu: Gpu,
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    *,
    scale: float,
    initial_state: Array | None = None,
    l2norm: bool = False,
    cu_seqlens: Array | None = None,
) -> tuple[Array, Array]:
    """Per token, S <- exp(g) S; S <- S + k (beta (v - S^T k))^T; out = scale * S^T q. All of it in float32."""
    shape = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens)
    dtype = common_dtype(q=q, k=k, v=v)
    lanes, columns = _workgroup(shape.key_dim)
    key_rows = shape.batch * shape.tokens * shape.key_heads

    probes = {
        "q": gpu.upload(q),
        "k": gpu.upload(k),
        "inverse_norms": gpu.upload(np.ones((key_rows, 2), np.float32), padded=False),
    }
    if l2norm:
        gpu.shader("l2norm", dtype=dtype).launch_threads(key_rows, key_quads=quads(shape.key_dim), **probes)

    states = gpu.zeros(shape.state) if initial_state is None else gpu.upload(initial_state.astype(np.float32))
    out = gpu.zeros(v.shape, v.dtype)
    values = gpu.upload(v)
    gates = gpu.upload(np.stack([g, beta], axis=-1).astype(np.float32), padded=False)
    offsets = gpu.upload(np.array(shape.offsets, np.uint32), padded=False)
    column_groups = ceil_div(quads(shape.value_dim), columns)
    span_tokens = LOOP_BUDGET // (2 * lanes + 4)  # A token costs two sums over the lanes.
    for first_token in range(0, np.diff(shape.offsets).max(initial=0), span_tokens):
        gpu.shader("delta_rule", dtype=dtype, lanes=lanes, columns=columns).launch(
            shape.state[0] * shape.value_heads * column_groups,
            offsets=offsets,
            v=values,
            gates=gates,
            states=states,
            out=out,
            key_heads=shape.key_heads,
            value_heads=shape.value_heads,
            key_dim=shape.key_dim,
            value_quads=quads(shape.value_dim),
            column_groups=column_groups,
            first_token=first_token,
            end_token=first_token + span_tokens,
            scale=scale,
            **probes,
        )
    return gpu.download(out), gpu.download(states)
