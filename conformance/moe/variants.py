"""The options that make a plain moe case one of a real model's layers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from goldref.conformance.moe.families import Sizes
from goldref.ops.draw import Draw
from goldref.reference.formats import Array

Maker = Callable[[Draw, Sizes], Array]
Options = dict[str, Any]


def _weights(shape: Callable[[Sizes], tuple[int, ...]], gain: float = 1.0) -> Maker:
    return lambda draw, s: draw.cast(draw.normal(*shape(s)) * gain / math.sqrt(shape(s)[-1]))


def shared(width: int = 20, gain: float = 1.0) -> Options:
    """A shared expert, whose width is not the routed experts'."""
    inward = _weights(lambda s: (width, s.H))
    return {"shared_gate": inward, "shared_up": inward, "shared_down": _weights(lambda s: (s.H, width), gain)}


def shared_router(gain: float = 1.0) -> Maker:
    return _weights(lambda s: (s.H,), gain)


def selection_bias(spread: float = 0.25, centre: float = 0.0) -> Maker:
    return lambda draw, s: (centre + spread * draw.normal(s.E)).astype(np.float32)


def stepped_bias(draw: Draw, s: Sizes) -> Array:
    """So few values that experts with equal logits often stay equal."""
    return (draw.integers(s.E, low=0, high=1) / 8).astype(np.float32)


def bias(dimension: str) -> Maker:
    return lambda draw, s: draw.cast(draw.normal(s.E, getattr(s, dimension)))


def deepseek(groups: int, kept: int) -> Options:
    return {"scoring": "sigmoid", "selection_bias": selection_bias(), "groups": (groups, kept), "routed_scale": 2.5}


#: Qwen3-Next's.
GATED_SHARED = shared() | {"shared_router": shared_router()}
BIASES = {"b_gate": bias("I"), "b_up": bias("I"), "b_down": bias("H")}
GPT_OSS = {"activation": "gpt-oss", **BIASES}
