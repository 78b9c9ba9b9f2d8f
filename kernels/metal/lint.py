"""Keeps the shaders within the subset where Metal and C++ agree, since only a Mac has Apple's compiler.

The rules cover what a C++ compiler accepts and Apple's rejects, or what the two read differently. They work on text,
so they rely on the shaders' style: `T* name` and `T& name` declare, while operators have a space on each side.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from goldref.kernels.metal.shader import Shader

_MOST_BUFFERS = 31
_SPACE = r"\b(?:device|constant|threadgroup|thread)\b"
_SCALAR = r"(?:bool|u?short|u?int|u?long|half|bfloat|float)\d?"

# By rule: the text that breaks it, and why.
_FORBIDDEN = {
    "type": (r"\b(?:double|long long|__int128|_Float16)\b", "Metal has no such type"),
    "literal": (
        r"(?<![\w.])(?:(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+)(?![\w.])",
        "without `f` this is a double in C++ and a float in Metal",
    ),
    "c++-only": (
        r"\b(?:new|delete|goto|virtual|try|throw|dynamic_cast|typeid|thread_local|register|asm)\b"
        r"|\b(?:std|emulator)::|\b__builtin_\w+|#\s*include\b",
        "Metal has no such feature or library",
    ),
    "lambda": (r"[=(,]\s*\[[^\[\]]*\]\s*[({]", "Metal before 3.2 has no lambdas"),
    "reserved": (
        rf"(?<!\[\[)\b(?:kernel|vertex|fragment)\b|\b{_SCALAR} (?:{_SPACE}|half|bfloat)\s*[=;,)\[]",
        "Metal reserves this name",
    ),
    "auto": (r"\bauto\b", "this hides an address space"),
    "pointer-cast": (
        r"\b(?:reinterpret|const)_cast\b|\([\w ]+\*\)|_cast<[^<>]*[*&]>",
        "Metal casts no pointer between address spaces, and C++ cannot tell",
    ),
    "fast-math": (
        r"(?<!precise::)\b(?:exp|exp2|log|log2|pow|tanh|sqrt|rsqrt)\(|\bfast::",
        "only the precise:: functions have the accuracy that the emulator gives",
    ),
    "barrier-flags": (
        r"\bthreadgroup_barrier\((?![^)]*mem_threadgroup)",
        "without mem_threadgroup a barrier orders no threadgroup memory, though the emulator's does",
    ),
    "static": (r"\bstatic\b(?! (?:constant|inline)\b)", "Metal has static storage only in the constant space"),
    "threadgroup-initializer": (
        r"\bthreadgroup \w+ \w+(?:\[[^\]]*\])*\s*[={]",
        "threadgroup memory has no initial value",
    ),
    "threadgroup-scalar": (r"\bthreadgroup \w+ \w+\s*[;,]", "the emulator shares only arrays"),
}
_POINTER = re.compile(r"(?:\w+ +)*\w+(?:<[^<>]*>)?(?:[*&]+ +| +[*&])(?:const )?\w+")
_THREADGROUP_VARIABLE = re.compile(r"\bthreadgroup \w+ \w+\[[^;()]*;")
_GLOBAL_VARIABLE = re.compile(r"^(?!#|using |typedef |template |struct |static_assert)\w[^;={}()\n]*[=;]", re.MULTILINE)
_FUNCTION = re.compile(r"^\w[^\n(]* (\w+)\(([^(){}]*)\) \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


class Finding(NamedTuple):
    rule: str
    text: str
    reason: str


def lint(shader: Shader) -> list[Finding]:
    """Every place where `shader` leaves the subset."""
    code = re.sub(r'"[^"\n]*"', '""', shader.text)
    forbidden = [
        Finding(rule, match[0], reason)
        for rule, (pattern, reason) in _FORBIDDEN.items()
        for match in re.finditer(pattern, code)
    ]
    return [*forbidden, *_address_spaces(shader), *_recursion(shader), *_signature(shader)]


def _address_spaces(shader: Shader) -> Iterator[Finding]:
    for declaration in _POINTER.findall(shader.text):
        if not re.search(_SPACE, declaration):
            yield Finding("address-space", declaration, "a pointer or reference must name its address space")
    for declaration in _GLOBAL_VARIABLE.findall(shader.header):
        if not re.search(r"\bconstant\b", declaration):
            yield Finding("global", declaration, "a variable outside a function must be in the constant space")
    for declaration in _THREADGROUP_VARIABLE.findall(shader.header):
        yield Finding("threadgroup-scope", declaration, "only the kernel function may declare threadgroup memory")


def _recursion(shader: Shader) -> Iterator[Finding]:
    """Text cannot tell an overload from the function itself, so a name that is defined twice is let through."""
    functions = _FUNCTION.findall(shader.header)
    names = [name for name, _, _ in functions]
    for name, _, body in functions:
        if names.count(name) == 1 and re.search(rf"\b{name}\(", body):
            yield Finding("recursion", name, "a GPU thread has no stack to recurse on")


def _signature(shader: Shader) -> Iterator[Finding]:
    """The emulator builds the signature in the file and MLX writes its own, so the two must agree."""
    buffers = shader.having("input", "scalar", "output")
    if len(buffers) > _MOST_BUFFERS:
        yield Finding("buffers", shader.name, f"Metal binds at most {_MOST_BUFFERS} buffers")
    if [*shader.having("input", "scalar"), *shader.having("output"), *shader.having("attribute")] != [
        *shader.parameters
    ]:
        yield Finding("order", shader.name, "inputs come first, then outputs, then attributes")
    for parameter in shader.having("input"):
        for name in re.findall(rf"{parameter.name}_(?:shape|strides|ndim)", shader.body):
            yield Finding("implicit-parameter", name, "MLX adds a parameter of this name")
