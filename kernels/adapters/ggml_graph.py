"""Building and running one ggml graph, from NumPy arrays to a NumPy array.

ggml lists an array's axes innermost first. Shapes here are in NumPy's order.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import ggml
import numpy as np
from numpy.typing import NDArray

from goldref.kernels.blocks import unpacked

Array = NDArray[Any]
Tensor = Any

_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_MOST_TENSORS = 64


@cache
def open_device(name: str) -> Any:
    """The backend of a device such as "CPU" or "CUDA0", or None if this ggml was built without it."""
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # Or it would start a debugger as it aborts.
    backend = ggml.ggml_backend_init_by_name(name.encode(), None)
    if backend and name == "CPU":
        # Its attention splits the keys among the threads, so their number would change the errors.
        ggml.ggml_backend_cpu_set_n_threads(backend, 1)
    return backend


class Graph:
    """`graph.name(...)` calls `ggml_name(context, ...)`."""

    def __init__(self, backend: Any, context: Any) -> None:
        self._backend, self._context = backend, context
        self._inputs: list[tuple[Tensor, Array]] = []

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return partial(getattr(ggml, f"ggml_{name}"), self._context)

    def input(self, x: Array, quantization: str | None = None) -> Tensor:
        shape = unpacked(x, quantization).shape
        kind = getattr(ggml, f"GGML_TYPE_{quantization or _TYPES[x.dtype.name]}")
        tensor = self.new_tensor(kind, len(shape), (ctypes.c_int64 * len(shape))(*reversed(shape)))
        self._inputs.append((tensor, np.ascontiguousarray(x)))
        return tensor

    def activations(self, x: Array) -> Tensor:
        """ggml keeps activations in float32, whatever the weights are."""
        return self.input(x.astype(np.float32))

    def compute(self, result: Tensor) -> Array:
        """The values of a contiguous float32 tensor, flat."""
        graph = self.new_graph()
        ggml.ggml_build_forward_expand(graph, result)
        for index in range(ggml.ggml_graph_n_nodes(graph)):
            if not ggml.ggml_backend_supports_op(self._backend, node := ggml.ggml_graph_node(graph, index)):
                raise NotImplementedError(f"this device has no {ggml.ggml_op_desc(node).decode()} for these inputs")
        if not (buffer := self.backend_alloc_ctx_tensors(self._backend)):
            raise MemoryError("ggml could not allocate the graph's tensors")
        with ExitStack() as stack:
            stack.callback(ggml.ggml_backend_buffer_free, buffer)
            for tensor, x in self._inputs:
                ggml.ggml_backend_tensor_set(tensor, x.ctypes.data, 0, x.nbytes)
            if status := ggml.ggml_backend_graph_compute(self._backend, graph):
                raise RuntimeError(f"ggml's graph ended with status {status}")
            values = np.empty(ggml.ggml_nelements(result), np.float32)
            ggml.ggml_backend_tensor_get(result, values.ctypes.data, 0, values.nbytes)
        return values


@contextmanager
def graph_on(device: str) -> Iterator[Graph]:
    size = _MOST_TENSORS * ggml.ggml_tensor_overhead() + ggml.ggml_graph_overhead()
    context = ggml.ggml_init(ggml.ggml_init_params(mem_size=size, mem_buffer=None, no_alloc=True))
    try:
        yield Graph(open_device(device), context)
    finally:
        ggml.ggml_free(context)
