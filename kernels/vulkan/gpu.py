"""One wgpu device: compiling shaders, launching them, and moving arrays to and from it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from goldref.kernels.backend import DTYPES
from goldref.kernels.vulkan import source

Array = NDArray[Any]

#: The iterations that one thread may spend in all its loops together. Mesa 22.3 silently leaves every loop once their
#: total reaches 65,535, and a GPU that drives a display resets when a dispatch runs long. More is cut into spans.
LOOP_BUDGET = 32_768
#: THREADS of grid.wgsl.
THREADS = 64
#: The workgroups along one axis of a grid that every Vulkan device allows.
GRID_AXIS = 65_535
#: A Block of block.wgsl, the largest element of any buffer.
BLOCK_BYTES = 64


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def quads(elements: int) -> int:
    return ceil_div(elements, 4)


def require_short_loops(iterations: int, cause: str) -> None:
    if iterations > LOOP_BUDGET:
        raise NotImplementedError(f"{cause} needs {iterations} loop iterations in one thread; {LOOP_BUDGET} are safe")


def common_dtype(**arrays: Array) -> str:
    """The one supported dtype that all the arrays have."""
    names = {array.dtype.name for array in arrays.values()}
    if len(names) > 1 or not names <= set(DTYPES):
        found = ", ".join(f"{name} is {array.dtype.name}" for name, array in arrays.items())
        raise TypeError(f"{found}; expected one dtype out of {', '.join(DTYPES)}")
    return names.pop()


@dataclass(frozen=True)
class Tensor:
    """A row-major array on the device. In `buffer` its rows may be padded with zeros, to `row_length` elements."""

    buffer: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    row_length: int

    @property
    def quads(self) -> int:
        return quads(math.prod(self.shape[:-1]) * self.row_length)


@dataclass(frozen=True)
class Shader:
    """A compiled shader. Its buffers, and the fields of its uniform structs, are passed by name."""

    device: Any
    pipeline: Any
    interface: source.Source

    def launch(self, groups: int, /, **arguments: Any) -> None:
        """Queue at least `groups` workgroups, to run after whatever is queued already."""
        if groups == 0:
            return
        buffers = {binding: arguments[name].buffer for name, binding in self.interface.buffers.items()}
        for binding, layout in self.interface.uniforms.items():
            fields = np.array([tuple(arguments[name] for name in layout.names or ())], layout)
            buffers[binding] = self.device.create_buffer_with_data(data=fields.view(np.uint8), usage="UNIFORM")
        bind_group = self.device.create_bind_group(
            layout=self.pipeline.get_bind_group_layout(0),
            entries=[{"binding": binding, "resource": {"buffer": buffer}} for binding, buffer in buffers.items()],
        )
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self.pipeline)
        compute.set_bind_group(0, bind_group)
        height = ceil_div(groups, GRID_AXIS)
        compute.dispatch_workgroups(ceil_div(groups, height), height)
        compute.end()
        self.device.queue.submit([encoder.finish()])

    def launch_threads(self, threads: int, /, **arguments: Any) -> None:
        self.launch(ceil_div(threads, THREADS), **arguments)


class Gpu:
    """A device with the largest limits that its adapter offers, running the shaders of one folder."""

    def __init__(self, adapter: Any, shaders: Path = source.SHADERS) -> None:
        self._device = adapter.request_device_sync()
        self._folder = shaders
        self._compiled: dict[tuple[object, ...], Shader] = {}
        self.limits: dict[str, int] = dict(self._device.limits)

    def shader(self, name: str, **constants: object) -> Shader:
        key = (name, *sorted(constants.items()))
        if key not in self._compiled:
            loaded = source.load(self._folder, name, constants)
            module = self._device.create_shader_module(label=name, code=loaded.code)
            pipeline = self._device.create_compute_pipeline(layout="auto", compute={"module": module})
            self._compiled[key] = Shader(self._device, pipeline, loaded)
        return self._compiled[key]

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32, *, padded: bool = True) -> Tensor:
        """A new tensor, whose rows are whole quads if `padded`."""
        row_length = 4 * quads(shape[-1]) if padded else shape[-1]
        size = math.prod(shape[:-1]) * row_length * np.dtype(dtype).itemsize
        # Shaders index with u32, which is enough for 4 GiB.
        limit = min(self.limits["max-storage-buffer-binding-size"], self.limits["max-buffer-size"], 2**32 - 1)
        if size > limit:
            raise NotImplementedError(f"an array of shape {shape} takes {size} bytes; this device binds {limit}")
        # Even an unused binding must hold one element.
        buffer = self._device.create_buffer(size=size or BLOCK_BYTES, usage="STORAGE|COPY_SRC|COPY_DST")
        return Tensor(buffer, shape, np.dtype(dtype), row_length)

    def upload(self, array: Array, *, padded: bool = True) -> Tensor:
        tensor = self.zeros(array.shape, array.dtype, padded=padded)
        if array.size:
            padding = [(0, 0)] * (array.ndim - 1) + [(0, tensor.row_length - array.shape[-1])]
            rows = array if tensor.row_length == array.shape[-1] else np.pad(array, padding)
            self._device.queue.write_buffer(tensor.buffer, 0, np.ascontiguousarray(rows).view(np.uint8))
        return tensor

    def download(self, tensor: Tensor) -> Array:
        """The tensor's contents, once the queue has finished."""
        stored = (*tensor.shape[:-1], tensor.row_length)
        rows = np.frombuffer(self._device.queue.read_buffer(tensor.buffer), tensor.dtype, math.prod(stored))
        return rows.reshape(stored)[..., : tensor.shape[-1]].copy()
