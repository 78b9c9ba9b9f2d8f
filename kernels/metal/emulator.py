"""Runs a shader on the CPU, by building its source as C++ against a stand-in for Metal's library."""

import ctypes
import math
import re
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from goldref.kernels.metal.compiler import Compiler
from goldref.kernels.metal.launch import MSL_TYPES, Dispatch
from goldref.kernels.metal.shader import Shader, read_source

_THREADGROUP_ARRAY = re.compile(r"\bthreadgroup (\w+) (\w+)((?:\[[^\]]+\])+);")
_TYPE_NAMES = {dtype: name for name, dtype in MSL_TYPES.items()}

# Buffers start as, and lie between margins of, bytes that are NaN in every float type.
_POISON = 0xFF
_MARGIN_BYTES = 1 << 16


class KernelFaultError(RuntimeError):
    """A kernel did something that is undefined on a GPU."""


def to_cpp(shader: Shader, template_arguments: str) -> str:
    """The shader, and an entry point that calls it as one thread.

    Only the kernel's threadgroup arrays are rewritten: C++ has no storage that a group of fibers shares.
    """
    used = ["0"]

    def share(array: re.Match[str]) -> str:
        element, name, extents = array.groups()
        offset = " + ".join(used)
        used.append(f"(sizeof({name}) + 15) / 16 * 16")
        return f"auto& {name} = emulator::threadgroup_array<threadgroup {element}{extents}, {offset}>();"

    text = re.sub(r"\[\[\w+\]\]", "", _THREADGROUP_ARRAY.sub(share, shader.text))
    arguments = []
    for index, parameter in enumerate(shader.parameters):
        pointer = f"({parameter.type}*)emulator::machine->arguments[{index}]"
        by_role = {"attribute": f"emulator::{parameter.name}()", "scalar": f"*{pointer}"}
        arguments.append(by_role.get(parameter.role, pointer))
    return f"""#line 1 "{shader.name}.metal"
{text}
EXPORTED void run_thread(emulator::Machine* machine) {{
  emulator::machine = machine;
  {template_arguments}
  {shader.name}{f"<{', '.join(shader.template)}>" if shader.template else ""}({", ".join(arguments)});
}}
"""


class Emulator:
    """Stands in for `run_on_gpu`. A shader is built once for each set of template arguments."""

    def __init__(self, compiler: Compiler, folder: Path = Path(__file__).parent) -> None:
        self._compiler = compiler
        self._stdlib = read_source(folder / "emulator_stdlib.h")
        self._thread_functions: dict[tuple[Shader, str], Any] = {}
        # PyDLL keeps the GIL, which the scheduler's global state needs.
        scheduler = ctypes.PyDLL(str(compiler.build("fibers", read_source(folder / "emulator_fibers.cpp"))))
        self._run_grid = scheduler.run_grid
        self._run_grid.restype = ctypes.c_char_p

    def __call__(self, dispatch: Dispatch) -> list[mx.array]:
        shader = dispatch.shader
        inputs = [_Buffer.holding(array) for array in dispatch.inputs]
        outputs = [_Buffer(math.prod(shape) * dtype.size) for shape, dtype in dispatch.outputs]
        addresses = [buffer.contents.ctypes.data for buffer in inputs + outputs]
        fault = self._run_grid(
            self._thread_function(dispatch),
            (ctypes.c_void_p * len(addresses))(*addresses),
            (ctypes.c_uint * 3)(*dispatch.grid),
            dispatch.threads,
        )
        if fault:
            raise KernelFaultError(f"{shader.name}: {fault.decode()}")
        for parameter, buffer in zip(shader.having("output"), outputs, strict=True):
            if not buffer.margins_are_intact():
                raise KernelFaultError(f"{shader.name}: wrote outside {parameter.name}")
        return [
            mx.array(buffer.contents).view(dtype).reshape(shape)
            for buffer, (shape, dtype) in zip(outputs, dispatch.outputs, strict=True)
        ]

    def _thread_function(self, dispatch: Dispatch) -> Any:
        template_arguments = " ".join(
            f"constexpr int {name} = {value};" if isinstance(value, int) else f"using {name} = {_TYPE_NAMES[value]};"
            for name, value in dispatch.template.items()
        )
        key = (dispatch.shader, template_arguments)
        if key not in self._thread_functions:
            library = self._compiler.build(dispatch.shader.name, self._stdlib + to_cpp(*key))
            self._thread_functions[key] = ctypes.CDLL(str(library)).run_thread
        return self._thread_functions[key]


class _Buffer:
    """Device memory: a read just outside it, or of what was never written, gives NaN."""

    def __init__(self, size: int, margin: int = _MARGIN_BYTES) -> None:
        self._margin = margin
        self._memory = np.full(size + 2 * margin, _POISON, np.uint8)
        self.contents: NDArray[np.uint8] = self._memory[margin:-margin]

    @classmethod
    def holding(cls, array: mx.array) -> "_Buffer":
        buffer = cls(array.nbytes, _MARGIN_BYTES if array.ndim else array.nbytes)
        buffer.contents[:] = np.asarray(mx.contiguous(array).flatten().view(mx.uint8))
        return buffer

    def margins_are_intact(self) -> bool:
        return bool(min(self._memory[: self._margin].min(), self._memory[-self._margin :].min()) == _POISON)
