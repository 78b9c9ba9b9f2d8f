"""What serving kernels take in place of the canonical arguments: a given routing, and gate and up in one array."""

from collections.abc import Collection
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Call
from goldref.ops.op import Conventions
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import SCHEMES
from goldref.reference.moe import routing_weights
from goldref.reference.routing import choose_experts

_ROUTING = ("topk_ids", "topk_weights")
_JOINED = {"w_gate_up": ("w_gate", "w_up"), "w_gate_up_scale": ("w_gate_scale", "w_up_scale")}
STAND_INS = MappingProxyType(dict.fromkeys(_ROUTING, ("router_logits", "top_k", "renormalize")) | _JOINED)


def _outputs_axis(conventions: Conventions, *, is_gguf: bool) -> int:
    return -1 if conventions.get("weights") == "in-out" and not is_gguf else -2


def _routed(call: Call, conventions: Conventions) -> Call:
    """With the routing that the call's own router gives."""
    logits, scoring = call["router_logits"], call.options.get("scoring", "softmax")
    ids = choose_experts(logits, call["top_k"], scoring, call.options.get("selection_bias"), call.options.get("groups"))
    with np.errstate(all="ignore"):
        weights = routing_weights(Arithmetic(), logits, ids, scoring, call.options.get("renormalize", True))
    views = dict.fromkeys(_ROUTING, call.layouts["router_logits"]) if "router_logits" in call.layouts else {}
    call = call.with_(topk_ids=ids.astype(conventions.get("ids", "int32")), topk_weights=weights.astype(np.float32))
    return replace(call, layouts={**call.layouts, **views})


def _joined(call: Call, name: str, conventions: Conventions) -> Call:
    first, second = _JOINED[name]
    if first not in call.tensors:
        return call
    if len(set(call.options.get("quantization", ())[:2])) > 1:
        raise UnsupportedError(f"{name} cannot hold two types")
    axis = _outputs_axis(conventions, is_gguf="quantization" in call.options)
    if name.endswith("scale"):
        rows = 128 if conventions.get("scale_layout") == "swizzled" else SCHEMES[call["scheme"]].block[2]
        if rows and call["w_up"].shape[axis] % rows:
            raise UnsupportedError(f"{name} needs I to be a multiple of {rows}")
    views = {name: call.layouts[first]} if first in call.layouts else {}
    call = call.with_(**{name: np.concatenate([call[first], call[second]], axis)})
    return replace(call, layouts={**call.layouts, **views})


def with_stand_ins(call: Call, names: Collection[str], conventions: Conventions) -> Call:
    if _ROUTING[0] in names:
        call = (call if _ROUTING[0] in call.options else _routed(call, conventions)).with_(renormalize=False)
    for name in _JOINED.keys() & set(names):
        call = _joined(call, name, conventions)
    return call


def from_stand_ins(arguments: dict[str, Any], conventions: Conventions) -> dict[str, Any]:
    """A given routing stays, beside logits that are never read."""
    found, axis = dict(arguments), _outputs_axis(conventions, is_gguf="quantization" in arguments)
    for name, halves in _JOINED.items():
        if (x := found.pop(name, None)) is None:
            continue
        x = x.reshape(len(x), -1, 1) if x.ndim == 2 and name.endswith("scale") else x
        if x.ndim != 3 or x.shape[axis] % 2 or found.keys() & halves:
            raise ValueError(f"{name} has shape {x.shape}; it replaces {' and '.join(halves)}, one after the other")
        found |= zip(halves, np.split(x, 2, axis), strict=True)
    if found.keys() & _ROUTING:
        if any(np.ndim(found.get(name, 0)) != 2 for name in _ROUTING):
            raise ValueError("topk_ids and topk_weights must both be given, of shape [T, top_k]")
        found.setdefault("top_k", found["topk_ids"].shape[1])
        found.setdefault("router_logits", np.zeros(found["x"].shape[:1] + found["w_down"].shape[:1], np.float32))
    return found
