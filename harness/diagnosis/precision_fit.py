"""The Precision whose modelled errors are most like a kernel's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.diagnosis.noise import correlation
from goldref.judge.comparison import Comparison
from goldref.ops.call import Call
from goldref.reference.admitted import SplitKArithmetic, TensorCoreArithmetic
from goldref.reference.formats import FORMATS, Array
from goldref.reference.precision import OUTPUT, PRESETS, Precision, Site
from goldref.reference.rounded import RoundedArithmetic

_NAMED = {8: "bfloat16", 11: "float16"}
#: A model whose errors follow the kernel's element by element has found the very place.
_SAME_ERRORS = 0.8
_SAME_LENGTH = 0.02
#: Errors are compared only if there are so many, and their lengths are within so many powers of two.
_FEWEST_ELEMENTS, _SAME_SIZE = 16, 1.5
#: A row with this share of an error's length decides its correlations, so a likeness must hold on so many more inputs.
_DOMINANT, _REDRAWS = 0.5, 4
_LONG = 64
#: A model that is so many times over the budget of a case that the kernel passes does not describe the kernel there.
_REFUTED = 32.0
#: With more sites than this, only so many of the likeliest are fitted.
_MOST_SITES = 8
#: How split-K products are sliced: into so many parts, or into parts of a length if negative.
_SLICINGS = (2, 3, 4, 8, 16, 32, -32, -64, -128, -256, -512, -1024)


class Fit(NamedTuple):
    """A precision, how far its errors are from the kernel's in powers of two, and their best correlation."""

    precision: Precision
    text: str
    mismatch: float = math.inf
    likeness: float = 0.0
    #: The sums to which its accumulator applies: "all", "plain" ones such as a norm's, or "long" products.
    sums: str = "all"
    #: For partial sums, one of _SLICINGS.
    slicing: int = 0
    #: What to declare, where a preset is a little wider than the model.
    preset: str = ""
    site: str = ""

    @property
    def declared(self) -> Precision:
        return PRESETS[self.preset] if self.preset else self.precision

    @property
    def is_exact(self) -> bool:
        return self.likeness > _SAME_ERRORS

    @property
    def cost(self) -> float:
        # Every kernel rounds its operands alike, so a model of that is either exact or wrong.
        is_doubtful = self.precision.operands in (*_NAMED, *_NAMED.values(), "tf32") and not self.is_exact
        return self.mismatch - 2 * max(self.likeness, 0.0) ** 2 + is_doubtful


class _PartlyNarrow(RoundedArithmetic):
    """A kernel often narrows just one of its accumulators, where a Precision speaks of them all."""

    def __init__(self, base: Precision, fit: Fit, dtype: str, draw: int | None) -> None:
        super().__init__(base, dtype, draw)
        self._narrow, self._sums = RoundedArithmetic(Precision.of([base, fit.precision]), dtype, draw), fit.sums

    def sum(self, x: Array) -> Array:
        return self._narrow.sum(x) if self._sums == "plain" else super().sum(x)

    def matmul(self, a: Array, b: Array) -> Array:
        return self._narrow.matmul(a, b) if self._sums == "long" and a.shape[-1] > _LONG else super().matmul(a, b)


