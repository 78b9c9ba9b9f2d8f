"""Shader files, with the two things WGSL lacks: `#include "file"`, and `$name` for a constant given by the host."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

SHADERS = Path(__file__).with_name("shaders")

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_BINDING = re.compile(r"@binding\((\d+)\) var<(uniform|storage)[^>]*> (\w+): (\w+)")
_FIELD = re.compile(r"^ +(\w+): (u32|i32|f32),", re.MULTILINE)
_SCALARS = {"u32": np.uint32, "i32": np.int32, "f32": np.float32}


@dataclass(frozen=True)
class Source:
    """A complete shader and its interface.

    Attributes:
        buffers: The binding of each storage buffer, by name.
        uniforms: The layout of each uniform struct, by binding.
    """

    code: str
    buffers: Mapping[str, int]
    uniforms: Mapping[int, np.dtype[np.void]]


def _expand(folder: Path, filename: str, included: set[str], constants: Mapping[str, object]) -> str:
    if filename in included:
        return ""
    included.add(filename)
    text = Template((folder / filename).read_text(encoding="utf-8")).substitute(constants)
    return _INCLUDE.sub(lambda match: _expand(folder, match[1], included, constants), text)


def _layout(code: str, struct: str) -> np.dtype[np.void]:
    body = code.partition(f"struct {struct} {{")[2].partition("}")[0]
    return np.dtype([(name, _SCALARS[scalar]) for name, scalar in _FIELD.findall(body)])


def load(folder: Path, name: str, constants: Mapping[str, object]) -> Source:
    code = _expand(folder, f"{name}.wgsl", set(), constants)
    bindings = _BINDING.findall(code)
    return Source(
        code,
        buffers={variable: int(binding) for binding, space, variable, _ in bindings if space == "storage"},
        uniforms={int(binding): _layout(code, struct) for binding, space, _, struct in bindings if space == "uniform"},
    )
