"""Inputs whose activations no honest quantiser changes, so that the budget of scaled experts is that of a float kernel.

Every x is a power of two, or 1.5 times one under NVFP4. Each row of w_gate and of w_up picks one of them. The gates are
so far from zero that SiLU keeps or drops them, which leaves each hidden value at 0 or 1.5 times a power of two. The
routing weights are powers of two as well, since a kernel may apply them before it quantises. Only w_down is dense.
"""

import math

import numpy as np

from goldref.conformance.moe import families as f
from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw
from goldref.reference.block_scaling import SCHEMES, scale_shape, spread
from goldref.reference.formats import Array
from goldref.reference.moe import weight_block

#: SiLU is within 0.04% of the identity there. With such a hidden value, w_gate and w_up are alike in size.
_LINEAR_GATE, _HIDDEN = 8, 1.5 * 16
#: So many hidden values always have one that is not zero.
_SHORTEST_BLOCK = 16


def _levels(draw: Draw, shape: tuple[int, ...], block: tuple[int, ...], span: int) -> Array:
    """A power of two for each block, up to 2^span. Neighbours along the last axis differ."""
    steps = draw.integers(*scale_shape(shape, block), low=1, high=span)
    return spread(np.ldexp(1.0, np.cumsum(steps, axis=-1) % (span + 1)), block, shape)


def _odds(draw: Draw, s: f.Sizes) -> Array:
    """[T, E]. The chosen add up to 1, and so do the others where there are enough of them."""
    least = 2.0 ** -(s.top_k - 1).bit_length()
    chosen = np.where(np.arange(s.top_k) < 1 / least - s.top_k, 2 * least, least)
    share = 1 / max(s.E - s.top_k, 1)
    odds = np.concatenate([chosen, np.full(s.E - s.top_k, share if share < 0.9 * least else least / 4096)])
    return odds[draw.permutation(s.T, s.E)]


def _picking(columns: Array, values: Array, width: int) -> Array:
    return (columns[..., None] == np.arange(width)) * values[..., None]


def on_grid(x_size: float = 1.0, hidden_size: float = 1.0) -> Family:
    """The sizes are powers of two, for which the next weights make up."""

    def exact_activations(draw: Draw, s: f.Sizes) -> Call:
        scheme = draw.options.get("scheme", "mxfp4")
        depth = SCHEMES[scheme].block[1] or _SHORTEST_BLOCK
        channels = x_size * (1.5 if scheme == "nvfp4" else 1) * _levels(draw, (s.H,), (depth,), 2)
        channels = channels * draw.powers_of_two(s.H, low=0, high=1)
        signs = np.where(np.arange(s.H) == 0, 1, draw.signs(s.T, s.H))
        x = signs * channels * draw.powers_of_two(s.T, 1, low=0, high=1)

        is_open = np.arange(s.I) % _SHORTEST_BLOCK == 0
        to_gate, to_up = (draw.integers(s.E, s.I, low=0, high=s.H - 1) for _ in range(2))
        to_gate, to_up[:, -1] = np.where(is_open, 0, to_gate), s.H - 1
        gates = _LINEAR_GATE * _levels(draw, (s.E,), (1,), 2)[:, None] * np.where(is_open, 1, draw.signs(s.E, s.I))
        hidden = (
            _HIDDEN * hidden_size * _levels(draw, (s.E, s.I), (depth,), 2) * draw.powers_of_two(s.E, s.I, low=0, high=1)
        )
        hidden = hidden * draw.signs(s.E, s.I) * _levels(draw, (s.E,), (1,), 1)[:, None]

        block = weight_block(scheme, s.down)
        peaks = _levels(draw, s.down, block, 3) * spread(
            draw.uniform(*scale_shape(s.down, block), low=0.7), block, s.down
        )
        w_down = (
            draw.uniform(*s.down, low=-1)
            * peaks
            * draw.uniform(s.E, 1, 1, low=0.5)
            / (1024 * hidden_size * math.sqrt(s.I))
        )
        return f.with_arrays(
            draw,
            s,
            x=x,
            router_logits=np.log(_odds(draw, s)),
            w_gate=_picking(to_gate, gates / channels[to_gate], s.H),
            w_up=_picking(to_up, hidden / np.abs(gates) / channels[to_up], s.H),
            w_down=w_down,
        )

    return exact_activations
