"""The factors of paged_attention. Those that it shares with sdpa are sdpa's own."""

from dataclasses import replace

from goldref.conformance.paged_attention import families as f
from goldref.conformance.paged_attention import lengths
from goldref.conformance.paged_attention.lengths import Sizes
from goldref.conformance.sdpa.factors import FACTORS as SDPA
from goldref.ops.case import Case
from goldref.ops.factors import Factor, Factors, Level, Role, level, size_factor


def _of_sdpa(*names: str) -> list[Level]:
    levels = (SDPA.by_name[name][1] for name in names)
    return [replace(x, family=f.Batch(x.family)) if x.family else x for x in levels]


def _is_ragged(s: Sizes) -> bool:
    return s.B > 2


def _may_idle(s: Sizes) -> bool:
    return s.B > 2 and s.Lq > 1


def _views(name: str, *views: str, alike: str = "") -> Factor:
    levels = [Level(f"{name}-{view}", layouts=dict.fromkeys(filter(None, (name, alike)), view)) for view in views]
    return Factor(f"layout of {name}", Role.LAYOUT, levels)


_LENGTHS = [
    level("equal-queries", change=f.with_choice(lengths=lengths.equal_queries), needs=_may_idle),
    level("lopsided", change=f.with_choice(lengths=lengths.lopsided), needs=_is_ragged),
    level("full-last-pages", change=f.with_choice(lengths=lengths.last_pages(0)), needs=_is_ragged),
    level("one-token-last-pages", change=f.with_choice(lengths=lengths.last_pages(1)), needs=_is_ragged),
    level("idle-sequences", change=f.with_choice(lengths=lengths.with_idle), needs=_may_idle),
]
_QUERIES = [
    level("decode", Lq=1),
    level("prefill", Lq=lambda s: s.Lk, needs=lambda s: s.Lk < 400),
    level("long-chunk", Lq=141, Lk=190, excludes=["Lk"]),
]
_PLACEMENTS = [
    level("shared-pages", change=f.with_choice(placement=f.shared), needs=_is_ragged, kind="mapping"),
    level("wide-table", change=f.with_choice(placement=f.in_wide_table), kind="mapping"),
]
_FP8 = [
    level("fp8", excludes=["inputs"], **f.FP8),
    level("fp8-e5m2", change=f.with_choice(fp8=f.E5M2), excludes=["inputs"], full_only=True, **f.FP8),
]
_WIDTHS = [level("D80", D=80), level("D128", D=128), level("mla", D=576, Dv=512, hides=True)]

FACTORS = Factors(
    Case("paged_attention", "plain", "ordinary", f.NORMAL, Sizes(B=3, Lq=6, Lk=45, D=24)),
    [
        Factor("inputs", Role.INPUT, _of_sdpa("heavy-edges", "high-scores", "late-spike")),
        Factor("causal", Role.OPTION, _of_sdpa("causal")),
        Factor("window", Role.OPTION, _of_sdpa("narrow-window", "left-window")),
        Factor("softcap", Role.OPTION, _of_sdpa("softcap")),
        Factor("sinks", Role.OPTION, _of_sdpa("sinks")),
        Factor("scale", Role.OPTION, _of_sdpa("scale")),
        Factor("fp8", Role.OPTION, _FP8),
        Factor("lse", Role.OPTION, [level("lse", return_lse=True)]),
        size_factor("B", classes=(1, 9)),
        Factor("heads", Role.SIZE, _of_sdpa("shared-kv", "grouped", "wide-groups")),
        Factor("Lq", Role.SIZE, _QUERIES),
        size_factor("Lk", classes=(128, 333, 2309, 2**15 + 3, 2**16 + 3), costly=2**15),
        Factor("D", Role.SIZE, _WIDTHS),
        size_factor("P", classes=(1, 5, 64, 256)),
        size_factor("pages", classes=(2**16 + 43,), most=2**17),
        Factor("lengths", Role.SIZE, _LENGTHS),
        Factor("placement", Role.SIZE, _PLACEMENTS),
        _views("q", "sliced", "batch-swapped"),
        _views("k_cache", "permuted", "sliced", "padded", alike="v_cache"),
        _views("block_table", "padded"),
    ],
    tiny={"D": 8, "Hkv": 1, "Hq": 1, "Lq": 2},
    least={"D": 3, "P": 2},
    # In elements, as for sdpa. An unused page is only filled and copied.
    cost=lambda s: s.scores + s._replace(pages=1).work / 64 + s._replace(pages=1).cache_size / 2 + s.cache_size / 16,
    cheap=2.5e4,
    most=2e5,
)
