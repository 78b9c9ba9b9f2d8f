"""The path that a Mac takes, as far as it goes without one.

While it exports a graph, MLX writes each kernel's whole source even where there is no Metal. Clang, on which Apple's
compiler is built, then checks that source with each address space as a distinct type.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.importorskip("mlx.core")

import mlx.core as mx

from goldref.kernels.metal import gdn_layer, ops
from goldref.kernels.metal.launch import Launcher, Output, run_on_gpu
from goldref.kernels.metal.shader import SHADERS, parse_shader, read_source
from tests.backends.metal_sources import SHADER_NAMES, small_shader

needs_clang = pytest.mark.skipif(shutil.which("clang++") is None, reason="checking address spaces needs clang++")

ADDRESS_SPACES = """
#define thread
#define device __attribute__((address_space(1)))
#define constant __attribute__((address_space(2)))
#define threadgroup __attribute__((address_space(3)))
"""
# Metal's half types are built in, as these are. A class could not be read from another address space.
MLX_TYPES = "using int32_t = int; using int64_t = long; using float16_t = _Float16; using bfloat16_t = _Float16;\n"


def generated_sources(function):
    sources = []

    def record(event):
        if event["type"] == "primitive" and event["name"] == "CustomKernel":
            sources.append(event["arguments"][1])

    mx.export_function(record, function, mx.zeros(1))
    return sources


def clang_errors(source):
    # Outside a GPU language, Clang allows an address space only on static storage.
    source = re.sub(r"\bthreadgroup \w+ \w+\[", r"static \g<0>", source)
    source = re.sub(r"\[\[.*?\]\]", "", source)
    prelude = ADDRESS_SPACES + read_source(SHADERS.parent / "emulator_stdlib.h") + MLX_TYPES
    command = ["clang++", "--target=arm64-apple-macos14", "-std=c++17", "-nostdinc++", "-fsyntax-only", "-Werror"]
    return subprocess.run([*command, "-x", "c++", "-"], input=prelude + source, capture_output=True, text=True).stderr


def every_op(size, dtype):
    launch = Launcher(run_on_gpu)
    matrix, stack, heads = (mx.ones((size,) * rank, dtype) for rank in (2, 3, 4))
    gates = stack.astype(mx.float32)
    heads_of_one = mx.ones(size), mx.ones(size), mx.ones(1, dtype)
    weights = (mx.ones(shape, dtype) for shape in ((4 * size, size), (2 * size, size), (3 * size, 2)))
    return [
        *gdn_layer.layer_for(launch)(stack, *weights, *heads_of_one, matrix, key_heads=size, eps=0.0),
        ops.matmul(launch, matrix, matrix),
        ops.sdpa(launch, heads, heads, heads, scale=1.0, mask=matrix),
        *ops.delta_rule(launch, heads, heads, heads, gates, gates, scale=1.0),
        ops.moe(launch, matrix, gates[0], stack, stack, stack, top_k=1),
        ops.polar_express(launch, matrix, coefficients=[(1.5, -0.5, 0.0)], norm_scale=1.0, eps=0.0),
    ]


@needs_clang
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=str)
def test_clang_accepts_the_source_that_mlx_generates(dtype):
    sources = set(generated_sources(lambda _: every_op(9, dtype)))
    launched = {name for name in SHADER_NAMES for source in sources if f"goldref_{name}_" in source}
    assert launched == {*SHADER_NAMES} - {"probe"}
    for source in sources:
        assert clang_errors(source) == ""


@needs_clang
@pytest.mark.parametrize(
    "body",
    [
        "threadgroup T* row = y + worker; row[0] = x[0];",
        "threadgroup T tile[THREADS]; const device T* row = tile; y[worker] = row[0];",
        "thread const T* row = x; y[worker] = row[0];",
    ],
)
def test_clang_rejects_a_pointer_into_the_wrong_address_space(tmp_path, body):
    (tmp_path / "small.metal").write_text(small_shader(body))
    launch = Launcher(run_on_gpu, tmp_path)
    (source,) = generated_sources(lambda x: launch("small", (1, 1, 1), x=x, y=Output((128,))))
    assert "cannot initialize a variable of type" in clang_errors(source)


def test_tiny_inputs_get_the_same_signatures_as_large_ones():
    tiny, large = (set(generated_sources(lambda _, size=size: every_op(size, mx.float16))) for size in (1, 9))
    assert tiny == large != set()


@pytest.mark.parametrize("name", SHADER_NAMES)
def test_no_global_name_clashes_with_the_headers_that_mlx_puts_first(name):
    kernels = Path(mx.__file__).parent / "include/mlx/backend/metal/kernels"
    included = re.findall(r'#include "mlx/backend/metal/kernels/(.*)"', (kernels / "utils.h").read_text())
    theirs = "".join((kernels / file).read_text() for file in ["utils.h", *included])
    header = parse_shader(read_source(SHADERS / f"{name}.metal")).header
    ours = re.findall(r"^(?:#define|struct|inline \S+|constant constexpr \w+) (\w+)", header, re.MULTILINE)
    assert "THREADS" in ours
    assert [word for word in ours if re.search(rf"\b{word}\b", re.sub("//.*", "", theirs))] == []
