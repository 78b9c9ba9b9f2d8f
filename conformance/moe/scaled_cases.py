"""The cases of moe whose experts are FP8 or FP4 elements under scales."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from goldref.conformance.invariants import WIDE, after_poison, viewed
from goldref.conformance.moe import families as f
from goldref.conformance.moe import given
from goldref.conformance.moe import variants as v
from goldref.conformance.moe.on_grid import on_grid
from goldref.conformance.moe.scaling import CALIBRATED, HEADROOM, MOE_SCHEMES, SCALES
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker, Family
from goldref.ops.draw import Draw
from goldref.reference.block_scaling import SCHEMES

ON_GRID = on_grid()


def block_length(scheme: str) -> int:
    return max(SCHEMES[scheme].block[1], 32)


def _case(scheme: str, kind: str, name: str, family: Family = ON_GRID, /, **keywords: Any) -> Case:
    """Unless it says otherwise, with two blocks along H."""
    sizes = f.Sizes(T=9, E=3, H=2 * block_length(scheme), I=block_length(scheme), top_k=2)
    return CaseMaker("moe", family, sizes, kind)(f"{scheme}-experts-{name}", scheme=scheme, **keywords)


def _beyond_calibration(draw: Draw, s: f.Sizes) -> Call:
    """The largest activations are a little above what the global scales can reach, so their block scales saturate."""
    call = f.normal(draw, s)
    return call.with_(**{name: call.wide(name) / (1.25 * HEADROOM) for name in CALIBRATED if name in call.options})


def _zero_blocks(draw: Draw, s: f.Sizes) -> Call:
    """Some tokens are zero, and others in their second half. Such a block's peak makes a scale of zero."""
    call, tokens = ON_GRID(draw, s), np.arange(s.T)[:, None] % 3
    return call.with_(x=call.wide("x") * ((tokens == 0) | ((tokens == 1) & (np.arange(s.H) < s.H // 2))))


def _dead_expert(draw: Draw, s: f.Sizes) -> Call:
    """Training has shrunk the first expert to nothing. The reciprocal of its hidden values' scale overflows."""
    call, first = ON_GRID(draw, s), np.arange(s.E)[:, None, None] == 0
    return call.with_(**{name: call.wide(name) * np.where(first, 2.0**-65, 1) for name in SCALES})


def scaled_experts() -> Iterator[Case]:
    for scheme in MOE_SCHEMES.every:
        case, length = partial(_case, scheme), block_length(scheme)
        yield case("ordinary", "on-grid", E=4, I=2 * length, top_k=3)
        yield case("ordinary", "normal", f.normal, T=16, E=2)
        if scheme not in MOE_SCHEMES.core:
            continue
        yield case("ordinary", "golden", golden=True, T=2, E=2, H=32, I=32)
        yield case("ordinary", "decode", T=1, I=2 * length)
        yield case("mapping", "square", E=2, I=2 * length, top_k=1)
        yield case("tail", "odd-blocks", T=19, E=2, H=length, I=3 * length)
        yield case("tail", "five-blocks", T=3, E=2, H=5 * length, top_k=1)
        yield case("option", "unnormalised", E=5, H=length, renormalize=False)
        yield case("option", "given-routing", H=length, **given.POWERS_OF_TWO)
        yield case("range", "large-x", on_grid(x_size=2**10), E=2)
        yield case("range", "small-x", on_grid(x_size=2**-10), E=2, dtypes=WIDE)
        yield case("range", "large-hidden", on_grid(hidden_size=2**14), E=2, dtypes=WIDE)
        yield case("epsilon", "zero-blocks", _zero_blocks, E=2)
        yield case("strides", "views", procedure=viewed("padded"), E=2)
        yield case("stale-memory", "after-poison", procedure=after_poison("x", T=40), E=2, H=length)

    yield _case("deepseek", "tail", "ragged-blocks", E=2, H=200, I=136)
    yield _case("deepseek", "epsilon", "dead-expert", _dead_expert, H=128)
    yield _case("deepseek", "option", "with-deepseek", f.normal, E=4, H=128, **v.shared(), **v.deepseek(2, 1))
    yield _case("mxfp4", "option", "with-gpt-oss", f.scaled(2), T=16, **v.GPT_OSS)
    yield _case("mxfp4", "option", "with-down-bias", b_down=v.bias("H"))
    yield _case("nvfp4", "range", "beyond-calibration", _beyond_calibration, T=16)
