"""How kernels store the experts, and the ways between that and the canonical call."""

from dataclasses import replace
from itertools import permutations
from types import MappingProxyType

import numpy as np

from goldref.conformance.moe.scaling import CALIBRATED, GLOBAL_SCALES, SCALES, WEIGHTS, scheme_of
from goldref.conformance.scaled_matmul import conventions as of_a_product
from goldref.ops.call import Call
from goldref.ops.op import Conventions
from goldref.reference.block_scaling import SCHEMES, pack, unpack
from goldref.reference.formats import E2M1, E8M0, NARROW_FLOATS, Array

CONVENTIONS = MappingProxyType(
    {
        "activated": ("gate", "up"),
        "weights": ("out-in", "in-out"),
        **{name: of_a_product.CONVENTIONS[name] for name in ("packing", "as_bytes", "scale_layout")},
        "global_scales": ("factor", "reciprocal"),
        "ids": ("int32", "int64"),
        "remote_experts": ("none", "minus-one"),
    }
)
_CANONICAL = {name: choices[0] for name, choices in CONVENTIONS.items()}
_AS_BYTES = {"none": (), "scales": SCALES, "all": (*WEIGHTS, *SCALES)}
_PAIRED = ("w_{}", "b_{}", "shared_{}", "w_{}_scale", "w_{}_global_scale")


def _exchange_gate_and_up(call: Call) -> Call:
    partners = {kind.format(a): kind.format(b) for kind in _PAIRED for a, b in permutations(("gate", "up"))}
    options = {partners.get(name, name): x for name, x in call.options.items()}
    if kinds := options.get("quantization"):
        options["quantization"] = (kinds[1], kinds[0], kinds[2])
    return replace(call, options=options).with_(w_gate=call["w_up"], w_up=call["w_gate"])


def _turned(call: Call, declared: Conventions) -> Call:
    """The changes that undo themselves."""
    if declared["activated"] == "up":
        call = _exchange_gate_and_up(call)
    if declared["weights"] == "in-out":
        # GGUF's blocks always run along the inputs, and swizzled scales have an order of their own.
        fixed = (*WEIGHTS * ("quantization" in call.options), *SCALES * _is_swizzled(call, declared))
        # Not `tensors`, which leaves out those that are being traced for their gradients.
        names = [x for x in (*call.arrays, *call.options) if x.startswith(("w_", "shared_")) and x not in fixed]
        call = call.with_(**{name: call[name].mT for name in names if call[name].ndim > 1})
    if declared["global_scales"] == "reciprocal":
        call = call.with_(**{x: 1 / call.wide(x) for x in (*GLOBAL_SCALES, *CALIBRATED) if x in call.options})
    return call


def _is_swizzled(call: Call, declared: Conventions) -> bool:
    return declared["scale_layout"] == "swizzled" and all(x in call.options and call[x].itemsize == 1 for x in SCALES)


def to_kernel(call: Call, conventions: Conventions) -> Call:
    declared = {**_CANONICAL, **conventions}
    if "scheme" in call.options:
        if declared["packing"] != "none" and call["w_up"].dtype.name == E2M1:
            call = call.with_(**{x: pack(call[x], high_first=declared["packing"] == "high-first") for x in WEIGHTS})
        if _is_swizzled(call, declared):
            call = call.with_(**{x: np.stack([*map(of_a_product.swizzled, call[x])]) for x in SCALES})
        narrow = [x for x in _AS_BYTES[declared["as_bytes"]] if call[x].dtype.name in NARROW_FLOATS]
        call = call.with_(**{x: call[x].view(np.uint8) for x in narrow})
    if "topk_ids" in call.options:
        call = call.with_(topk_ids=call["topk_ids"].astype(declared["ids"]))
    return _turned(call, declared)


def from_kernel_call(call: Call, conventions: Conventions) -> Call:
    """Scaled experts get the name of their scheme, which their dtypes and shapes give away."""
    declared = {**_CANONICAL, **conventions}
    call = _turned(call, declared)
    if not call.options.keys() & SCALES or "quantization" in call.options:
        return call
    # FP8 may come as bytes too, but its rows are as long as x's.
    is_packed = declared["packing"] != "none" and call["w_up"].shape[-1] != call["x"].shape[-1]
    for name, scale in (x for x in zip(WEIGHTS, SCALES, strict=True) if x[1] in call.options):
        w = call[name]
        if w.dtype == np.uint8 and is_packed:
            w = unpack(w, high_first=declared["packing"] == "high-first")
        elif w.dtype == np.uint8 and name in _AS_BYTES[declared["as_bytes"]]:
            w = w.view("float8_e4m3fn")
        call = call.with_(**{name: w, scale: _plain_scales(call, scale, w, declared)})
    return call.with_(scheme=scheme_of(call))


def _plain_scales(call: Call, name: str, w: Array, declared: Conventions) -> Array:
    """Scales for each expert or each row may also come with fewer than three axes."""
    scales, (_, rows, depth) = call[name], w.shape
    if scales.dtype == np.uint8 and name in _AS_BYTES[declared["as_bytes"]]:
        # Bytes do not say what they hold, but only NVFP4 has a global scale.
        scales = scales.view(SCHEMES["nvfp4"].scales if call.options.keys() & GLOBAL_SCALES else E8M0)
    if _is_swizzled(call, declared):
        blocks = -(-depth // SCHEMES["mxfp4" if scales.dtype.name == E8M0 else "nvfp4"].block[1])
        return np.stack([of_a_product.unswizzled(name, x, rows, blocks) for x in scales])
    return scales.reshape(len(scales), -1, 1) if scales.ndim in (1, 2) else scales
