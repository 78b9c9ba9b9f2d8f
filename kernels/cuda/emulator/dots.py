"""`tl.dot`, with a GPU's own bits."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from numpy.typing import ArrayLike
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from goldref.kernels.cuda.emulator.approximations import nearest_tf32
from goldref.kernels.cuda.emulator.handles import handle_of, numbers
from goldref.kernels.cuda.gpus import Gpu
from goldref.reference.tensor_cores import TENSOR_CORES

#: c + a @ b, for the arguments a, b and c.
Product = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_MODEL_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}
#: The products that one instruction adds to a float16 accumulator.
_HALF_STEP = 16


def _tensor_core(gpu: Gpu, dtype: str) -> Product:
    if dtype not in TENSOR_CORES[gpu.model]:
        others = ", ".join(model for model, cores in TENSOR_CORES.items() if dtype in cores)
        advice = f"; emulate one of {others}" if others else ""
        raise NotImplementedError(f"the emulated {gpu.name} has no tensor cores for {dtype}{advice}")
    return TENSOR_CORES[gpu.model][dtype].matmul


def _fma_chain(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The ordinary cores add one exact product at a time."""
    total = c.copy()
    for column, row in zip(np.moveaxis(a, -1, 0).astype(np.float64), np.moveaxis(b, -2, 0), strict=True):
        np.add(total, column[..., None] * row[..., None, :], out=total, casting="same_kind")
    return total


def _tf32_terms(x: np.ndarray) -> list[np.ndarray]:
    return [high := nearest_tf32(x), x - high]


def _bfloat16_terms(x: np.ndarray) -> list[np.ndarray]:
    terms = []
    for _ in range(3):
        terms.append(x.astype(ml_dtypes.bfloat16).astype(np.float32))
        x = x - terms[-1]
    return terms


#: By `input_precision`: the tensor core, how to split an operand, and which small terms meet, in the compiler's order.
_SPLITS = {
    "TF32x3": ("tf32", _tf32_terms, ((1, 0), (0, 1))),
    "BF16x3": ("bfloat16", _bfloat16_terms, ((1, 0), (0, 1))),
    "BF16x6": ("bfloat16", _bfloat16_terms, ((1, 1), (2, 0), (0, 2), (1, 0), (0, 1))),
}


def _in_passes(gpu: Gpu, precision: str) -> Product:
    dtype, split, passes = _SPLITS[precision]
    core = partial(without_padding, _tensor_core(gpu, dtype))

    def product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        left, right, small = split(a), split(b), np.zeros_like(c)
        for i, j in passes:
            small = core(left[i], right[j], small)
        # An infinite operand leaves NaN in its small terms, which the compiler drops.
        return core(left[0], right[0], np.where(np.isnan(small), 0, small)) + c

    return product


def _into_float16(product: Product, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    for k in range(0, a.shape[-1], _HALF_STEP):
        c = product(a[..., k : k + _HALF_STEP], b[..., k : k + _HALF_STEP, :], c).astype(np.float16)
    return c


def _promoting(product: Product, step: int, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """`max_num_imprecise_acc`: every `step` FP8 products, the ordinary cores take the sum over."""
    for k in range(0, a.shape[-1], step):
        c = c + product(a[..., k : k + step], b[..., k : k + step, :], np.zeros_like(c))
    return c


def _extent(is_used: ArrayLike) -> int:
    return int(used[-1]) + 1 if (used := np.flatnonzero(is_used)).size else 0


def without_padding(product: Product, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The same bits, sooner: most of a small case's tile is zeros, which leave a float32 accumulator as it is."""
    if a.ndim > 2 or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return product(a, b, c)
    rows, depth, columns = _extent(a.any(1)), _extent(a.any(0) & b.any(1)), _extent(b.any(0))
    total = c + 0
    if depth:
        total[:rows, :columns] = product(a[:rows, :depth], b[:depth, :columns], c[:rows, :columns])
    return total


def _product(gpu: Gpu, a: tl.dtype, b: tl.dtype, out: tl.dtype, precision: str, promote_every: int) -> Product:
    if a.is_int() or a.is_fp64():
        return lambda a, b, c: c + a.astype(c.dtype) @ b.astype(c.dtype)
    if a.is_fp32():
        if precision in _SPLITS:
            return _in_passes(gpu, precision)
        return partial(without_padding, _fma_chain if precision == "IEEE" else _tensor_core(gpu, "tf32"))
    if a != b:
        raise NotImplementedError(f"the emulator has no model of a dot of {a} with {b}")
    core = _tensor_core(gpu, _MODEL_NAMES.get(a.name, a.name))
    if out.is_fp16():
        return partial(_into_float16, core)
    if a.is_fp8():
        return partial(_promoting, core, promote_every) if promote_every and gpu.arch == 90 else core
    return partial(without_padding, core)


class _Dot(TensorHandle):  # type: ignore[misc]
    """A dot that is computed when it is first read, since the compiler turns `x + dot(a, b)` into `dot(a, b, x)`."""

    def __init__(self, add_to: Callable[[np.ndarray], np.ndarray], total: TensorHandle) -> None:
        self.add_to, self._total, self.dtype = add_to, total.data, total.dtype.scalar
        self.attr: dict[str, Any] = {}
        self.folds = False

    @cached_property
    def data(self) -> np.ndarray:
        self.folds = False  # The compiler folds only a dot that has no other use.
        return self.add_to(self._total)


def dot(
    gpu: Gpu, a: TensorHandle, b: TensorHandle, total: TensorHandle, precision: Any, promote_every: int
) -> TensorHandle:
    product = _product(gpu, a.dtype.scalar, b.dtype.scalar, total.dtype.scalar, precision.name, promote_every)
    operand_type = np.promote_types(total.data.dtype, np.float32) if a.dtype.scalar.is_floating() else np.int32
    return _Dot(partial(product, *(numbers(x).astype(operand_type) for x in (a, b))), total)


def marking_folds(
    semantic: TritonSemantic, a: tl.tensor, b: tl.tensor, acc: Any, *args: Any, stock: Any = TritonSemantic.dot
) -> tl.tensor:
    """`TritonSemantic.dot`, which alone knows whether the kernel gave an accumulator."""
    result = stock(semantic, a, b, acc, *args)
    result.handle.folds = acc is None and not a.dtype.is_fp8()
    return result


def add(builder: InterpreterBuilder, left: TensorHandle, right: TensorHandle) -> TensorHandle:
    for term, other in ((left, right), (right, left)):
        if isinstance(term, _Dot) and term.folds and term is not other:
            return handle_of(term.add_to(other.data), term.dtype)
    return builder.binary_op(left, right, np.add)
