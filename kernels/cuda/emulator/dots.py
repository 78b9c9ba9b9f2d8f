"""`tl.dot`, with a GPU's own bits."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import triton.language as tl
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


def _tf32x3(tf32: Product, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """In the order of Triton's own expansion, which drops the NaN that an infinite operand leaves in the low parts."""
    a_high, b_high = nearest_tf32(a), nearest_tf32(b)
    low = tf32(a_high, b - b_high, tf32(a - a_high, b_high, np.zeros_like(c)))
    return tf32(a_high, b_high, np.where(np.isnan(low), 0, low)) + c


def _into_float16(product: Product, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    for k in range(0, a.shape[-1], _HALF_STEP):
        c = product(a[..., k : k + _HALF_STEP], b[..., k : k + _HALF_STEP, :], c).astype(np.float16)
    return c


def _promoting(product: Product, step: int, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """`max_num_imprecise_acc`: every `step` FP8 products, the ordinary cores take the sum over."""
    for k in range(0, a.shape[-1], step):
        c = c + product(a[..., k : k + step], b[..., k : k + step, :], np.zeros_like(c))
    return c


def _extent(is_used: np.ndarray) -> int:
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
        if precision == "IEEE":
            return partial(without_padding, _fma_chain)
        tf32 = partial(without_padding, _tensor_core(gpu, "tf32"))
        return tf32 if precision == "TF32" else partial(_tf32x3, tf32)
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
