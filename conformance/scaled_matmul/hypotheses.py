"""Known ways to misread scaled_matmul, and changes to a call that cure known faults."""

from collections.abc import Callable, Iterator

import numpy as np

from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference.formats import E8M0, NARROW_FLOATS, Array, cast, widen

_SCALES = ("a_scale", "b_scale")
_LEAST_INT8 = -128
#: By dtype, the others that it is taken for, and what each makes of its bits. NaNs apart, fnuz is worth half of fn.
_MISTAKEN: dict[str, dict[str, Callable[[Array], Array]]] = {
    "float8_e4m3fn": {"e4m3fnuz": lambda x: widen(x) / 2, "e5m2": lambda x: widen(x.view("float8_e5m2"))},
    "float8_e4m3fnuz": {"e4m3fn": lambda x: widen(x) * 2},
    "float8_e5m2": {"e4m3fn": lambda x: widen(x.view("float8_e4m3fn"))},
    E8M0: {"having a bias of 128": lambda x: widen(x) / 2, "having a bias of 126": lambda x: widen(x) * 2},
}


def misread_scales(call: Call, outputs: Outputs, _: Run) -> Iterator[Experiment]:
    """Each applies to one operand's scales, or to both."""
    misreadings: dict[str, Callable[[Array], Array]] = {
        "they are not applied": np.ones_like,
        "the first block's along K is used for every block": lambda x: x[:, :1].repeat(x.shape[1], 1),
        "the last block along K gets the one before it": lambda x: np.c_[x[:, :-1], x[:, -2:][:, :1]],
        "the last block along K gets none": lambda x: np.c_[x[:, :-1], np.ones(len(x))],
        "the first row's or column's is used for all": lambda x: x[:1].repeat(len(x), 0),
        "they are divided by": np.reciprocal,
        "they are read with their two axes exchanged": lambda x: x.reshape(x.shape[::-1]).T,
        "they are read as if stored the other way round": lambda x: x.T.reshape(x.shape),
    }
    along_k = {"a_scale": call.wide("a_scale"), "b_scale": call.wide("b_scale").T}
    for names in (_SCALES[:1], _SCALES[1:], _SCALES):
        for variant, misread in misreadings.items():
            changed = {name: misread(along_k[name]) for name in names}
            if not any(np.array_equal(x, along_k[name]) for name, x in changed.items()):
                read = call.unrounded(**{name: x if name == "a_scale" else x.T for name, x in changed.items()})
                yield Experiment("convention", f"it misreads {' and '.join(names)}", read, outputs, variant)


def misread_formats(call: Call, outputs: Outputs, _: Run) -> Iterator[Experiment]:
    for names in (("a", "b"), _SCALES):
        dtype = call[names[0]].dtype.name
        for other, misread in _MISTAKEN.get(dtype, {}).items():
            read = call.unrounded(**{name: misread(call[name]) for name in names})
            yield Experiment("convention", f"it reads {dtype} as {other}", read, outputs)
        if dtype in NARROW_FLOATS:
            least = max(NARROW_FLOATS[dtype].smallest_normal, 2.0**-126)
            flushed = {name: np.where(np.abs(call.wide(name)) < least, 0.0, call.wide(name)) for name in names}
            for chosen in (names, names[:1], names[1:]):
                claim = f"it reads {dtype} values below {least:.3g} in {' and '.join(chosen)} as zero"
                yield Experiment("range", claim, call.unrounded(**{x: flushed[x] for x in chosen}), outputs)


def ragged_block_dropped(call: Call, outputs: Outputs, _: Run) -> Iterator[Experiment]:
    if rest := len(b := call.wide("b")) % call["block"][1]:
        b[-rest:] = 0
        yield Experiment("shape", "it leaves out the ragged last block of K", call.with_(b=b), outputs)


def misplaced_bias(call: Call, outputs: Outputs, _: Run) -> Iterator[Experiment]:
    if "bias" not in call.options:
        return
    factors = {"it is multiplied by alpha": call.options.get("alpha", 1.0)}
    factors |= {f"it is added {count} times": count for count in (2, 4, 8)}
    factors["it is added once for each block of K"] = len(call["b_scale"])
    for variant, factor in factors.items():
        if factor != 1:
            read = call.unrounded(bias=factor * call.wide("bias"))
            yield Experiment("convention", "it misplaces the bias", read, outputs, variant)


def smaller_elements(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    """Nearly the same product, from elements of at most 2 and scales that make up for it."""
    if all(np.isfinite(x).all() for x in outputs):
        return
    changes: dict[str, Array] = {}
    for name, scale in zip("ab", _SCALES, strict=True):
        factor = 2.0 ** max(int(np.frexp(np.abs(call.wide(name)).max())[1]) - 1, 0)
        changes |= {name: cast(call.wide(name) / factor, call[name].dtype.name), scale: call.wide(scale) * factor}
    claim, proof = "its sums overflow before they are scaled", "smaller elements with larger scales are right"
    yield Experiment("range", claim, smaller := call.with_(**changes), run(smaller), proof)


def smaller_scales(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    """Nearly the same product, with `alpha` moved into the scales as far as powers of two go."""
    if all(np.isfinite(x).all() for x in outputs) or not 0 < abs(alpha := call.options.get("alpha", 1.0)) < 1:
        return
    factor = 2.0 ** (int(np.frexp(alpha)[1]) // 2)
    scales = {name: cast(call.wide(name) * factor, call[name].dtype.name) for name in _SCALES}
    claim, proof = "its sums overflow before alpha multiplies them", "smaller scales with a larger alpha are right"
    yield Experiment("range", claim, smaller := call.with_(**scales, alpha=alpha / factor**2), run(smaller), proof)


def symmetric_integers(call: Call, _: Outputs, run: Run) -> Iterator[Experiment]:
    holders = [name for name in "ab" if call[name].dtype == np.int8 and call[name].min() == _LEAST_INT8]
    for names in [*holders, "ab"] if len(holders) > 1 else holders:
        raised = call.with_(**{name: np.maximum(call[name], _LEAST_INT8 + 1) for name in names})
        claim = f"it is wrong for -128 in {' and '.join(names)}, and right for -127"
        yield Experiment("range", claim, raised, run(raised), "is it negated in 8 bits?")


MISREADINGS = (ragged_block_dropped, misread_formats, misread_scales, misplaced_bias)
REMEDIES = (smaller_elements, smaller_scales, symmetric_integers)
