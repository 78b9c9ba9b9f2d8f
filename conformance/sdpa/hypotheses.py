"""Known ways to get attention wrong, as experiments for the diagnosis."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from goldref.conformance.sdpa.invariants import visible_keys
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference import sdpa
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen

#: No kernel takes fewer keys than this in a block or a split.
_STRETCH = 8
#: So many times the usual scale leaves one key of a row with all the weight.
_SHARPER = 1024
#: From two last places of float32 up.
_EPSILONS = (2.0**-22, 0.1)


def misread_options(call: Call) -> Iterator[tuple[str, str, Call]]:
    options, scale = call.options, call["scale"]
    usual = call["q"].shape[-1] ** -0.5
    yield "convention", "it applies 1 / sqrt(D) on top of scale", call.with_(scale=scale * usual)
    yield "convention", "it applies scale twice", call.with_(scale=scale * scale)
    if window := options.get("window"):
        left, right = window
        for words, misread in {
            "leaves out the window's left edge": (left - 1, right),
            "leaves out the window's right edge": (left, right - 1),
            "leaves out both edges of the window": (left - 1, right - 1),
            "takes one key too many on the window's left": (left + 1, right),
            "reads the window as (right, left)": (right, left),
        }.items():
            yield "convention", f"it {words}", call.with_(window=misread)
        yield "ignored-option", "the window's right side is ignored", call.with_(window=(left, 1 << 40))
        yield "ignored-option", "the window's left side is ignored", call.with_(window=(1 << 40, right))
        unlimited = (left or 1 << 40, right or 1 << 40)
        yield "convention", "it reads a window side of 0 as no limit", call.with_(window=unlimited)
    elif options.get("causal"):
        for words, right in (("leaves out the diagonal", -1), ("lets each query see one future key", 1)):
            yield "convention", f"its causal mask {words}", call.without("causal").with_(window=(1 << 40, right))
    if cap := options.get("softcap"):
        yield "convention", "it caps the scores before it scales them", call.with_(softcap=cap * abs(scale) or cap)
    if "sinks" in options:
        sinks = call.wide("sinks")
        yield "convention", "it multiplies the sinks by scale", call.unrounded(sinks=sinks * scale)
        if cap:
            yield "convention", "it caps the sinks too", call.unrounded(sinks=cap * np.tanh(sinks / cap))
    if "mask" in options and call["mask"].dtype == bool:
        yield "convention", "it hides the keys where a boolean mask is true", call.with_(mask=~call["mask"])
    elif "mask" in options:
        bias = call.wide("mask")
        yield "ignored-option", "an additive mask's finite values are ignored", call.with_(mask=bias > -1e4)
        yield "convention", "it adds the mask before it scales the scores", call.unrounded(mask=bias * scale)


def misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    usual = call.with_(scale=call["q"].shape[-1] ** -0.5)
    yield Experiment("ignored-option", "scale is ignored", usual, outputs, "the output is right for 1 / sqrt(D)")
    for kind, claim, misread in misread_options(call):
        yield Experiment(kind, claim, misread, outputs)
    batch, heads, queries, width = outputs[0].shape
    reordered = outputs[0].reshape(batch, queries, heads, width).swapaxes(1, 2)
    yield Experiment(
        "convention", "its output has the shape BHLD but is written as BLHD", call, (reordered, *outputs[1:])
    )


class Softmax(NamedTuple):
    """Attention's exact output, and for each of its rows the maximum that is subtracted and the sum that divides."""

    out: Array
    peak: Array
    total: Array


class _Keeping(Arithmetic):
    def peak(self, x: Array) -> Array:
        self.peaks = super().peak(x)
        return self.peaks

    def sum(self, x: Array) -> Array:
        self.totals = super().sum(x)
        return self.totals


def softmax_of(call: Call) -> Softmax:
    out = sdpa.sdpa(ar := _Keeping(), *call.arrays.values(), **call.without("return_lse").options)
    return Softmax(np.asarray(out), ar.peaks[..., 0], ar.totals[..., 0])


def padded_denominator(
    call: Call, outputs: Outputs, run: Run, softmax: Callable[[Call], Softmax] = softmax_of
) -> Iterator[Experiment]:
    """The epsilon is measured where one key has all the weight, so that no rounding of a sum can pass for it."""
    if not np.isfinite(outputs[0]).all():
        return
    sharp = call.without("softcap", "sinks").with_(scale=call["scale"] * _SHARPER)
    exact, out = softmax(sharp).out, widen(run(sharp)[0])
    epsilon = float(np.median(exact[out != 0] / out[out != 0])) - 1 if out.any() else 0.0
    if _EPSILONS[0] < epsilon < _EPSILONS[1]:
        mended = outputs[0] * (1 + epsilon / softmax(call).total[..., None])
        claim = f"it adds about {10.0 ** round(math.log10(epsilon)):.0e} to the softmax's denominator"
        yield Experiment("convention", claim, call, (mended, *outputs[1:]), "guard only the rows that see no key")


def lse_misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    if call.options.get("return_lse"):
        yield from misread_lse(call, outputs, softmax_of(call).peak)


def misread_lse(call: Call, outputs: Outputs, peak: Array, head_axis: int = -2) -> Iterator[Experiment]:
    """`peak` has the LSE's shape."""
    out, lse = outputs
    mended = {
        "lacks the maximum that was subtracted from the scores": lse + peak,
        "adds a logarithm in base 2 to a maximum in base e": peak + (lse - peak) * math.log(2),
        "adds a logarithm in base e to a maximum in base 2": lse + peak * (1 - 1 / math.log(2)),
    }
    if call["scale"]:
        mended["has the maximum of the scores before they are scaled"] = lse + peak * (1 - 1 / call["scale"])
    if "sinks" in call.options:
        mended["leaves out the sinks"] = np.logaddexp(lse, call.wide("sinks").reshape(-1, *[1] * ~head_axis))
    for words, x in mended.items():
        yield Experiment("convention", f"its LSE {words}", call, (out, x))


def remedies(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    yield from padded_denominator(call, outputs, run)
    if np.isnan(call.wide("q")).any():
        clean = call.with_(q=np.nan_to_num(call.wide("q")))
        yield Experiment("mask-sentinel", "a NaN query does not give NaN in just its own row", clean, run(clean))
    visible = visible_keys(call, {})
    if np.isfinite(outputs[0]).all() or call.has_poison:
        return
    keys = np.arange(visible.shape[-1])
    for shown, claim in (
        (keys == 0, "a row's first keys are all masked, and right once key 0 is visible"),
        (keys % _STRETCH == 0, f"a mask hides a whole block of keys, and right once one key in {_STRETCH} is visible"),
    ):
        if not visible[..., shown].all():
            opened = call.without("causal", "window", "mask").with_(mask=visible | shown)
            yield Experiment("mask-sentinel", f"it is not finite when {claim}", opened, run(opened), "-inf - -inf?")
