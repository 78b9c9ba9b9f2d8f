"""Inputs for moe."""

import math
from typing import Any, NamedTuple

import numpy as np

from goldref.conformance.moe.scaling import WEIGHTS, scaled_experts
from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw
from goldref.reference.formats import Array
from goldref.reference.moe import top_experts


class Sizes(NamedTuple):
    T: int = 21
    E: int = 6
    H: int = 32
    I: int = 48  # noqa: E741  # The usual letter for the intermediate size.
    top_k: int = 2

    @property
    def up(self) -> tuple[int, ...]:
        return (self.E, self.I, self.H)

    @property
    def down(self) -> tuple[int, ...]:
        return (self.E, self.H, self.I)

    @property
    def work(self) -> int:
        return 3 * self.T * self.top_k * self.H * self.I

    @property
    def valid(self) -> bool:
        return self.top_k <= self.E


def _with_margin(logits: Array, top_k: int) -> Array:
    """Lift the chosen logits clear of the rest, so that rounding cannot change the choice."""
    chosen = top_experts(logits, top_k)
    np.put_along_axis(logits, chosen, np.take_along_axis(logits, chosen, axis=-1) + 1 / 16, axis=-1)
    return logits


def with_arrays(draw: Draw, s: Sizes, **given: Any) -> Call:
    """Weights that keep the activations near 1, but for the arrays `given`. They are in the case's scheme, if any."""
    shapes = {"x": (s.T, s.H), "router_logits": (s.T, s.E), "w_gate": s.up, "w_up": s.up, "w_down": s.down}
    arrays = {}
    for name, shape in shapes.items():
        if name in given:
            draw.skip_normal(*shape)
            arrays[name] = np.broadcast_to(given[name], shape)
        elif name == "router_logits":
            arrays[name] = _with_margin(draw.normal(*shape), s.top_k)
        else:
            arrays[name] = draw.normal(*shape) / math.sqrt(shape[-1]) if name in WEIGHTS else draw.normal(*shape)
    scheme = draw.options.get("scheme")
    arrays |= {name: draw.cast(arrays[name]) for name in (("x",) if scheme else ("x", *WEIGHTS))}
    arrays["router_logits"] = arrays["router_logits"].astype(np.float32)
    call = Call(draw.dtype, arrays, {"top_k": s.top_k})
    return scaled_experts(call, scheme) if scheme else call


def normal(draw: Draw, s: Sizes) -> Call:
    return with_arrays(draw, s)


def positive(draw: Draw, s: Sizes) -> Call:
    """Every sum has terms of one sign, and ends near 1."""
    w_gate, w_up = (draw.uniform(*s.up) * 4 / s.H for _ in range(2))
    w_down = draw.uniform(*s.down) * 4 / s.I
    return with_arrays(draw, s, x=draw.uniform(s.T, s.H), w_gate=w_gate, w_up=w_up, w_down=w_down)


def cancelling_inputs(draw: Draw, s: Sizes) -> Call:
    """A large mean in x meets rows of weights that sum to zero."""
    half = s.H // 2
    w_gate, w_up = (draw.normal(*s.up) / math.sqrt(s.H) for _ in range(2))
    for w in (w_gate, w_up):
        w[..., half : 2 * half] = -w[..., :half]
    return with_arrays(draw, s, x=32 + draw.normal(s.T, s.H), w_gate=w_gate, w_up=w_up)


def heavy_edges(draw: Draw, s: Sizes) -> Call:
    """The last hidden and intermediate channels matter however many there are."""
    x, w_down = draw.normal(s.T, s.H), draw.normal(*s.down) / math.sqrt(s.I)
    x[:, -1] *= max(1, math.sqrt(s.H) / 3)
    w_down[..., -1] *= max(1, math.sqrt(s.I) / 3)
    return with_arrays(draw, s, x=x, w_down=w_down)


def scaled(factor: float, down_factor: float = 1.0) -> Family:
    """x is multiplied by `factor`, and so silu(gate) * up by about its square."""

    def scaled_inputs(draw: Draw, s: Sizes) -> Call:
        w_down = draw.normal(*s.down) / math.sqrt(s.I) * down_factor
        return with_arrays(draw, s, x=draw.normal(s.T, s.H) * factor, w_down=w_down)

    return scaled_inputs


