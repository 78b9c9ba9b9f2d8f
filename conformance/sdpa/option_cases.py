"""The cases of sdpa's options: alone and together, on each of the paths that kernels have."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from goldref.conformance.sdpa import families as f
from goldref.conformance.sdpa import masks
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("sdpa", f.normal, f.Sizes(), "option")
_ONE_HEAD: dict[str, Any] = {"Hq": 1, "Hkv": 1}

#: Each at a value that is no default and that changes the answer.
_OPTIONS: dict[str, dict[str, Any]] = {
    "causal": {"causal": True},
    "boolean-mask": {"mask": masks.scattered()},
    "additive-mask": {"mask": masks.additive(masks.scattered())},
    "window": {"window": (11, 4)},
    "softcap": {"softcap": 1.75},
    "sinks": {"sinks": masks.sinks()},
    "scale": {"scale": 0.41},
    "grouped": {"Hq": 6, "Hkv": 2},
}


def _together(count: int) -> dict[str, dict[str, Any]]:
    return {
        "-".join(names): {key: value for name in names for key, value in _OPTIONS[name].items()}
        for names in combinations(_OPTIONS, count)
        if not {"boolean-mask", "additive-mask"} <= set(names)
    }


def options() -> Iterator[Case]:
    case = _case
    for name, option in _OPTIONS.items():
        yield case(name, **option)
    for count, tier in ((2, "quick"), (3, "full")):
        for name, option in _together(count).items():
            yield case(name, D=16, tier=tier, **option)
    everything = {key: value for option in _OPTIONS.values() for key, value in option.items()}
    yield case("every-option", B=2, D=16, **everything)
    yield case("every-option-decode", B=2, Lq=1, Lk=300, D=16, **everything)
    for name in ("boolean-mask", "additive-mask", "window", "softcap", "sinks", "scale"):
        yield case(f"{name}-decode", Lq=1, Lk=300, D=16, **_OPTIONS[name])
    yield case("scale-zero", scale=0.0)
    yield case("scale-negative", scale=-0.2)
    yield case("softcap-wide", f.peaked, softcap=30.0)
    for left, right in ((0, 5), (5, 0), (64, 0), (100, 70), (500, 500)):
        yield case(f"window-{left}-{right}", Lq=150, Lk=150, D=8, window=(left, right), **_ONE_HEAD)
    for axes in ("QK", "B11K", "1HQK", "B1QK", "HQK", "K"):
        yield case(f"mask-{axes}", B=2, D=16, mask=masks.scattered(axes))
    for axes in ("QK", "1H1K", "B1QK"):
        yield case(f"bias-{axes}", B=2, D=16, mask=masks.bias(axes))


def options_by_path() -> Iterator[Case]:
    """Kernels choose a path by the shape, and each path can forget an option of its own accord."""
    case = _case
    for name, option in (_together(1) | _together(2)).items():
        yield case(f"square-{name}", Lq=64, Lk=64, D=16, **option)
    for name, option in _together(2).items():
        yield case(f"decode-{name}", Lq=1, Lk=130, D=16, **option)
    for name, option in _together(1).items():
        yield case(f"more-queries-{name}", Lq=40, Lk=13, D=16, **option)
    # Long keys are split among workers. A sink must outweigh many keys to show, and a window must span the splits.
    long: dict[str, Any] = _together(1) | {"sinks": {"sinks": masks.sinks(8)}, "window": {"window": (1500, 1)}}
    for name, option in long.items():
        yield case(f"long-keys-{name}", Lq=2, Lk=2100, D=8, **option)
    # The first key that a query sees is 254 to 257, so a tile of any size up to 256 is empty for only some of them.
    for name in ("causal", "sinks"):
        yield case(f"window-across-a-tile-edge-{name}", Lq=4, Lk=385, D=8, window=(127, 0), **_OPTIONS[name])
    # Tiles outside a window are skipped, by a bound that can be off by one on either side of a tile's edge.
    for left, right in ((1, 1), (127, 129), (128, 127), (129, 128)):
        yield case(f"window-{left}-{right}-many-tiles", Lq=400, Lk=400, D=4, window=(left, right), **_ONE_HEAD)
