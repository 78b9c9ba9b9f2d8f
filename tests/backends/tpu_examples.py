"""Calls that reach every Pallas program and option: small ragged ones to run, and full-sized ones to compile."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

POLAR = {"coefficients": [(3.4445, -4.775, 2.0315)], "norm_scale": 1.01, "eps": 1e-7}
#: The arguments that are float32 whatever the dtype.
FLOAT32 = {"g", "beta", "sinks", "router_logits", "initial_state", "a_log", "dt_bias"}


@dataclass(frozen=True)
class Example:
    op: str
    label: str
    shapes: dict
    options: dict = field(default_factory=dict)
    boolean_mask: bool = False

    def specs(self, dtype):
        dtypes = dict.fromkeys(FLOAT32, "float32") | ({"mask": "bool"} if self.boolean_mask else {})
        return {name: jax.ShapeDtypeStruct(shape, dtypes.get(name, dtype)) for name, shape in self.shapes.items()}

    def arrays(self, dtype):
        rng = np.random.default_rng(0)

        def draw(name, spec):
            x = rng.standard_normal(spec.shape)
            x = {"g": -abs(x) / 16, "beta": abs(np.tanh(x))}.get(name, x)
            return jnp.asarray(x > 0 if spec.dtype == bool else x.astype(spec.dtype))

        return {name: draw(name, spec) for name, spec in self.specs(dtype).items()}

    def call(self, function, arrays):
        keywords = {name: x for name, x in arrays.items() if name in ("mask", "sinks", "initial_state")}
        return function(*(arrays[name] for name in self.shapes if name not in keywords), **keywords, **self.options)

    def jitted(self, function):
        return jax.jit(partial(self.call, function))


def matmul(label, a, b):
    return Example("matmul", label, {"a": a, "b": b})


def sdpa(label, sizes, arrays=None, boolean_mask=False, **options):
    batch, query_heads, key_heads, queries, keys, head_dim, value_dim = sizes
    shapes = {
        "q": (batch, query_heads, queries, head_dim),
        "k": (batch, key_heads, keys, head_dim),
        "v": (batch, key_heads, keys, value_dim),
    }
    return Example("sdpa", label, shapes | (arrays or {}), {"scale": head_dim**-0.5, **options}, boolean_mask)


def delta_rule(label, sizes, offsets=None):
    batch, tokens, key_heads, value_heads, key_dim, value_dim = sizes
    keys, gates = (batch, tokens, key_heads, key_dim), (batch, tokens, value_heads)
    shapes = {"q": keys, "k": keys, "v": (*gates, value_dim), "g": gates, "beta": gates}
    options = {"scale": key_dim**-0.5, "l2norm": True}
    if offsets:
        shapes["initial_state"] = (len(offsets) - 1, value_heads, key_dim, value_dim)
        options["cu_seqlens"] = np.array(offsets, np.int32)
    return Example("delta_rule", label, shapes, options)


def moe(label, tokens, experts, hidden, intermediate, **options):
    up, down = (experts, intermediate, hidden), (experts, hidden, intermediate)
    shapes = {"x": (tokens, hidden), "router_logits": (tokens, experts), "w_gate": up, "w_up": up, "w_down": down}
    return Example("moe", label, shapes, options)


def polar_express(label, *shape):
    return Example("polar_express", label, {"x": shape}, POLAR)


def gdn_layer(label, batch, tokens, hidden, key_heads, value_heads, dim):
    values = value_heads * dim
    channels = 2 * key_heads * dim + values
    shapes = {"x": (batch, tokens, hidden), "w_qkvz": (channels + values, hidden), "w_ba": (2 * value_heads, hidden)}
    shapes |= {"w_conv": (channels, 4), "a_log": (value_heads,), "dt_bias": (value_heads,), "w_norm": (dim,)}
    return Example("gdn_layer", label, shapes | {"w_out": (hidden, values)}, {"key_heads": key_heads, "eps": 1e-6})


#: Within what JAX's own ops can do.
PLAIN = [
    matmul("plain", (2, 5, 7), (7, 4)),
    sdpa("plain", (2, 4, 2, 5, 9, 8, 8), causal=True),
    delta_rule("plain", (2, 9, 2, 4, 4, 3)),
    moe("plain", 6, 4, 5, 7, top_k=2),
    polar_express("plain", 2, 9, 4),
]

#: With tiles of 128, each of these has a ragged last tile, and more than one step along the axes that sum.
RAGGED = [
    matmul("ragged", (2, 130, 140), (140, 9)),
    sdpa(
        "every-option",
        (1, 2, 1, 130, 260, 8, 12),
        {"mask": (2, 1, 260), "sinks": (2,)},
        causal=True,
        window=(40, 3),
        softcap=2.0,
    ),
    delta_rule("packed", (1, 75, 1, 2, 8, 12), offsets=[0, 0, 70, 75]),
    moe("ragged", 130, 3, 130, 20, top_k=2),
    polar_express("tall", 2, 140, 9),
    gdn_layer("decode", 3, 1, 2, 1, 1, 44),
]

#: The largest tiles, which decide whether VMEM suffices, and the smallest arrays.
EXTREME = [
    matmul("4096", (4096, 4096), (4096, 4096)),
    matmul("scalar", (1, 1), (1, 1)),
    sdpa("causal-4096", (2, 32, 8, 4096, 4096, 128, 128), causal=True),
    sdpa("widest", (1, 2, 2, 1024, 1024, 512, 512), {"mask": (1024, 1024)}, boolean_mask=True, softcap=30.0),
    sdpa("decode", (1, 1, 1, 1, 70_001, 1, 1)),
    delta_rule("qwen3-next", (2, 2048, 16, 32, 128, 128)),
    delta_rule("widest", (1, 1, 1, 1, 512, 512)),
    moe("qwen3-next", 2048, 512, 2048, 512, top_k=10),
    moe("single", 1, 1, 1, 1, top_k=1, renormalize=False),
    polar_express("1024x4096", 1024, 4096),
    polar_express("scalar", 1, 1),
    gdn_layer("qwen3-next", 1, 2048, 2048, 16, 32, 128),
]


def pairings(kernels, examples):
    """By name, each kernel with each dtype that it supports and each example of its op."""
    return {
        f"{kernel.op}-{kernel.name}-{dtype}-{example.label}": (kernel, dtype, example)
        for kernel in kernels
        for dtype in kernel.dtypes
        for example in examples
        if example.op == kernel.op
    }
