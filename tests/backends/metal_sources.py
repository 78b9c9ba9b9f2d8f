"""Small and edited Metal sources, for the tests of the metal backend."""

import os
import shlex
import shutil
from importlib.util import find_spec

import pytest

from goldref.kernels.metal.shader import SHADERS, read_source

SHADER_NAMES = sorted(path.stem for path in SHADERS.glob("*.metal"))

needs_emulator = pytest.mark.skipif(
    find_spec("mlx") is None or shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]) is None,
    reason="emulating Metal needs MLX and a C++ compiler",
)


def small_shader(body="", header="", parameters=""):
    """A kernel named `small` that reads `x` and writes `y`; `worker` is the thread's index."""
    return f"""{read_source(SHADERS / "common.h")}
{header}
template <typename T>
[[kernel]] void small(
    const device T* x,
    {parameters}
    device T* y,
    uint thread_index_in_threadgroup [[thread_index_in_threadgroup]]) {{
  const int worker = int(thread_index_in_threadgroup);
  {body}
}}
"""
