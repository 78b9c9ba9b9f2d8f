"""JAX references, by kind. The name of an argument says what it holds."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from goldref.reference.formats import cast

SHAPES = {"x": (6, 16), "y": (6, 16), "w": (16,), "m": (16, 10), "q": (2, 6, 4, 8), "kv": (2, 6, 2, 8)}
SHAPES |= {"experts": (3, 16, 10), "signal": (2, 4, 12), "taps": (4, 2, 3)}
INTEGERS = {"ids": [3, 0, 15, 3, -2, 7], "wild": [2, 16, -17, 40, -1, 2], "start": 3, "sizes": [2, 0, 3]}
TABLE = np.linspace(0.1, 0.9, 16)


def arguments(function, dtype):
    random = np.random.default_rng(0)
    return {
        name: np.array(INTEGERS[name], np.int32) if name in INTEGERS else cast(random.normal(size=SHAPES[name]), dtype)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
    }


def rms_norm(x, w, eps=1e-6):
    h = x.astype(jnp.float32)
    h = h * lax.rsqrt(jnp.mean(h * h, -1, keepdims=True) + eps)
    return h.astype(x.dtype) * w


def rope(x):
    angles = jnp.arange(len(x))[:, None] * 10000.0 ** (-jnp.arange(0, 16, 2) / 16)
    a, b = jnp.split(x, 2, -1)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def loss(x, ids):
    picked = jnp.take_along_axis(jax.nn.log_softmax(x.astype(jnp.float32)), ids[:, None], -1)[:, 0]
    return -jnp.sum(jnp.where(ids != 7, picked, 0)) / jnp.sum(ids != 7)


@jax.custom_vjp
def with_vjp(x):
    return jnp.sin(x)


with_vjp.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x),))


def recurrence(x, y, reverse=False):
    def step(state, row):
        state = state * jax.nn.sigmoid(row[0]) + row[1]
        return state, state * 2

    return lax.scan(step, jnp.zeros_like(x[0]), (x, y), reverse=reverse)


def printing(x):
    jax.debug.callback(lambda x: None, x)
    return checkpoint_name(lax.optimization_barrier(jax.device_put(x)), "kept") * x


def convolution(signal, taps, **options):
    return lax.conv_general_dilated(signal, taps, feature_group_count=2, **options)


FUNCTIONS = {
    "rms-norm": rms_norm,
    "rope": rope,
    "loss": loss,
    "softmaxes": lambda x: (jax.nn.softmax(x), jax.nn.log_softmax(x, 0), jax.nn.softmax(x, where=TABLE < 0.7)),
    "logsumexp": lambda x, y: (jax.nn.logsumexp(x, -1), jnp.logaddexp(x, y), lax.cumlogsumexp(x, 1, reverse=True)),
    "gelus": lambda x: (jax.nn.gelu(x), jax.nn.gelu(x, approximate=False), lax.erf(x)),
    "activations": lambda x: [
        getattr(jax.nn, name)(x)
        for name in "relu relu6 silu sigmoid softplus log_sigmoid elu selu mish glu hard_swish leaky_relu".split()  # noqa: SIM905
    ],
    "maths": lambda x: [
        *(getattr(jnp, name)(x) for name in ("exp", "expm1", "tanh", "sin", "arctan", "sinh", "cbrt", "square")),
        *(getattr(jnp, name)(abs(x) + 0.5) for name in ("log", "log1p", "log2", "sqrt", "reciprocal")),
    ],
    "polynomial": lambda x: (jnp.polyval(x[0, :3], x), jax.grad(lambda x: jnp.tanh(x).sum())(x)),
    "powers": lambda x, y, start: (x**3, x**-2, abs(x) ** y, 2.0**x, x**start, abs(x) ** 0.5),
    "whole-numbers": lambda x: (jnp.floor(x), jnp.ceil(x), jnp.round(x), lax.round(x), jnp.sign(x), x.astype(int)),
    "moments": lambda x: (jax.nn.standardize(x), x.var(-1, ddof=1), x.std(0, keepdims=True), x.mean()),
    "reductions": lambda x: (x.sum(0), x.max(), x.min(1), x.prod(0), jnp.linalg.norm(x, axis=1), (x > 1).any(1)),
    "cumulative": lambda x: (x.cumsum(1), lax.cumsum(x, 0, reverse=True), x.cumprod(0), lax.cummax(x), lax.cummin(x)),
    "attention": lambda q, kv: jax.nn.dot_product_attention(q, kv, -kv, is_causal=True, local_window_size=3),
    "products": lambda x, m, w: (x @ m, x @ w, jnp.outer(w, w), jnp.dot(x, m, preferred_element_type=jnp.float32)),
    "einsum": lambda q, x, m, y: (jnp.einsum("bthd,bshd->bhts", q, q), jnp.einsum("th,hn,tk->nk", x, m, y)),
    "integer-product": lambda x, m: jnp.dot(
        (x > 0).astype("int8") * 100, (m > 0).astype("int8") * 90, preferred_element_type="int32"
    ),
    "ragged-dot": lambda x, experts, sizes: lax.ragged_dot(x, experts, sizes),
    "convolutions": lambda signal, taps: (
        convolution(signal, taps, window_strides=[1], padding=[(2, 0)]),
        convolution(signal, taps, window_strides=[2], padding=[(-1, 3)], lhs_dilation=[2], rhs_dilation=[3]),
        convolution(signal.mT, taps.T, window_strides=[1], padding="SAME", dimension_numbers=("NWC", "WIO", "CNW")),
        jnp.convolve(signal[0, 0], taps[0, 0]),
    ),
    "pooling": lambda x: (
        lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (1, 2), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (1, 4), (2, 1), "VALID", window_dilation=(1, 2)),
    ),
    "gathers": lambda x, ids: (x.T[ids], x[jnp.arange(6), ids], x[1:, ids[:4].reshape(2, 2)], x[:, np.array([1, 5])]),
    "gathers-out-of-range": lambda x, wild: (
        x[:, wild],
        jnp.take(x, wild, 1, fill_value=0.5),
        jnp.take(x, wild, 1, mode="clip"),
        jax.nn.one_hot(wild, 16, dtype=x.dtype),
    ),
    "scatters": lambda x, y, ids: (
        x.at[:, ids].add(y[:, :6]),
        x.at[jnp.arange(6), ids].set(2.5),
        x.at[1:4, ::2].set(y[:3, :8]),
        x.at[:, ids].max(y[:, :6]),
        x.at[:, ids].min(y[:, :6]),
        x.at[2].subtract(y[0]),
        x.at[1:3].multiply(y[:2]),
    ),
    "scatters-out-of-range": lambda x, wild: (
        x.at[:, wild].add(1),
        x.at[:, wild].add(1, mode="clip"),
        jax.ops.segment_sum(x, wild, 4),
        jnp.bincount(wild, length=5),
    ),
    "dynamic-slices": lambda x, y, start: (
        lax.dynamic_slice(x, (start, start * 9), (2, 4)),
        lax.dynamic_update_slice(x, y[:2, :3], (-start, start)),
        lax.dynamic_update_slice(x, y[:2, :3], (5, 1)),
        x[start],
        jnp.roll(x, start, 1),
    ),
    "moves": lambda x, y: (
        jnp.stack([x, y], 1)[::-1, :, 1:9:3],
        jnp.tile(x, (2, 1, 2)),
        jnp.repeat(x, 2, 0),
        lax.pad(x, x[0, 0], [(1, -2, 1), (-3, 2, 0)]),
        jnp.pad(x, 2, "reflect"),
        lax.reshape(x, (8, 12), (1, 0)),
        *jnp.unstack(x[:2]),
    ),
    "masks": lambda x, start: (
        jnp.tril(x),
        jnp.where(jnp.arange(16) < start, x, -jnp.inf),
        jnp.clip(x, -0.5, 1),
        lax.clamp(-(x[0, 0] ** 2), x, x[0, 0] ** 2),
        jnp.nan_to_num(x),
    ),
    "integers": lambda wild: (
        *(f(wild, 3) for f in (jnp.floor_divide, jnp.remainder, lax.div, lax.rem, lax.shift_right_logical, jnp.power)),
        (wild >> 1) & 15 | (wild << 4) ^ ~wild,
        lax.bitcast_convert_type(wild, jnp.uint32),
        *lax.top_k(wild, 4),
        jnp.lexsort((-wild, wild % 2)),
        jnp.searchsorted(jnp.sort(wild), wild, side="right"),
    ),
    "casts": lambda x: (
        x.astype(jnp.bfloat16) * x,
        x.astype(jnp.float8_e4m3fn).astype(x.dtype),
        *(lax.reduce_precision(x, *bits) for bits in ((8, 7), (5, 10), (8, 10), (8, 23))),
    ),
    "choices": lambda x: (jnp.sort(x), jnp.argsort(x, 0, descending=True), *lax.top_k(x, 3), x.argmax(1), x.argmin()),
    "calls": lambda x, w: (jax.jit(rms_norm)(x, w), jax.checkpoint(jnp.tanh)(x), with_vjp(x), printing(x)),
    "vmap": lambda x, ids: (
        jax.vmap(lambda row, i: lax.dynamic_slice(row, (i,), (3,)))(x, ids),
        jax.vmap(lambda row, i: row.at[i].add(1))(x, ids),
    ),
    "grad": lambda x, ids: jax.grad(loss)(x, ids),
    "scan": recurrence,
    "scan-reversed": partial(recurrence, reverse=True),
    "loops": lambda x: (
        lax.fori_loop(0, 6, lambda i, out: out.at[i].set(out[i - 1] + x[i] * i), x),
        lax.while_loop(lambda c: c[0] < 20, lambda c: (c[0] * 3, c[1] + x), (1, x))[1],
        lax.associative_scan(jnp.add, x),
        lax.map(jnp.sum, x),
    ),
    "branches": lambda x, start: (
        lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
        lax.switch(start - 2, [jnp.sin, jnp.cos, jnp.exp], x),
        lax.switch(start, [jnp.sin, jnp.cos], x),
        lax.cond(False, jnp.sin, jnp.cos, x),
    ),
    "constants": lambda x: (x * TABLE.astype(x.dtype) + jnp.asarray(TABLE), jnp.ones(3), jnp.eye(6, dtype=x.dtype) @ x),
}
