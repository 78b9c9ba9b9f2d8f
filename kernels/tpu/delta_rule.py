"""The gated delta rule. The grid is (Hk, heads per group, V tiles, chunks), and the state stays in VMEM along the last.

Sequences, whether batched or packed, are laid end to end with each padded to whole chunks.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from goldref.kernels.shapes import delta_rule_shape
from goldref.kernels.tpu.delta_forms import CHUNK, Chunk
from goldref.kernels.tpu.target import LANES, SCALARS, Array, Grid, Ref, Target, program, round_up, staged

Form: TypeAlias = Callable[[Chunk, Array], tuple[Array, Array]]

L2_EPS = 1e-6
GROUP, VALUE_HEADS, CHUNKS, L2NORM = range(4)


class Packing(NamedTuple):
    """Per chunk, its sequence and how many tokens it holds; per slot of a chunk, its token; per token, its slot."""

    sequences: Array
    lengths: Array
    tokens: Array
    slots: Array


def _pack(offsets: tuple[int, ...]) -> Packing:
    """An empty sequence gets one empty chunk, to carry its state through. Empty slots name the token past the end."""
    sizes = np.diff(offsets)
    chunks = np.maximum(1, -(-sizes // CHUNK))
    sequences = np.repeat(np.arange(len(sizes)), chunks)
    within = np.arange(len(sequences)) - (np.cumsum(chunks) - chunks)[sequences]
    lengths = np.minimum(CHUNK, sizes[sequences] - within * CHUNK)
    filled = (np.arange(CHUNK) < lengths[:, None]).ravel()
    tokens = np.where(filled, np.cumsum(filled) - 1, offsets[-1])
    return Packing(*(x.astype(np.int32) for x in (sequences, lengths, tokens, np.flatnonzero(filled))))


def _advance_chunk(form: Form, sizes: Ref, sequences: Ref, lengths: Ref, scale: Ref, *tiles: Ref) -> None:
    q, k, v, gates, initial, out, state = tiles
    step = pl.program_id(3)

    @pl.when((step == 0) | (sequences[step] != sequences[jnp.maximum(step - 1, 0)]))
    def _() -> None:
        state[...] = initial[...]

    def load(ref: Ref) -> Array:
        x = ref[...].astype(jnp.float32)
        return x / jnp.where(sizes[L2NORM] == 1, jnp.sqrt(jnp.sum(x * x, axis=1, keepdims=True) + L2_EPS), 1.0)

    chunk = Chunk(load(q), load(k), v[...].astype(jnp.float32), gates[:, 0:1], gates[:, 1:2], lengths[step], q.dtype)
    readout, state[...] = form(chunk, state[...])
    out[...] = (scale[0] * readout).astype(out.dtype)


@program
def _advance(target: Target, grid: Grid, *arrays: Array, form: Form) -> tuple[Array, Array]:
    *_, q, _, v, _, initial = arrays

    def key_tile(key_head: Array, _member: Array, _j: Array, step: Array, sizes: Ref, *_: Ref) -> tuple[Array, int]:
        return key_head * sizes[CHUNKS] + step, 0

    def value_tile(key_head: Array, member: Array, j: Array, step: Array, sizes: Ref, *_: Ref) -> tuple[Array, Array]:
        return (key_head * sizes[GROUP] + member) * sizes[CHUNKS] + step, j

    def state_tile(key_head: Array, member: Array, j: Array, step: Array, *tables: Ref) -> tuple[Array, Array]:
        sizes, sequences, _ = tables
        return sequences[step] * sizes[VALUE_HEADS] + key_head * sizes[GROUP] + member, j

    keys, values = pl.BlockSpec((CHUNK, q.shape[1]), key_tile), pl.BlockSpec((CHUNK, LANES), value_tile)
    gates = pl.BlockSpec((CHUNK, 2), lambda *position: (value_tile(*position)[0], 0))
    states = pl.BlockSpec((q.shape[1], LANES), state_tile)
    return target.launch(
        partial(_advance_chunk, form),
        grid,
        sequential=1,
        tables=3,
        in_specs=[SCALARS, keys, keys, values, gates, states],
        out_specs=(values, states),
        out_shape=(jax.ShapeDtypeStruct(v.shape, q.dtype), jax.ShapeDtypeStruct(initial.shape, jnp.float32)),
    )(*arrays)


@staged("form", "l2norm", "state_shape")
def _packed_delta_rule(
    target: Target,
    packing: Packing,
    inputs: tuple[Array, ...],
    initial_state: Array | None,
    *,
    form: Form,
    scale: float,
    l2norm: bool,
    state_shape: tuple[int, int, int, int],
) -> tuple[Array, Array]:
    xp, (q, k, v, g, beta) = target.xp, inputs
    sequences, value_heads, key_dim, value_dim = state_shape
    key_heads, chunks, slots = q.shape[2], len(packing.lengths), len(packing.tokens)
    key_width, value_width = round_up(key_dim, LANES), round_up(value_dim, LANES)
    rows = value_heads * max(slots, sequences * key_width)

    def by_head(x: Array, width: int) -> Array:
        tokens = xp.pad(x.reshape(-1, *x.shape[2:]), ((0, 1), (0, 0), (0, 0)))
        return target.stack(tokens[packing.tokens].swapaxes(0, 1), CHUNK, width, rows)

    state = xp.zeros(state_shape, jnp.float32) if initial_state is None else initial_state.astype(jnp.float32)
    out, state = _advance(
        target,
        (key_heads, value_heads // key_heads, value_width // LANES, chunks),
        xp.array([value_heads // key_heads, value_heads, chunks, l2norm], jnp.int32),
        target.table(packing.sequences),
        target.table(packing.lengths),
        xp.array([scale], jnp.float32),
        by_head(q, key_width),
        by_head(k, key_width),
        by_head(v, value_width),
        by_head(xp.stack([g, beta], axis=-1).astype(jnp.float32), 2),
        target.stack(state, key_width, value_width, rows),
        form=form,
    )
    out = target.unstack(out, CHUNK, (value_heads, slots, value_dim)).swapaxes(0, 1)[packing.slots]
    return out.reshape(v.shape), target.unstack(state, key_width, state_shape)


def delta_rule(
    target: Target,
    form: Form,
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
    """S <- exp(g) S; S <- S + k (beta (v - S^T k))^T; out = scale S^T q. The state is float32."""
    shape = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens)
    options = {"form": form, "scale": scale, "l2norm": l2norm, "state_shape": shape.state}
    return _packed_delta_rule(target, _pack(shape.offsets), (q, k, v, g, beta), initial_state, **options)
