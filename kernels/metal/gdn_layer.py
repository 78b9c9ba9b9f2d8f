"""The Gated DeltaNet layer: launches of its conv, gates and gated norm, beside the backend's matmul and delta rule."""

from functools import partial

import mlx.core as mx

from goldref.kernels.gdn_layer import Layer, Parts, compose
from goldref.kernels.metal.launch import Launcher, Output, blocks
from goldref.kernels.metal.ops import delta_rule, matmul


def conv(launch: Launcher, rows: mx.array, sources: mx.array, w: mx.array) -> mx.array:
    (tokens, width), channels = sources.shape, w.shape[0]
    grid = (blocks(tokens * channels, launch.shader("gdn_conv").constants["THREADS"]), 1, 1)
    out = Output((tokens, channels), rows.dtype)
    sizes = {"tokens": tokens, "channels": channels, "width": width}
    return launch("gdn_conv", grid, rows=rows, sources=sources, w=w, **sizes, out=out)[0]


def gates(launch: Launcher, b: mx.array, a: mx.array, a_log: mx.array, dt_bias: mx.array) -> tuple[mx.array, mx.array]:
    grid, out = (blocks(b.size, launch.shader("gdn_gates").constants["THREADS"]), 1, 1), Output(b.shape)
    arrays = {"b": b, "a": a, "a_log": a_log, "dt_bias": dt_bias}
    g, beta = launch("gdn_gates", grid, **arrays, count=b.size, heads=b.shape[1], g=out, beta=out)
    return g, beta


def gated_norm(launch: Launcher, o: mx.array, z: mx.array, w: mx.array, eps: float) -> mx.array:
    rows = o.shape[0] * o.shape[1]
    grid = (blocks(rows, launch.shader("gdn_norm").constants["SIMDGROUPS"]), 1, 1)
    return launch("gdn_norm", grid, o=o, z=z, w=w, rows=rows, dim=w.size, eps=eps, out=Output(o.shape, o.dtype))[0]


def layer_for(launch: Launcher) -> Layer:
    product, rule = partial(matmul, launch), partial(delta_rule, launch)
    own = partial(conv, launch), partial(gates, launch), partial(gated_norm, launch)
    return compose(Parts(product, rule, rule, *own, concatenate=mx.concatenate, upload=mx.array))
