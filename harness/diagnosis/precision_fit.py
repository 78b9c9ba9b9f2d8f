"""The Precision whose modelled errors are most like a kernel's."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.diagnosis.noise import correlation
from goldref.judge.comparison import Comparison
from goldref.reference.formats import FLOAT32, FORMATS, Array
from goldref.reference.precision import OUTPUT, Precision
from goldref.reference.rounded import RoundedArithmetic

_FEWEST_BITS = 3
_NAMED = {8: "bfloat16", 11: "float16"}
#: A model whose errors follow the kernel's element by element has found the very place.
_SAME_ERRORS = 0.8
_SAME_LENGTH = 0.02
_LONG = 64


class Fit(NamedTuple):
    """A precision, how far its errors are from the kernel's in powers of two, and their best correlation."""

    precision: Precision
    text: str
    mismatch: float = math.inf
    likeness: float = 0.0
    #: The sums to which its accumulator applies: "all", "plain" ones such as a norm's, or "long" products.
    sums: str = "all"

    @property
    def is_exact(self) -> bool:
        return self.likeness > _SAME_ERRORS

    @property
    def cost(self) -> float:
        return self.mismatch - 2 * max(self.likeness, 0.0) ** 2


class _PartlyNarrow(RoundedArithmetic):
    """A kernel often narrows just one of its accumulators, where a Precision speaks of them all."""

    def __init__(self, base: Precision, fit: Fit, dtype: str, draw: int | None) -> None:
        super().__init__(base, dtype, draw)
        self._narrow, self._sums = RoundedArithmetic(Precision.of([base, fit.precision]), dtype, draw), fit.sums

    def sum(self, x: Array) -> Array:
        return self._narrow.sum(x) if self._sums == "plain" else super().sum(x)

    def matmul(self, a: Array, b: Array) -> Array:
        return self._narrow.matmul(a, b) if self._sums == "long" and a.shape[-1] > _LONG else super().matmul(a, b)


def _narrowed(place: str, bits: int) -> Fit:
    spec = _NAMED.get(bits, bits)
    kept = f"{bits} bits" + (f", as in {spec}" if bits in _NAMED and place != "operands" else "")
    if place == "operands":
        return Fit(Precision(operands=bits), f"the operands of its products keep {kept}")
    if place == "accumulator":
        return Fit(Precision(accumulator=spec), f"its sums are accumulated in {kept}")
    if place == "activations":
        return Fit(Precision(activations=spec), f"its activations keep {kept}")
    return Fit(Precision(sites={place: spec}), f"`{place}` is held in {kept}")


class Sample(NamedTuple):
    """A failure that is finite, with its failing output."""

    failure: Failure
    seen: Comparison

    def modelled(self, fit: Fit, draw: int | None) -> Array:
        """What a kernel of that precision would get wrong in this output."""
        subject, call = self.failure.context.subject, self.failure.call
        ar = RoundedArithmetic(Precision.of([subject.precision, fit.precision]), call.dtype, draw)
        if fit.sums != "all":
            ar = _PartlyNarrow(subject.precision, fit, call.dtype, draw)
        outputs = subject.op.reference(ar, call, subject.conventions, subject.form)
        index = [spec.name for spec in subject.op.outputs(call)].index(self.seen.target.name)
        return self.seen.target.difference(outputs[index])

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


def _roundings(context: DiagnosisContext, sample: Sample) -> Iterator[Fit]:
    """For each place, the numbers of bits that give about the sample's error."""
    own_bits = FORMATS[context.dtype].bits
    defaults = {site.name: site.default_format(context.dtype).bits for site in context.subject.op.sites}
    places = {"operands": own_bits, "accumulator": FLOAT32.bits, "activations": own_bits} | defaults
    for place, default in places.items():
        bits = min(11, default - 1)
        for _ in range(3):
            excess = sample.excess(sample.modelled(_narrowed(place, bits), 0))
            bits, tried = min(max(round(bits - excess), _FEWEST_BITS), default - 1), bits
            if bits == tried:
                break
        if abs(excess) < 3:
            near = {named for named in _NAMED if abs(named - bits) <= 2 and named < default}
            yield from (_narrowed(place, count) for count in sorted(near | {bits}))
    yield Fit(Precision(operands="tf32"), "the operands of its products are cut to 11 bits, as tf32 cuts them")
    yield Fit(Precision(operands="bfloat16-pair"), "its products are three bfloat16 passes, which keep about 16 bits")
    yield Fit(Precision(activations="q8"), "its activations are quantised to 8-bit integers")
    for block in (1, 4, 16):
        truncating = Precision(accumulator_rounding="truncate", accumulator_block=block)
        yield Fit(truncating, "its float32 accumulator truncates, as tensor cores do")
    for bits, name in {8: "bfloat16-truncated", 11: "tf32"}.items():
        if bits <= own_bits:
            yield Fit(Precision(sites={OUTPUT.name: name}), f"its output is cut to {bits} bits, not rounded to nearest")


def best_fits(context: DiagnosisContext, samples: Sequence[Sample], *, noisy: bool) -> list[Fit]:
    """The precisions that might explain these failures, the closest first."""
    fits = []
    for fit in (*_accumulators(context), *(_roundings(context, samples[0]) if noisy else ())):
        misses: list[float] = []
        likeness = 0.0
        for sample in samples:
            plain, observed = sample.modelled(fit, None), sample.seen.target.difference(sample.seen.output)
            # A smooth error, such as a stray factor, correlates with any bias; only a residue of noise is evidence.
            exact = sample.seen.target.values
            likeness = max(likeness, correlation(*(_without_gain(x, exact) for x in (observed, plain))))
            if np.linalg.norm(observed - plain) < _SAME_LENGTH * np.linalg.norm(observed):
                likeness = 1.0
            misses.append(min(abs(sample.excess(plain)), 6.0))
            if misses[-1] > 1:
                misses[-1] = min(misses[-1], abs(sample.excess(sample.modelled(fit, 0))))
            if sum(misses) > 2 * len(misses) + 2:
                break
        else:
            fits.append(fit._replace(mismatch=sum(misses) / len(misses), likeness=likeness))
    return sorted(fits, key=lambda fit: fit.cost)


def _without_gain(error: Array, exact: Array) -> Array:
    return error - exact * (np.vdot(error, exact) / max(float(np.vdot(exact, exact)), 1e-300))
