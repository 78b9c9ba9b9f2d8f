"""The factors of moe."""

from dataclasses import replace

from goldref.conformance.blocks import TYPES, whole_blocks, width
from goldref.conformance.invariants import WIDE
from goldref.conformance.moe import families as f
from goldref.conformance.moe import variants as v
from goldref.conformance.moe.quantised import with_stock_blocks
from goldref.conformance.moe.scaled_cases import ON_GRID, block_length
from goldref.conformance.moe.scaling import MOE_SCHEMES
from goldref.kernels.blocks import CORE_TYPES
from goldref.ops.case import Case
from goldref.ops.factors import Factor, Factors, Level, Role, layout_factor, level, size_factor
from goldref.reference.moe import GATE_FUNCTIONS


def _format(quantization: str) -> Level:
    types = (quantization, quantization, quantization)
    return level(
        quantization.lower(),
        quantization=types,
        H=lambda s: whole_blocks(s.H, quantization),
        I=lambda s: whole_blocks(s.I, quantization),
        change=lambda case: replace(case, family=with_stock_blocks(types, case.family)),
        # Blocks are too wide for a cheap case with many rows. The types that most kernels take get one all the same.
        allowance=1 if quantization not in CORE_TYPES else 9 if width(quantization) == 32 else 3,
        # Rows are whole blocks, whose bytes lie side by side, and these inputs are aimed by the values of the weights.
        excludes=["H128", "I128", "layout of w_gate", "layout of w_down", "heavy-edges", "saturated-gates"],
    )


def _scheme(name: str) -> Level:
    length = block_length(name)
    return level(
        f"{name}-experts",
        ON_GRID,
        scheme=name,
        appended=True,
        H=lambda s: s.H + -s.H % length,
        I=lambda s: s.I + -s.I % length,
        # These would take the activations off the grid, and leave a budget that shows little.
        excludes=[
            "inputs",
            "experts",
            "gate_function",
            "router",
            "H128",
            "I128",
            "layout of w_gate",
            "layout of w_down",
        ],
    )


_INPUTS = [
    level("heavy-edges", f.heavy_edges, kind="tail"),
    level("low-logits", f.routed(shift=-16), kind="epsilon"),
    level("high-logits", f.routed(4, shift=200), kind="routing"),
    level("ties", f.tied(3), kind="routing", needs=lambda s: s.T * s.E < 3000 and s.E < 20),
    level("one-crowded-expert", f.favouring(-1), kind="routing"),
    level("saturated-gates", f.saturated_gates),
    level("large-x", f.scaled(300), dtypes=WIDE),
]
_ROUTERS = [
    level("sigmoid", scoring="sigmoid"),
    level("selection-bias", selection_bias=v.selection_bias()),
    # A trained bias is far larger than the scores, which vanish in a sum with it.
    level("sigmoid-large-bias", scoring="sigmoid", selection_bias=v.selection_bias(centre=12)),
    level("deepseek", E=lambda s: max(s.E + -s.E % 2, 2 * s.top_k, 4), **v.deepseek(2, 1)),
]
_EXPERTS = [
    level("gpt-oss", **v.GPT_OSS),
    level("shared", **v.shared(8)),
    level("shared-gated", **v.shared(8), shared_router=v.shared_router()),
]
_GATES = [level(name, gate_function=name, excludes=["gpt-oss"]) for name in GATE_FUNCTIONS[1:]]
_TOP_K = [
    level("top-1", top_k=1, hides=True),
    level("top-8", top_k=8, E=lambda s: max(s.E, 11)),
    level("every-expert", top_k=lambda s: s.E, needs=lambda s: s.E < 200),
    # Routers are specialised for the sizes of well-known models.
    *(
        level(f"top-{k}-of-{n}", top_k=k, E=n, excludes=["E", "quantization", "experts", "gate_function"])
        for k, n in ((8, 128), (8, 256), (10, 512))
    ),
]


def _cost(s: f.Sizes) -> float:
    """In elements. Each expert in use is also a turn of a loop."""
    rows = s.T * s.top_k
    return rows * (s.H + 2 * s.I) + s.T * s.E + 3 * s.E * s.H * s.I + s.work / 32 + 3000 * min(s.E, rows)


FACTORS = Factors(
    Case("moe", "plain", "ordinary", f.normal, f.Sizes(T=11, E=3, H=20, I=12, top_k=2)),
    [
        Factor("inputs", Role.INPUT, _INPUTS),
        Factor("renormalize", Role.OPTION, [level("unnormalised", renormalize=False)]),
        Factor("quantization", Role.OPTION, [*map(_format, TYPES), *map(_scheme, MOE_SCHEMES.core)]),
        Factor("experts", Role.OPTION, _EXPERTS),
        Factor("gate_function", Role.OPTION, _GATES),
        Factor("top_k", Role.SIZE, _TOP_K),
        Factor("router", Role.OPTION, _ROUTERS),
        size_factor("T"),
        size_factor("E", classes=(8, 128, 333)),
        size_factor("H", classes=(128, 333, 2309)),
        size_factor("I", classes=(128, 333, 2309)),
        layout_factor("x", rank=2),
        layout_factor("router_logits", "selection_bias", rank=2),
        layout_factor("w_gate", "w_up", "shared_gate", "shared_up", "b_gate", "b_up", rank=3),
        layout_factor("w_down", "shared_down", "b_down", rank=3),
    ],
    tiny={"I": 2, "H": 3, "T": 3, "top_k": 1, "E": 2},
    cost=_cost,
    cheap=4e4,
    most=1.5e6,
)
