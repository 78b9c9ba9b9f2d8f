"""The Gated DeltaNet layer. Like the backend's other ops, each of its stages takes and returns host arrays."""

from functools import partial

import numpy as np

from goldref.kernels.gdn_layer import Layer, Parts, compose
from goldref.kernels.vulkan.delta_rule import delta_rule
from goldref.kernels.vulkan.gpu import Array, Gpu, common_dtype, quads, require_short_loops
from goldref.kernels.vulkan.matmul import matmul


def conv(gpu: Gpu, rows: Array, sources: Array, w: Array) -> Array:
    out = gpu.zeros((len(sources), len(w)), rows.dtype)
    gpu.shader("gdn_conv", dtype=common_dtype(x=rows, w_conv=w)).launch_threads(
        out.quads,
        channel_quads=quads(len(w)),
        width=w.shape[1],
        rows=gpu.upload(rows),
        sources=gpu.upload(sources.astype(np.uint32), padded=False),
        taps=gpu.upload(w.T),
        out=out,
    )
    return gpu.download(out)


def gates(gpu: Gpu, b: Array, a: Array, a_log: Array, dt_bias: Array) -> tuple[Array, Array]:
    g, beta = gpu.zeros(b.shape), gpu.zeros(b.shape)
    arrays = {"b": b, "a": a, "a_log": a_log.astype(np.float32), "dt_bias": dt_bias.astype(np.float32)}
    uploaded = {name: gpu.upload(x) for name, x in arrays.items()}
    gpu.shader("gdn_gates", dtype=b.dtype.name).launch_threads(g.quads, g=g, beta=beta, **uploaded)
    return gpu.download(g), gpu.download(beta)


def gated_norm(gpu: Gpu, o: Array, z: Array, w: Array, eps: float) -> Array:
    require_short_loops(2 * quads(len(w)), f"V = {len(w)}")
    out = gpu.zeros(o.shape, o.dtype)
    gpu.shader("gdn_norm", dtype=common_dtype(x=o, w_norm=w)).launch_threads(
        o.size // len(w), dim=len(w), eps=eps, o=gpu.upload(o), z=gpu.upload(z), w=gpu.upload(w), out=out
    )
    return gpu.download(out)


def layer_for(gpu: Gpu) -> Layer:
    rule = partial(delta_rule, gpu)
    own = partial(conv, gpu), partial(gates, gpu), partial(gated_norm, gpu)
    return compose(Parts(partial(matmul, gpu), rule, rule, *own))
