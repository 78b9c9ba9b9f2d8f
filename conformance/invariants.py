"""Procedures that hold for every op. An op's cases name the arguments that they act on."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, product
from typing import Any

import numpy as np

from goldref.judge.constants import REPEATS
from goldref.judge.trial import Trial
from goldref.judge.verdict import LOSSES, FailureError
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case, CaseMaker, Procedure

WIDE = ("float32", "bfloat16")
HALF = ("float16", "bfloat16")

_VIEWS = ("transposed", "permuted", "padded", "strided", "offset")


def exact(trial: Trial, call: Call) -> None:
    """The output is the exact one, correctly rounded."""
    trial.exactly(call)


def unaligned(outputs: Outputs, _: Outputs) -> Outputs:
    return outputs


def viewed(*layouts: str) -> Procedure:
    """Views give what their copies give. The arrays take the layouts in turn."""

    def views_equal_copies(trial: Trial, call: Call) -> None:
        trial.conforms(replace(call, layouts=dict(zip(call.tensors, cycle(layouts)))))

    return views_equal_copies


def each_view_alone(trial: Trial, call: Call) -> None:
    """One array at a time is a view. A kernel may look at one array's strides, and assume the same of another."""
    for name, layout in product(call.tensors, ("transposed", "padded", "strided", "sliced", "batch-swapped")):
        trial.conforms(replace(call, layouts={name: layout}))


def then_with(**options: Any) -> Procedure:
    """The same arrays with other options are right too: nothing that was made from an option is kept by shape."""

    def follows_its_options(trial: Trial, call: Call) -> None:
        trial.conforms(call)
        other = {name: x(trial.draw, trial.case.sizes) if callable(x) else x for name, x in options.items()}
        trial.conforms(call.with_(**other), context=f"after an equal call with another {', '.join(options)}")

    return follows_its_options


def view_cases(case: CaseMaker, suffix: str = "", **keywords: Any) -> Iterator[Case]:
    """Every array in each layout, then a different layout for each array, then poison around contiguous arrays."""
    for layout in _VIEWS:
        yield case.hunting("strides")(f"views-{layout}{suffix}", procedure=viewed(layout), **keywords)
    yield case.hunting("strides")(f"views-mixed{suffix}", procedure=viewed("guarded", *_VIEWS), **keywords)
    yield case.hunting("strides")(f"views-one-at-a-time{suffix}", procedure=each_view_alone, **keywords)
    yield case.hunting("stale-memory")(f"poison-around-inputs{suffix}", procedure=viewed("guarded"), **keywords)


def overread_cases(case: CaseMaker, **odd_sizes: Any) -> Iterator[Case]:
    """NaN right behind rows that fill no whole vector. A read past the end is not undone by multiplying it by zero."""
    for name, layout in (("inputs", "guarded"), ("rows", "padded")):
        yield case.hunting("stale-memory")(f"poison-behind-odd-{name}", procedure=viewed(layout), **odd_sizes)


def repeatable(trial: Trial, call: Call) -> None:
    """Equal calls agree, and calls that differ in one array do not: no answer is replayed or later overwritten."""
    repeatable_among(trial, call, {name: call.with_(**{name: x}) for name, x in trial.redrawn().arrays.items()})


def repeatable_among(trial: Trial, call: Call, others: Mapping[str, Call]) -> None:
    """The same with these `others`, by what differs in each."""
    first = trial.conforms(call, trial.run(call, hold=True))
    for name, changed in others.items():
        outputs = trial.run(changed)
        if mismatch := trial.mismatch(call, trial.subject.reread(call) or first, first):
            raise FailureError("side-effect", f"a later call overwrote an earlier result in {mismatch}", call)
        trial.conforms(changed, outputs, context=f"after an equal call with another {name}")
    for _ in range(REPEATS):
        if mismatch := trial.mismatch(call, trial.conforms(call, context="on a repeated call"), first):
            trial.drifted(call, mismatch)


def after_poison(names: Collection[str], **larger: int) -> Procedure:
    """A call is right although an earlier and `larger` one, with NaN in the arrays named, dirtied any workspace."""

    def survives_poison(trial: Trial, call: Call) -> None:
        for earlier in (trial.redrawn(**larger), call):
            try:
                trial.run(earlier.with_(**{name: np.full(earlier[name].shape, np.nan) for name in names}))
            except FailureError as failure:  # What it makes of NaN is not judged here, so long as it survives.
                if failure.check in LOSSES:
                    raise
            trial.conforms(call, context="after a call whose inputs were NaN")

    return survives_poison


def alone_and_together(*names: str) -> Procedure:
    """An entry of the leading axis is right both alone and in its batch. A change of bits is noted, not failed."""

    def batch_independent(trial: Trial, call: Call) -> None:
        together = trial.conforms(call)
        last = call.with_(**{name: call[name][-1:] for name in names})
        if trial.mismatch(last, trial.conforms(last, context="alone"), tuple(x[-1:] for x in together)):
            trial.note("a row's bits depend on the batch around it, within budget")

    return batch_independent


def scales(factors: Mapping[str, float], output_factor: float) -> Procedure:
    """Multiplying arguments by powers of two multiplies the outputs by one, bit for bit."""

    def scales_exactly(trial: Trial, call: Call) -> None:
        scaled = call.with_(**{n: (call.wide(n) if n in call.tensors else call[n]) * f for n, f in factors.items()})
        has_float16 = "float16" in (call.dtype, *trial.subject.calling.stored(call).values())
        if has_float16 or trial.subject.precision.activations is not None:
            # Some of the intermediates are then subnormal, and round differently at each scale.
            trial.conforms(call)
            trial.conforms(scaled, context="after scaling by a power of two")
        else:
            claim = f"scaling {', '.join(factors)} by powers of two is exact"
            trial.same_bits(call, scaled, claim, lambda outputs, _: tuple(x / output_factor for x in outputs))

    return scales_exactly


def tiled(*names: str) -> Procedure:
    """The arrays named are repeated along their leading axis, and sampled repeats of the output are judged.

    Give that axis a prime size, so that an index that wraps at a power of two reads other values.
    """

    def every_repeat_conforms(trial: Trial, call: Call) -> None:
        repeats = trial.case.repeats
        outputs = trial.run(call.with_(**{name: np.concatenate([call[name]] * repeats) for name in names}))
        for repeat in (0, repeats // 2, repeats - 2, repeats - 1):
            sample = tuple(np.split(x, repeats)[repeat] for x in outputs)
            trial.conforms(call, sample, context=f"in repeat {repeat + 1} of {repeats} of these inputs")

    return every_repeat_conforms