class _Sliced(RoundedArithmetic):
    """Split-K with one way of slicing, where a budget has to allow for them all."""

    def __init__(self, precision: Precision, dtype: str, slicing: int) -> None:
        super().__init__(precision, dtype, None)
        self._slicing = slicing

    def _multiply(self, a: Array, b: Array) -> Array:
        depth, format = a.shape[-1], self._precision.partial_sum_format(self._dtype)
        step = -self._slicing if self._slicing < 0 else max(-(-depth // self._slicing), 1)
        parts = (a[..., k : k + step] @ b[..., k : k + step, :] for k in range(0, depth, step))
        return sum(map(format.round, parts)) if depth > step else a @ b  # type: ignore[return-value]


def _narrowed(place: str | Site, bits: int) -> Fit:
    """Only to a format that hardware has. Any error is as large as the rounding to some number of bits."""
    spec = _NAMED[bits]
    kept = f"{bits} bits, as in {spec}"
    if isinstance(place, Site):
        source = f" ({place.source})" if place.source else ""
        return Fit(Precision(sites={place.name: spec}), f"`{place.name}`{source} is held in {kept}", site=place.name)
    if place == "operands":
        preset = "tf32" if bits == FORMATS["tf32"].bits else "bf16x1"
        return Fit(Precision(operands=bits), f"the operands of its products keep {bits} bits", preset=preset)
    if place == "accumulator":
        return Fit(Precision(accumulator=spec), f"its sums are accumulated in {kept}")
    return Fit(Precision(activations=spec), f"its activations keep {kept}")


class Sample(NamedTuple):
    """A failure that is finite, with its failing output."""

    failure: Failure
    seen: Comparison
    #: The call that it is of, if not the failure's own.
    call: Call | None = None

    def modelled(self, fit: Fit, draw: int | None) -> Array:
        """What a kernel of that precision would get wrong in this output."""
        subject, call = self.failure.context.subject, self.call or self.failure.call
        self.failure.context.limit.check()
        precision = Precision.of([subject.precision, fit.precision])
        ar: RoundedArithmetic = RoundedArithmetic(precision, call.dtype, draw)
        if fit.sums != "all":
            ar = _PartlyNarrow(subject.precision, fit, call.dtype, draw)
        elif fit.slicing:
            ar = (
                _Sliced(precision, call.dtype, fit.slicing)
                if draw is None
                else SplitKArithmetic(precision, call.dtype, draw)
            )
        elif fit.preset == "tf32x3":
            ar = TensorCoreArithmetic(
                replace(precision, accumulator_rounding="nearest", accumulator_block=1), call.dtype, draw
            )
        outputs = subject.op.reference(ar, call, subject.conventions, subject.form)
        index = [spec.name for spec in subject.op.outputs(call)].index(self.seen.target.name)
        return self.seen.target.difference(outputs[index])

    def likeness(self, modelled: Array) -> float:
        """How well its errors follow the kernel's, element by element."""
        observed = self.seen.target.difference(self.seen.output)
        if self._is_copy(modelled):
            return 1.0
        if np.count_nonzero(observed) < _FEWEST_ELEMENTS or abs(self.excess(modelled)) > _SAME_SIZE:
            return 0.0
        return self._correlation(observed, modelled)

    def _is_copy(self, modelled: Array) -> bool:
        observed = self.seen.target.difference(self.seen.output)
        return bool(np.linalg.norm(observed - modelled) < _SAME_LENGTH * np.linalg.norm(observed))

    def _correlation(self, *errors: Array) -> float:
        exact = self.seen.target.values
        # A smooth error, such as a stray factor, correlates with any bias; only a residue of noise is evidence.
        # A few rows' factors agree by chance, too.
        axis = -1 if self.seen.errors.rows.size < _FEWEST_ELEMENTS and exact.shape[-1] > 2 else None
        return correlation(*(_without_gain(x, exact, axis) for x in errors))

    def is_one_wrong_number(self, fit: Fit, modelled: Array) -> bool:
        """Whether the likeness shows only that the same total is off, such as a norm: any other rounding has it too."""
        return not self._is_copy(modelled) and abs(self._correlation(modelled, self.modelled(fit, 0))) > _SAME_ERRORS

    def is_chance(self, fit: Fit) -> bool:
        """Whether other random inputs lose the likeness, which often comes by luck where few rows have the error."""
        errors = self.seen.errors
        if errors.rows.size > _FEWEST_ELEMENTS and errors.rows.max() < _DOMINANT * errors.total:
            return False
        return any(x.likeness(x.modelled(fit, None)) < _SAME_ERRORS / 2 for x in self._redrawn())

    def _redrawn(self) -> Iterator["Sample"]:
        failure = self.failure
        if failure.context.is_live and "redrawn" not in failure.memo:
            contexts = (replace(failure.context, seed=failure.context.seed + n) for n in range(1, _REDRAWS + 1))
            failure.memo["redrawn"] = [
                Failure(x, replace(failure.case, golden=False), failure.result) for x in contexts
            ]
        return (Sample(x, x.comparison) for x in failure.memo.get("redrawn", ()) if x.comparison)

    def is_predicted_by(self, fit: Fit) -> bool:
        return self.likeness(self.modelled(fit, None)) > _SAME_ERRORS

    def excess(self, modelled: Array) -> float:
        """By how many powers of two the kernel's error exceeds the modelled one."""
        length = float(np.linalg.norm(modelled))
        return math.log2(self.seen.errors.total / length) if 0 < length < math.inf else 24.0


def _accumulators(context: DiagnosisContext) -> Iterator[Fit]:
    """Half-precision sums, whose errors need not be noise: they stall."""
    for name in _NAMED.values() if context.dtype == "float32" else [context.dtype]:
        narrow = Precision(accumulator=name)
        stall = f"stall at {2 ** FORMATS[name].bits} equal terms: a {name} accumulator"
        yield Fit(narrow, f"its sums {stall}")
        yield Fit(narrow, f"the sums that it divides by {stall}", sums="plain")
        yield Fit(narrow, f"its long products {stall}", sums="long")
        for block in (16, 64, 256):
            blocked = Precision(accumulator=name, accumulator_block=block)
            yield Fit(blocked, f"a running sum is rounded to {name} after every {block} terms", sums="long")


def _sites(sample: Sample, sites: Sequence[Site], bits: int) -> Iterator[Fit]:
    """Those that might give the sample's error. Among many, a half that gives too little error is ruled out whole."""
    if len(sites) <= _MOST_SITES:
        yield from (_narrowed(site, bits) for site in sites)
        return
    for half in (sites[: len(sites) // 2], sites[len(sites) // 2 :]):
        together = Fit(Precision(sites={site.name: _NAMED[bits] for site in half}), "")
        if sample.excess(sample.modelled(together, 0)) < 3:
            yield from _sites(sample, half, bits)


def _partial_sums(context: DiagnosisContext, sample: Sample) -> Iterator[Fit]:
    for name in _NAMED.values() if context.dtype == "float32" else [context.dtype]:
        text = f"the partial sums of its split-K products are held in {name}"
        fit = Fit(Precision(partial_sums=name), text, preset="reduced-split-k" * (name == context.dtype))
        sliced = (fit._replace(slicing=slicing) for slicing in _SLICINGS)
        yield max(sliced, key=lambda x: sample.likeness(sample.modelled(x, None)))


def _roundings(context: DiagnosisContext, sample: Sample) -> Iterator[Fit]:
    """Each place in each narrower format."""
    own_bits, sites = FORMATS[context.dtype].bits, context.subject.op.sites_of(sample.failure.call)
    placed: list[Fit] = []
    for bits in _NAMED:
        yield from (_narrowed(x, bits) for x in ("operands", "activations") if bits < own_bits)
        yield _narrowed("accumulator", bits)
        placed += _sites(sample, [x for x in sites if bits < x.default_format(context.dtype).bits], bits)

    def unlikeness(fit: Fit) -> float:
        plain = sample.modelled(fit, None)
        return min(abs(sample.excess(plain)), 3.0) - 4 * sample.likeness(plain)

    yield from sorted(placed, key=unlikeness)[:_MOST_SITES] if len(placed) > 2 * _MOST_SITES else placed
    yield from _partial_sums(context, sample)
    if context.dtype == "float32":
        yield Fit(PRESETS["tf32x3"], "its products are three tf32 passes, which keep about 22 bits", preset="tf32x3")
    yield Fit(Precision(operands="tf32"), "the operands of its products are cut to 11 bits, as tf32 cuts them")
    yield Fit(Precision(operands="bfloat16-pair"), "its products are three bfloat16 passes, which keep about 16 bits")
    yield Fit(Precision(activations="q8"), "its activations are quantised to 8-bit integers")
    for block in (1, 4, 16):
        truncating = Precision(accumulator_rounding="truncate", accumulator_block=block)
        yield Fit(
            truncating, "its float32 accumulator truncates, as tensor cores do", preset="tensor-core" * (block > 1)
        )
    for bits, name in {8: "bfloat16-truncated", 11: "tf32"}.items():
        if bits <= own_bits:
            yield Fit(Precision(sites={OUTPUT.name: name}), f"its output is cut to {bits} bits, not rounded to nearest")


def best_fits(context: DiagnosisContext, samples: Sequence[Sample], *, noisy: bool) -> list[Fit]:
    """The precisions that might explain these failures, the closest first."""
    fits, stalls = [], list(_accumulators(context))
    for fit in (*stalls, *(_roundings(context, samples[0]) if noisy else ())):
        misses: list[float] = []
        likeness = 0.0
        for sample in samples:
            plain = sample.modelled(fit, None)
            if (alike := sample.likeness(plain)) > max(likeness, _SAME_ERRORS) and (
                (fit in stalls and sample.is_one_wrong_number(fit, plain)) or sample.is_chance(fit)
            ):
                alike = 0.0
            likeness = max(likeness, alike)
            misses.append(min(abs(sample.excess(plain)), 6.0))
            if misses[-1] > 1:
                misses[-1] = min(misses[-1], abs(sample.excess(sample.modelled(fit, 0))))
            if sum(misses) > 2 * len(misses) + 2:
                break
        else:
            fits.append(fit._replace(mismatch=sum(misses) / len(misses), likeness=likeness))
    return sorted(fits, key=lambda fit: fit.cost)


def is_contradicted(failure: Failure, fit: Fit) -> bool:
    """Whether a kernel of that precision would be far over the budget of a plain case that this one passes."""
    context = failure.context
    passes = (Sample(failure, seen, call) for call in context.plain_passes() if (seen := context.worst(call)))
    return any(np.linalg.norm(x.modelled(fit, None)) > _REFUTED * x.seen.budget.total for x in passes)


def _without_gain(error: Array, exact: Array, axis: int | None) -> Array:
    along, square = (np.sum(x * exact, axis, keepdims=True) for x in (error, exact))
    return error - exact * along / np.maximum(square, 1e-300)
