"""A `.metal` file, taken apart into what `mx.fast.metal_kernel` asks for.

MLX takes a kernel's body and writes the signature itself. Each file here ends with one whole `[[kernel]]` function,
so that it reads as Metal, and so that its parameters' names and types are stated once, beside the code.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

SHADERS = Path(__file__).parent / "shaders"

_INCLUDE = re.compile(r'^#include "([^"]+)"$', re.MULTILINE)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(
    r"(?:template <(?P<template>[^<>]*)>\s*)?\[\[kernel\]\] void (?P<name>\w+)\((?P<parameters>[^()]*)\) \{"
    r"(?P<body>.*)\}\s*\Z",
    re.DOTALL,
)

Role = Literal["input", "scalar", "output", "attribute"]
_FORMS: dict[Role, str] = {
    "input": r"const device (\w+)\* (\w+)",
    "scalar": r"const constant (\w+)& (\w+)",
    "output": r"device (\w+)\* (\w+)",
    "attribute": r"(\w+) (\w+) \[\[\2\]\]",
}


@dataclass(frozen=True)
class Parameter:
    role: Role
    type: str
    name: str


@dataclass(frozen=True)
class Shader:
    """One kernel function and everything before it.

    Attributes:
        text: The file with its includes pasted in, and its comments removed but not their lines.
        header: The text before the function.
        template: The names of its template parameters.
        body: The text between its braces.
    """

    name: str
    text: str
    header: str
    template: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    body: str

    def having(self, *roles: Role) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.role in roles]

    @cached_property
    def constants(self) -> dict[str, int]:
        """The integers that the header defines by a literal, such as the tile sizes that a grid depends on."""
        definitions = re.findall(r"constant constexpr int (\w+) = (\d+);", self.header)
        return {name: int(value) for name, value in definitions}


def without_comments(text: str) -> str:
    return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)


def read_source(path: Path) -> str:
    """The file with its includes pasted in, since MLX compiles from a string."""
    return _INCLUDE.sub(lambda include: read_source(path.parent / include[1]), path.read_text(encoding="utf-8"))


def parse_shader(source: str) -> Shader:
    text = without_comments(source)
    kernel = _KERNEL.search(text)
    if kernel is None:
        raise ValueError("a shader must end with one `[[kernel]] void name(...) {...}` function")
    return Shader(
        name=kernel["name"],
        text=text,
        header=text[: kernel.start()],
        template=tuple(re.findall(r"(?:typename|int) (\w+)", kernel["template"] or "")),
        parameters=tuple(_parse_parameter(declaration.strip()) for declaration in kernel["parameters"].split(",")),
        body=kernel["body"],
    )


def _parse_parameter(declaration: str) -> Parameter:
    for role, form in _FORMS.items():
        if match := re.fullmatch(form, declaration):
            return Parameter(role, match[1], match[2])
    raise ValueError(
        f"MLX cannot declare the parameter `{declaration}`; it writes `const device T* input`, "
        "`const constant T& scalar`, `device T* output` and `T attribute [[attribute]]`"
    )
