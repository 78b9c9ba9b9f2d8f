"""The factors of sdpa."""

import math

from goldref.conformance.sdpa import families as f
from goldref.conformance.sdpa import masks
from goldref.ops.case import Case
from goldref.ops.draw import Draw
from goldref.ops.factors import Factor, Factors, Role, expanded, layout_factor, level, size_factor
from goldref.reference.formats import Array


def _telling_sinks(draw: Draw, s: f.Sizes) -> Array:
    """About as heavy as all the keys together, however many there are."""
    return (math.log(s.Lk) + 2 * draw.permutation(s.Hq) / s.Hq - draw.uniform(s.Hq)).astype("float32")


def _has_choice(s: f.Sizes) -> bool:
    return s.Lk > 1


_WINDOWS = [
    level("narrow-window", window=(3, 1)),
    level("left-window", window=lambda _, s: (s.Lk // 2, 0)),
    level("window-of-the-keys", window=lambda _, s: (s.Lk - 1, s.Lk)),
    level("window-past-the-keys", window=lambda _, s: (s.Lk // 3, 2 * s.Lk + 1)),
]
_MASKS = [
    level("boolean-mask", mask=masks.scattered()),
    level("bias", mask=masks.bias("1HQK")),
    level("left-padding", mask=masks.additive(masks.keys_between(0.7, 1)), kind="mask-sentinel"),
    level("empty-rows", mask=masks.with_empty_rows, kind="mask-sentinel"),
]
_INPUTS = [
    level("peaked", f.peaked, kind="unstable", needs=_has_choice),
    level("heavy-edges", f.heavy_edges, kind="tail"),
    level("high-scores", f.shifted(512), kind="hidden-precision"),
    level("low-scores", f.shifted(-(2**16)), kind="mask-sentinel"),
    level("late-spike", f.spiked(0.9, 120), kind="unstable", needs=_has_choice),
    level("large-flat-values", f.large_flat_values),
    level("large-products", f.large_products),
]
_LENGTHS = [
    level("square", Lq=lambda s: s.Lk),
    level("more-queries", Lq=lambda s: 2 * s.Lk + 3),
    level("long-prefill", Lq=397, Lk=397, excludes=["Lk"], allowance=2),
    level("long-decode", Lq=1, Lk=1100, excludes=["Lk"]),
    # Beside any other such Lk, the queries are so few that a kernel takes its path for decoding.
    level("tile-over-long-keys", Lq=17, Lk=2**15 + 1029, excludes=["Lk", "inputs"]),
]
#: Some inputs are aimed by a scale of their own.
_SCALE = level("scale", scale=lambda _, s: 0.6 / math.sqrt(s.D), excludes=["inputs"], appended=True)
_HEADS = [
    level("one-head", Hq=1, Hkv=1),
    level("shared-kv", Hq=2, Hkv=1),
    level("grouped", Hq=6, Hkv=2),
    level("wide-groups", Hq=34, Hkv=2),
]

FACTORS = Factors(
    Case("sdpa", "plain", "ordinary", f.normal, f.Sizes(B=1, Hq=2, Hkv=2, Lq=19, Lk=45, D=24)),
    [
        Factor("inputs", Role.INPUT, _INPUTS),
        Factor("causal", Role.OPTION, [level("causal", causal=True)]),
        Factor("window", Role.OPTION, _WINDOWS),
        Factor("mask", Role.OPTION, _MASKS),
        Factor("softcap", Role.OPTION, [level("softcap", softcap=1.75)]),
        Factor("sinks", Role.OPTION, [level("sinks", sinks=_telling_sinks)]),
        Factor("scale", Role.OPTION, [_SCALE]),
        Factor("lse", Role.OPTION, [level("lse", return_lse=True, appended=True)]),
        size_factor("B", classes=(3,)),
        Factor("heads", Role.SIZE, _HEADS),
        size_factor("Lq", *_LENGTHS),
        size_factor("Lk", hiding=4),
        size_factor("D", classes=(64, 80, 128, 256, 576)),
        Factor("Dv", Role.SIZE, [level("narrower-values", Dv=lambda s: (2 * s.D + 1) // 3, hides=True)]),
        layout_factor("q", rank=4, further=[expanded("q", dense=["k", "v"], needs=lambda s: s.Hq > 1)]),
        layout_factor("k", rank=4, further=[expanded("k", "v", dense=["q", "v"], needs=lambda s: s.Hkv > 1)]),
        layout_factor("v", "mask", "sinks", rank=4),
    ],
    tiny={"D": 3, "Hkv": 1, "Hq": 1, "Lq": 2, "Lk": 3},
    # In elements: each score and each input is drawn, rounded and compared, and a multiply-add is far cheaper.
    cost=lambda s: math.prod(s.scores) + s.work / 64 + sum(map(math.prod, (s.q, s.k, s.v))) / 2,
    cheap=2.5e4,
    most=8e5,
)
