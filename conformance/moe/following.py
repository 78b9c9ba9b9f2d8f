"""Several ways to quantise x are right, and each is exact. So the reference follows the kernel's.

That leaves the budget only the hidden activations' quantisation to allow for. With that of x too, the budget of FP4
would be near the size of the output.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from goldref.ops.call import Call
from goldref.reference.activations import quantisers
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import SCHEMES
from goldref.reference.formats import Array
from goldref.reference.moe import moe

#: The choice is made on so many tokens.
_TOKENS = 8
#: A change to x that is no more than a scale's own rounding.
_UNCHANGED = 2.0**-20
BY_TOKEN = ("x", "router_logits", "topk_ids", "topk_weights")


def some_tokens(call: Call, tokens: Array | slice) -> Call:
    picked = call.unrounded(**{name: call[name][tokens] for name in BY_TOKEN if name in call.tensors})
    return replace(picked, hints={name: x[tokens] for name, x in call.hints.items()})


@np.errstate(all="ignore")
def nearest_routed_x(call: Call, out: Array) -> Array | None:
    """[T, H]: the quantised x whose exact output is nearest to `out`. None if that is x itself."""
    x, calibrated = call.wide("x"), call.options.get("x_global_scale")
    ways = quantisers(SCHEMES[call["scheme"]], None if calibrated is None else float(calibrated.max()))
    changed = [y for way in dict.fromkeys(ways) if not np.allclose(y := way(x), x, _UNCHANGED, 0, equal_nan=True)]
    if not changed:
        return None
    live = np.flatnonzero(np.isfinite(x).all(axis=-1) & x.any(axis=-1))
    tokens, choices = live[:: -(-len(live) // _TOKENS) or 1], [x, *changed]
    each = some_tokens(call, np.tile(tokens, len(choices)))
    routed = np.concatenate([choice[tokens] for choice in choices])
    keywords: dict[str, Any] = {**each.arrays, **each.options, **each.hints, "routed_x": routed}
    exact = moe(Arithmetic(), **keywords)
    distances = np.linalg.norm((exact.reshape(len(choices), *out[tokens].shape) - out[tokens]), axis=(1, 2))
    return choices[nearest] if (nearest := int(np.argmin(distances))) else None
