"""Experts whose weights are FP8 or FP4 elements under scales: making them, and reading a user's."""

from dataclasses import replace

import numpy as np

from goldref.ops.call import Call
from goldref.ops.choices import Choices
from goldref.reference.block_scaling import SCHEMES, quantise, scale_shape
from goldref.reference.formats import Array, largest_of, widen
from goldref.reference.moe import weight_block

WEIGHTS = ("w_gate", "w_up", "w_down")
SCALES = tuple(f"{name}_scale" for name in WEIGHTS)
GLOBAL_SCALES = tuple(f"{name}_global_scale" for name in WEIGHTS)
#: What calibration found for NVFP4's activations. A kernel may find its own instead.
CALIBRATED = ("x_global_scale", "hidden_global_scale")

_CORE = ("deepseek", "mxfp4", "nvfp4")
MOE_SCHEMES = Choices((*_CORE, "mxfp8", "row-e4m3", "tensor-e4m3"), _CORE, {})
#: Calibration has seen activations so many times as large as a case's.
HEADROOM = 8
NVFP4_RANGE = largest_of(SCHEMES["nvfp4"].elements) * largest_of(SCHEMES["nvfp4"].scales)


def keywords_of(scheme: str) -> tuple[str, ...]:
    """The arrays that come with the weights."""
    return (*SCALES, *GLOBAL_SCALES, *CALIBRATED) if scheme == "nvfp4" else SCALES


def _global_scales(x: Array) -> Array:
    """One for each index of the first axis."""
    peaks = np.abs(np.nan_to_num(x)).reshape(len(x), -1).max(axis=-1)
    return (np.where(peaks > 0, peaks, 1) / NVFP4_RANGE).astype(np.float32)


def scaled_experts(call: Call, scheme: str) -> Call:
    """`call` with its weights quantised. Raises ValueError if a row is not whole blocks of a scheme that needs them."""
    elements, scale_dtype, (_, depth, _) = SCHEMES[scheme]
    arrays, options = dict(call.arrays), dict(call.options)
    for name, scale, global_scale in zip(WEIGHTS, SCALES, GLOBAL_SCALES, strict=True):
        w = call.wide(name)
        if scale_dtype != "float32" and w.shape[-1] % depth:
            raise ValueError(f"the rows of {name} are not whole blocks of {depth}")
        if scheme == "nvfp4":
            options[global_scale] = _global_scales(w)
            w = w / options[global_scale][:, None, None]
        arrays[name], scales = quantise(w, weight_block(scheme, w.shape), elements, scale_dtype)
        # A block of zeros gets an ordinary scale, since some kernels divide by each.
        wide = widen(scales)
        options[scale] = np.where(wide > 2.0**-127, wide, wide.max() or 1).astype(scale_dtype)
    if scheme == "nvfp4":
        x = np.nan_to_num(call.wide("x"))
        # A sum by BLAS differs between machines in its last bits, which float32 drops.
        gate, up = (x @ call.wide(name).mT for name in WEIGHTS[:2])
        for name, seen in zip(CALIBRATED, (x[None], np.maximum(gate, 0) * up), strict=True):
            options[name] = _global_scales(HEADROOM * seen)
    return replace(call, arrays=arrays, options=options)


def scheme_of(call: Call) -> str:
    """The first that the dtypes and the shapes of the weights and their scales fit. Raises ValueError if none does."""
    if lacking := [name for name in SCALES if name not in call.options]:
        raise ValueError(f"scaled experts need {', '.join(lacking)} too")
    pairs = [(call[name], call[scale]) for name, scale in zip(WEIGHTS, SCALES, strict=True)]
    for name in (names := [call["scheme"]] if "scheme" in call.options else MOE_SCHEMES.every):
        if all(
            (w.dtype.name, scales.dtype.name) == SCHEMES[name][:2]
            and scales.shape == scale_shape(w.shape, weight_block(name, w.shape))
            for w, scales in pairs
        ):
            return name
    found = ", ".join(f"{w.dtype.name} {list(w.shape)} under {x.dtype.name} {list(x.shape)}" for w, x in pairs)
    hint = "; uint8 needs the convention `packing` or `as_bytes`" * any(x.dtype == np.uint8 for y in pairs for x in y)
    raise ValueError(f"the weights, {found}, are not in the scheme {' or '.join(names)}{hint}")


def require_scales(call: Call) -> None:
    """Raise ValueError unless the weights have just the scales that they need."""
    given = [name for name in ("scheme", *keywords_of("nvfp4")) if name in call.options]
    if not given:
        if narrow := [x for x in WEIGHTS if call[x].itemsize == 1 and "quantization" not in call.options]:
            raise ValueError(f"{narrow[0]} is {call[narrow[0]].dtype.name}, so give {', '.join(SCALES)}")
        return
    if "quantization" in call.options:
        raise ValueError(f"GGUF blocks hold their own scales; leave out {given[0]}")
    scheme_of(call)
    experts = len(call["w_up"])
    for name in (x for x in given if x in (*GLOBAL_SCALES, *CALIBRATED)):
        if call[name].shape not in ((), (1,), (experts,)):
            raise ValueError(f"{name} has shape {call[name].shape}; give one number, or one for each of E = {experts}")
