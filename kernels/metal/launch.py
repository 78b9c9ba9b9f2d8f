"""Binds arguments to a shader's parameters, and runs it through MLX or through whatever stands in for the GPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx

from goldref.kernels.metal.shader import SHADERS, Parameter, Shader, parse_shader, read_source

MSL_TYPES = {
    "bool": mx.bool_,
    "int": mx.int32,
    "long": mx.int64,
    "float": mx.float32,
    "half": mx.float16,
    "bfloat": mx.bfloat16,
}
MATH_MODE = "safe"  # Masks are infinities and NaN must propagate; the faster modes may assume that neither occurs.

# MLX declares a shorter input `constant` instead of `device`, and Metal converts no pointer between the two.
_SHORTEST_DEVICE_ARRAY = 8


class Output(NamedTuple):
    """An array for the kernel to fill."""

    shape: tuple[int, ...]
    dtype: mx.Dtype = mx.float32


@dataclass(frozen=True)
class Dispatch:
    """One run of a shader. `grid` counts threadgroups; arrays are in the order of the shader's parameters."""

    shader: Shader
    template: Mapping[str, mx.Dtype | int]
    inputs: Sequence[mx.array]
    outputs: Sequence[Output]
    grid: tuple[int, int, int]

    @property
    def threads(self) -> int:
        return self.shader.constants["THREADS"]


Runner = Callable[[Dispatch], list[mx.array]]


class Launcher:
    """The shaders of one folder, and a way to run them."""

    def __init__(self, run: Runner, folder: Path = SHADERS) -> None:
        self._run = run
        self.shader = cache(lambda name: parse_shader(read_source(folder / f"{name}.metal")))

    def __call__(self, name: str, grid: tuple[int, int, int], /, **arguments: Any) -> list[mx.array]:
        """Run `name`.metal on a grid of threadgroups, and return its outputs.

        Every parameter is given by name: an array, a number or an `Output`. So is an integer template parameter,
        while a type is deduced from the arrays.
        """
        shader = self.shader(name)
        template = {parameter: arguments[parameter] for parameter in shader.template if parameter in arguments}
        for parameter in shader.having("input", "output"):
            given = arguments[parameter.name].dtype
            wanted = MSL_TYPES.get(parameter.type) or template.setdefault(parameter.type, given)
            if given != wanted:
                raise TypeError(f"{name}: {parameter.name} is {given}; expected {wanted}")
            if given not in MSL_TYPES.values():
                raise TypeError(f"{name}: {parameter.name} is {given}, which the Metal kernels do not support")

        outputs = [arguments[parameter.name] for parameter in shader.having("output")]
        if 0 in grid:
            return [mx.zeros(*output) for output in outputs]
        inputs = [_as_buffer(parameter, arguments[parameter.name]) for parameter in shader.having("input", "scalar")]
        return self._run(Dispatch(shader, {key: template[key] for key in shader.template}, inputs, outputs, grid))


def _as_buffer(parameter: Parameter, argument: Any) -> mx.array:
    if parameter.role == "scalar":
        return mx.array(argument, MSL_TYPES[parameter.type])
    if argument.size < _SHORTEST_DEVICE_ARRAY:
        padding = mx.zeros(_SHORTEST_DEVICE_ARRAY - argument.size, argument.dtype)
        return mx.concatenate([argument.reshape(argument.size), padding])
    return argument


def run_on_gpu(dispatch: Dispatch) -> list[mx.array]:
    across, down, deep = dispatch.grid
    return _metal_kernel(dispatch.shader)(
        inputs=list(dispatch.inputs),
        template=list(dispatch.template.items()),
        grid=(across * dispatch.threads, down, deep),  # MLX counts threads.
        threadgroup=(dispatch.threads, 1, 1),
        output_shapes=[output.shape for output in dispatch.outputs],
        output_dtypes=[output.dtype for output in dispatch.outputs],
    )


@cache
def _metal_kernel(shader: Shader) -> Any:
    return mx.fast.metal_kernel(
        name=f"goldref_{shader.name}",
        input_names=[parameter.name for parameter in shader.having("input", "scalar")],
        output_names=[parameter.name for parameter in shader.having("output")],
        header=shader.header,
        source=shader.body,
        ensure_row_contiguous=True,
        compile_options={"math_mode": MATH_MODE},
    )


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`."""
    return (size + block - 1) // block


def unread(dtype: mx.Dtype) -> mx.array:
    """Fills the place of an optional input, so that one build serves calls with and without it."""
    return mx.zeros(1, dtype)
