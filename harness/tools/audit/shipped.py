"""The recorded ops that are shipped ones, which have budgets, blocks and diagnoses of their own."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from goldref.kernels.adapters import declarations
from goldref.ops.call import Call
from goldref.ops.op import Op
from goldref.ops.registry import load_op
from goldref.reference.formats import DTYPES, Array
from goldref.tools.audit.observation import ATTENTION, Layout, Observed

_BIASED = "aten.addmm.default"
_SCALED = "aten._scaled_mm.default"
_GROUPED = "aten._grouped_mm.default"
_PRODUCTS = ("aten.mm.default", "aten.bmm.default", _GROUPED)
#: A product with a bias is judged on so many weights at a time.
_MOST_WEIGHTS = 1 << 22


class Part(NamedTuple):
    """Some of an observation, as a call of an op. If that is one product, `factors` names its two operands."""

    op: Op
    call: Call
    outputs: tuple[Array, ...]
    conventions: Mapping[str, str] = {}
    where: str = ""
    factors: tuple[str, ...] = ()


def declared_by_torch(observed: Observed) -> tuple[str, ...]:
    """What torch's kernels do on that device, beyond the default precision."""
    seen = observed.seen
    backend = "metal" if seen.device == "mps" else seen.device
    is_wide = all(x.dtype == np.float32 for x in observed.outputs)
    if is_wide and seen.program and any(x.op == ATTENTION for x in seen.program.steps):
        return declarations.of_torch_efficient_attention(backend)
    if seen.what == _SCALED and backend == "cuda":
        return ("fp8-fast-accum" if _arguments(observed).get("use_fast_accum") else "fp8-promoted",)
    return declarations.of_torch_products(backend)


def _arguments(observed: Observed) -> dict[str, Any]:
    assert observed.seen.program
    (step,) = observed.seen.program.steps
    arrays = {name: x.tensor.input for name, x in step.arguments.items() if x.tensor}
    plain = {name: json.loads(x.value) for name, x in step.arguments.items() if name not in arrays}
    return plain | {name: None if n is None else observed.inputs[n] for name, n in arrays.items()}


def as_one_op(observed: Observed) -> Observed:
    """A linear layer is one product, whose rows come back in the shape of its input."""
    seen, program = observed.seen, observed.seen.program
    if not (program and len(program.steps) == len(program.outputs) == len(program.made) == 1):
        return observed
    (step,), (out,), (made,) = program.steps, program.outputs, program.made
    layouts = (made.layout, out.layout or made.layout)
    if step.op not in (*_PRODUCTS, _BIASED) or not all(map(_is_row_major, layouts)) or made.base:
        return observed
    if math.prod(out.shape) != math.prod(made.layout.shape) or out.dtype != observed.outputs[0].dtype.name:
        return observed
    program = replace(program, outputs=(replace(out, shape=made.layout.shape, layout=None),))
    outputs = [observed.outputs[0].reshape(made.layout.shape)]
    return Observed(replace(seen, what=step.op, program=program), observed.inputs, outputs)


def _is_row_major(layout: Layout) -> bool:
    shape, strides, offset = layout
    return not offset and all(size == 1 or strides[n] == math.prod(shape[n + 1 :]) for n, size in enumerate(shape))


def shipped_parts(observed: Observed) -> list[Part]:
    """None if the op is no shipped one, or takes what that does not."""
    name, out = observed.seen.what, observed.outputs[0]
    if name not in (ATTENTION, _SCALED, *_PRODUCTS) or (dtype := out.dtype.name) not in DTYPES:
        return []
    given = _arguments(observed)
    if name == ATTENTION:
        arrays = {"q": given["query"], "k": given["key"], "v": given["value"]}
        if given.get("dropout_p") or any(x is None or x.ndim != 4 for x in arrays.values()):
            return []
        scale = given.get("scale")
        options = {"scale": arrays["q"].shape[-1] ** -0.5 if scale is None else scale}
        options |= {"causal": True} if given.get("is_causal") else {}
        options |= {} if given["attn_mask"] is None else {"mask": given["attn_mask"]}
        return [Part(load_op("sdpa"), Call(dtype, arrays, options), (out,), {"alignment": "top-left"})]
    a, b = given["self"], given["mat2"]
    if a is None or b is None:
        return []
    if name == _SCALED:
        return _scaled_product(given, out)
    if name != _GROUPED:
        return [_product(a, b, out)]
    if (a.ndim, b.ndim) != (2, 3) or given.get("bias") is not None:
        return []
    runs = [(n, x) for n, x in enumerate(map(slice, [0, *given["offs"][:-1]], given["offs"])) if x.stop > x.start]
    return [_product(a[rows], b[n], out[rows], f"group {n}, from row {rows.start}") for n, rows in runs]


def _product(a: Array, b: Array, out: Array, where: str = "") -> Part:
    return Part(load_op("matmul"), Call(out.dtype.name, {"a": a, "b": b}), (out,), where=where, factors=("a", "b"))


def _scaled_product(given: Mapping[str, Any], out: Array) -> list[Part]:
    """With a scale for each tensor, or for each row and column."""
    arrays = {"a": given["self"], "b": given["mat2"]} | {f"{x}_scale": np.atleast_2d(given[f"scale_{x}"]) for x in "ab"}
    (rows, depth), columns = arrays["a"].shape, out.shape[1]
    blocks = {((1, 1), (1, 1)): (rows, depth, columns), ((rows, 1), (1, columns)): (1, depth, 1)}
    if not (block := blocks.get((arrays["a_scale"].shape, arrays["b_scale"].shape))):
        return []
    options = {"block": block, "out_dtype": out.dtype.name}
    options |= {} if given.get("bias") is None else {"bias": given["bias"]}
    return [Part(load_op("scaled_matmul"), Call(out.dtype.name, arrays, options), (out,))]


def factors_of(observed: Observed) -> tuple[str, ...]:
    """Of a product with a bias, by the names of a RecordedOp's arrays."""
    if not (observed.seen.program and observed.seen.what == _BIASED):
        return ()
    operands = (observed.seen.program.steps[0].arguments[name].tensor for name in ("mat1", "mat2"))
    names = tuple(f"input{x.input}" for x in operands if x and x.input is not None)
    return names if len(names) == 2 else ()


def in_columns(observed: Observed) -> Iterator[tuple[Observed, str]]:
    """A traced op is cut only along its rows, which would leave all of a product's weights in float64 at once."""
    given = _arguments(observed) if observed.seen.what == _BIASED else {}
    weights, bias = given.get("mat2"), given.get("self")
    if weights is None or bias is None or weights.size <= _MOST_WEIGHTS or bias.shape[-1:] != weights.shape[-1:]:
        yield observed, ""
        return
    step = max(_MOST_WEIGHTS // len(weights), 1)
    for start in range(0, weights.shape[1], step):
        inputs = [x[..., start : start + step] if x is weights or x is bias else x for x in observed.inputs]
        outputs = [observed.outputs[0][:, start : start + step]]
        yield replace(observed, inputs=inputs, outputs=outputs), f"from column {start}"