def saturated_gates(draw: Draw, s: Sizes) -> Call:
    """Gates in the thousands, of both signs, beside small up projections."""
    w_gate, w_up = (draw.normal(*s.up) / math.sqrt(s.H) * factor for factor in (2048, 1 / 64))
    return with_arrays(draw, s, w_gate=w_gate, w_up=w_up)


def gates_near(centre: float) -> Family:
    """Every gate is near `centre`, where a clamp or an approximate SiLU is not averaged away."""

    def fixed_gates(draw: Draw, s: Sizes) -> Call:
        x, w_gate = draw.normal(s.T, s.H), draw.normal(*s.up) / math.sqrt(s.H) / 4
        x[:, 0], w_gate[..., 0] = 1, centre
        return with_arrays(draw, s, x=x, w_gate=w_gate)

    return fixed_gates


def overflowing_down_sums(draw: Draw, s: Sizes) -> Call:
    """silu(gate) * up fits float16 and so does the output, but the partial sums between them do not."""
    half = s.I // 2
    w_gate, w_up = (draw.uniform(s.E, 1, s.H, low=0.5) * 192 / s.H for _ in range(2))
    w_down = draw.normal(*s.down) / 8
    w_down[..., :half] += 1
    w_down[..., half : 2 * half] -= 1
    return with_arrays(draw, s, x=draw.uniform(s.T, s.H), w_gate=w_gate, w_up=w_up, w_down=w_down)


def graded_tokens(draw: Draw, s: Sizes) -> Call:
    """Tokens of very different sizes, which one scale for the whole batch would wipe out."""
    span = draw.format.max_exponent // 4
    return with_arrays(draw, s, x=draw.normal(s.T, s.H) * draw.powers_of_two(s.T, 1, low=-span, high=span))


def outliers(draw: Draw, s: Sizes) -> Call:
    return with_arrays(draw, s, x=draw.with_outliers(draw.normal(s.T, s.H), 32))


def some_zero_tokens(draw: Draw, s: Sizes) -> Call:
    return with_arrays(draw, s, x=draw.normal(s.T, s.H) * (np.arange(s.T) % 3 != 1)[:, None])


def one_nan_token(draw: Draw, s: Sizes) -> Call:
    x = draw.normal(s.T, s.H)
    x[0, -1] = np.nan
    return with_arrays(draw, s, x=x)


def routed(spread: float = 1.0, shift: float = 0.0) -> Family:
    return lambda draw, s: with_arrays(
        draw, s, router_logits=shift + _with_margin(spread * draw.normal(s.T, s.E), s.top_k)
    )


def shifted_by_token(draw: Draw, s: Sizes) -> Call:
    """Each token's logits have a level of their own, so that no maximum can serve two tokens."""
    shifts = 128.0 * draw.integers(s.T, 1, low=-2, high=2)
    return with_arrays(draw, s, router_logits=shifts + _with_margin(draw.normal(s.T, s.E), s.top_k))


def close_logits(draw: Draw, s: Sizes) -> Call:
    """Logits that float32 tells apart with ease, and a half type not at all."""
    return with_arrays(draw, s, router_logits=2 + draw.permutation(s.T, s.E) * 2.0**-14)


def tied(levels: int) -> Family:
    """Logits from so few levels that most tokens have a tie at rank top_k."""
    return lambda draw, s: with_arrays(draw, s, router_logits=draw.integers(s.T, s.E, low=0, high=levels - 1))


def favouring(*experts: int, by: float = 8.0) -> Family:
    """Every token prefers these experts, or shuns them if `by` is negative."""

    def favoured(draw: Draw, s: Sizes) -> Call:
        logits = draw.normal(s.T, s.E)
        logits[:, [expert % s.E for expert in experts]] += by
        return with_arrays(draw, s, router_logits=_with_margin(logits, s.top_k))

    return favoured


def shared_along_tokens_and_experts(draw: Draw, s: Sizes) -> Call:
    return with_arrays(draw, s, x=draw.normal(s.H), w_up=draw.normal(s.I, s.H) / math.sqrt(s.H))
