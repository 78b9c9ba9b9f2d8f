"""What can be said without a cause: what failing cases share, and where in the output the error lies."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.diagnosis.variations import options_of
from goldref.judge.comparison import Comparison
from goldref.ops.case import Case
from goldref.reference.formats import Array

_MOST_TRAITS = 3
#: A trait is worth naming if so large a share of the passes that are left lack it.
_TELLING = 0.25
#: Fewer failures than this share a bound on a size by chance.
_FEWEST_FOR_SIZES = 3
#: Of the largest error. Smaller ones beside it are a by-product, or rounding.
_NOTABLE = 1 / 64

#: In words, and as a test.
_Trait = tuple[str, Callable[[Case], bool]]


def _traits(context: DiagnosisContext, cases: Sequence[Case]) -> Iterator[_Trait]:
    """Things that are true of the first case, or of them all."""
    first = cases[0]

    def size(case: Case, name: str) -> int:
        return getattr(case.sizes, name, 0) or getattr(case.sizes, context.subject.op.tied_sizes.get(name, ""), 0)

    for name in options_of(context, first):
        yield name, lambda case, name=name: name in options_of(context, case)  # type: ignore[misc]
    counts = [name for name, x in first.sizes._asdict().items() if isinstance(x, int)] if first.sizes else []
    for name in counts if len(cases) >= _FEWEST_FOR_SIZES else ():
        low, high = (bound(size(case, name) for case in cases) for bound in (min, max))
        if low == high:
            yield f"{name} = {low}", lambda case, name=name, x=low: size(case, name) == x  # type: ignore[misc]
            continue
        yield f"{name} >= {low}", lambda case, name=name, x=low: size(case, name) >= x  # type: ignore[misc]
        yield f"{name} <= {high}", lambda case, name=name, x=high: size(case, name) <= x  # type: ignore[misc]
        for other in counts:
            yield f"{name} > {other}", lambda case, a=name, b=other: size(case, a) > size(case, b)  # type: ignore[misc]
    for factor, level in first.levels.items():
        yield f"the level {level}", lambda case, factor=factor, x=level: case.levels.get(factor) == x  # type: ignore[misc]
    yield f"inputs of the kind {first.kind}", lambda case: case.kind == first.kind


def shared(context: DiagnosisContext, failures: Sequence[Failure]) -> str:
    """The few traits that all these failures have and the report's passes lack, in words, or "". It calls no kernel."""
    cases, passed, named = [x.case for x in failures], context.passed(), list[str]()
    traits = [(text, has) for text, has in _traits(context, cases) if all(map(has, cases))]
    if not passed:
        options = [x for x in options_of(context, cases[0]) if all(x in options_of(context, y) for y in cases)]
        return "no case passes" + f", and each failure has {' and '.join(options)}" * bool(options)
    while traits and passed and len(named) < _MOST_TRAITS:
        text, has = min(traits, key=lambda trait: sum(map(trait[1], passed)))
        if len(left := list(filter(has, passed))) > (1 - _TELLING) * len(passed):
            break
        named, passed = [*named, text], left
    if not named:
        return ""
    subject = "that case has" if len(cases) == 1 else f"all {len(cases)} cases have"
    return f"{subject} {' and '.join(named)}, as {len(passed) or 'none'} of the {len(context.passed())} that pass do"


def where_wrong(failure: Failure) -> str:
    """Such as "out is wrong only at [:, :, 0, :] of [1, 2, 3, 8]", or "" if no single call shows it."""
    if not (outputs := failure.wrong_outputs):
        return ""
    if not outputs[0].any():
        return "the output is all zeros"
    if np.isnan(outputs[0]).all():
        return "the output is all NaN"
    if (worst := failure.comparison) and abs(worst.errors.gain) * worst.target.length > 0.9 * worst.errors.total:
        return f"{worst.target.name} is close to {1 + worst.errors.gain:.6g} times the right answer"
    if not (worst := worst or failure.context.worst(failure.call, outputs)) or not (wrong := _wrong(worst)).any():
        return ""
    name, spans = worst.target.name, [_span(wrong, axis) for axis in range(wrong.ndim)]
    state = "not finite" if not np.isfinite(worst.output[wrong]).any() else "wrong"
    state = "zero" if not worst.output[wrong].any() else state
    if {*spans} == {":"}:
        return f"{name} is {state} in {wrong.sum()} of {wrong.size} elements, along every axis"
    return f"{name} is {state} only within [{', '.join(spans)}] of {list(wrong.shape)}"


def _wrong(comparison: Comparison) -> Array:
    target, output, errors, budget = comparison
    if (lost := np.isfinite(output) != target.finite).any():
        return lost
    over = np.abs(target.difference(output)) * math.sqrt(output.shape[-1]) / budget.rows[..., None]
    rows = errors.rows > budget.rows
    return (over > np.maximum(1, _NOTABLE * over.max(axis=-1, keepdims=True))) & (rows | ~rows.any())[..., None]


def _span(wrong: Array, axis: int) -> str:
    hits = np.flatnonzero(wrong.any(axis=tuple(x for x in range(wrong.ndim) if x != axis)))
    first, last = int(hits[0]), int(hits[-1])
    if len(hits) > 2 and len(steps := set(np.diff(hits).tolist())) == 1 and steps != {1}:
        return f"{first}:{last + 1}:{steps.pop()}"
    return ":" if last - first + 1 == wrong.shape[axis] else str(first) if first == last else f"{first}:{last + 1}"
