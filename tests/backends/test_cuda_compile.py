"""Every Triton kernel through the real compiler, launched by its own host code with the tiles that a GPU would get."""

import importlib
import itertools
import pkgutil
import re
from functools import cache

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

import goldref.kernels.cuda
from goldref.kernels.backend import SelfTestError
from goldref.kernels.cuda.attention import sdpa
from goldref.kernels.cuda.delta_rule import chunked_delta_rule, chunked_kda, recurrent_delta_rule, recurrent_kda
from goldref.kernels.cuda.emulator import compiling
from goldref.kernels.cuda.gdn_layer import conv, gated_norm, gates
from goldref.kernels.cuda.matmul import matmul, matmul_tf32
from goldref.kernels.cuda.measure_cores import compare
from goldref.kernels.cuda.moe import moe
from goldref.kernels.cuda.paged_attention import paged_attention
from goldref.kernels.cuda.polar_express import polar_express
from goldref.kernels.cuda.scaled_matmul import scaled_matmul
from goldref.kernels.cuda.self_test import check_primitives

# sm_80 itself has 163 KiB, but its tiles also serve the GPUs that have 99.
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}


def tensors(dtype, *shapes):
    return [torch.empty(shape, dtype=getattr(torch, dtype), device="meta") for shape in shapes]


def product(dtype, size, function=matmul):
    function(*tensors(dtype, (size, size), (size, size)))


def attention(dtype, length, dim, **options):
    sdpa(*tensors(dtype, *[(2, 8, length, dim)] * 3), scale=0.1, **options)


def attention_with_every_option(dtype, length, dim):
    q, k, v, mask = tensors(dtype, (2, 8, length, dim), *[(2, 2, length, dim)] * 2, (length, length))
    sdpa(q, k, v, scale=0.1, causal=True, mask=mask, window=(64, 0), softcap=30.0, sinks=tensors("float32", (8,))[0])


def paged(dtype, tokens, dim, value_dim=None, cache=None, *, batch=8, heads=8, size=16):
    """With an FP8 `cache`, it has every option."""
    caches = tensors(cache or dtype, *[(99, size, max(heads // 4, 1), x) for x in (dim, value_dim or dim)])
    index, sinks = tensors("int32", (batch, 256), (batch,), (batch + 1,)), tensors("float32", (heads,))[0]
    options = {"window": (64, 0), "softcap": 30.0, "sinks": sinks, "k_scale": 0.1, "v_scale": 0.1} if cache else {}
    paged_attention(*tensors(dtype, (tokens, heads, dim)), *caches, *index, scale=0.1, **options)


def delta_rules(dtype, tokens, dim):
    qkv = tensors(dtype, (1, tokens, 2, dim), (1, tokens, 2, dim), (1, tokens, 4, dim))
    for function in (recurrent_delta_rule, chunked_delta_rule):
        function(*qkv, *tensors("float32", *[(1, tokens, 4)] * 2), scale=0.1, l2norm=True)


def kda(dtype, tokens, dim):
    qkv = tensors(dtype, (1, tokens, 2, dim), (1, tokens, 2, dim), (1, tokens, 4, dim))
    for function in (recurrent_kda, chunked_kda):
        function(*qkv, *tensors("float32", (1, tokens, 4, dim), (1, tokens, 4)), scale=0.1)


def experts(dtype, tokens, count, width, gate_function="silu"):
    x, *weights = tensors(dtype, (tokens, width), *[(count, width, width)] * 3)
    moe(x, *tensors("float32", (tokens, count)), *weights, top_k=min(count, 2), gate_function=gate_function)


def polar(dtype, size):
    polar_express(*tensors(dtype, (size, size)), coefficients=[(1.875, -1.25, 0.375)], norm_scale=1.01, eps=1e-7)


def fp8_product(size, out_dtype="bfloat16", elements="float8_e4m3fn"):
    a, b = tensors(elements, *[(size, size)] * 2)
    blocks = -(-size // 128)
    scales, (bias,) = tensors("float32", (size, blocks), (blocks, blocks)), tensors(out_dtype, (size,))
    scaled_matmul(a, b.T, *scales, block=(1, 128, 128), out_dtype=out_dtype, bias=bias)


def layer_parts(dtype, tokens, heads, dim):
    conv(*tensors(dtype, (tokens + 3, heads * dim)), *tensors("int32", (tokens, 4)), *tensors(dtype, (heads * dim, 4)))
    gates(*tensors(dtype, *[(tokens, heads)] * 2), *tensors("float32", *[(heads,)] * 2))
    gated_norm(*tensors(dtype, *[(tokens, heads, dim)] * 2, (dim,)), 1e-6)


@cache
def compiled(arch, launch, *args):
    with compiling(arch) as kernels:
        launch(*args)
    return kernels


MODEL_SIZED = [
    (product, 4096),
    (attention, 4096, 128),
    (paged, 8, 128),
    (delta_rules, 64, 128),
    (kda, 64, 128),
    (experts, 1024, 8, 512),
    (polar, 4096),
    (layer_parts, 4096, 32, 128),
]
LAUNCHES = [
    *[(launch, dtype, *sizes) for dtype in ("float32", "bfloat16") for launch, *sizes in MODEL_SIZED],
    (attention_with_every_option, "float32", 256, 512),
    (attention_with_every_option, "float16", 256, 128),
    (attention, "bfloat16", 256, 512),
    *[(paged, dtype, 4096, *dims) for dtype in ("float32", "bfloat16") for dims in ((128,), (256,), (576, 512))],
    (paged, "bfloat16", 8, 128, 128, "float8_e4m3fn"),
    (paged, "float16", 4096, 64, 64, "float8_e5m2"),
    (delta_rules, "float32", 64, 512),
    (kda, "float32", 64, 512),
    (experts, "float16", 1024, 8, 512),
    *[(experts, "bfloat16", 1024, 8, 512, name) for name in ("gelu", "gelu-tanh")],
]


def name(launch):
    return "-".join(map(str, (launch[0].__name__, *launch[1:])))


def marks(launch):
    """The model-sized float32 launches reach every kernel. The rest vary its dtype, options and tiles."""
    function, dtype, *sizes = launch
    return () if dtype == "float32" and (function, *sizes) in MODEL_SIZED else pytest.mark.nightly


@pytest.mark.parametrize("arch", SHARED_MEMORY)
@pytest.mark.parametrize("launch", [pytest.param(x, id=name(x), marks=marks(x)) for x in LAUNCHES])
def test_compiles_to_a_cubin_that_fits_and_keeps_its_precision(arch, launch):
    kernels = compiled(arch, *launch)
    assert kernels
    for kernel in kernels:
        assert kernel.asm["cubin"].startswith(b"\x7fELF")
        assert f".target sm_{arch}" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_MEMORY[arch], kernel.name
        assert not kernel.metadata.enable_fp_fusion, kernel.name
        if "float32" in launch:
            assert ".tf32" not in kernel.asm["ptx"], kernel.name


def test_no_kernel_is_left_out():
    package = goldref.kernels.cuda
    modules = [m.name for m in pkgutil.iter_modules(package.__path__) if m.name not in ("self_test", "measure_cores")]
    names = {name for module in modules for name in vars(importlib.import_module(f"{package.__name__}.{module}"))}
    launched = {kernel.name for launch, *sizes in MODEL_SIZED for kernel in compiled(80, launch, "float32", *sizes)}
    launched |= {kernel.name for kernel in compiled(90, fp8_product, 4096)}
    assert launched == {name for name in names if name.endswith("_kernel")}


def test_the_self_test_compiles():
    with compiling(80) as kernels, pytest.raises(SelfTestError):  # Nothing runs, so every probe is wrong.
        check_primitives("cpu")
    assert {kernel.name for kernel in kernels} == {"cast_and_add_kernel", "square_kernel", "last_index_kernel"}


@pytest.mark.parametrize(("arch", "instructions"), [(80, {"mma.sync"}), (90, {"mma.sync", "wgmma.mma_async"})])
def test_the_comparison_with_the_model_reaches_each_tensor_core_instruction(arch, instructions):
    with compiling(arch) as kernels:
        checks = compare("cpu")
    assert all(check.differing for check in checks)  # Nothing ran.
    found = {
        x
        for kernel in kernels
        for x in re.findall(r"(mma.sync|wgmma.mma_async)\S*\.(\w+f\d\d|f16)\.\2", kernel.asm["ptx"])
    }
    assert found == set(itertools.product(instructions, ("f16", "bf16", "tf32")))


@pytest.mark.parametrize("arch", SHARED_MEMORY)
def test_the_tf32_variant_does_use_tf32(arch):
    (kernel,) = compiled(arch, product, "float32", 4096, matmul_tf32)
    assert ".tf32" in kernel.asm["ptx"]
    assert kernel.metadata.shared <= SHARED_MEMORY[arch]


@pytest.mark.parametrize("launch", [(product, "bfloat16", 4096), (attention, "bfloat16", 4096, 128)], ids=name)
def test_hopper_gets_wgmma_fed_by_asynchronous_copies(launch):
    (kernel,) = compiled(90, *launch)
    assert "wgmma.mma_async" in kernel.asm["ptx"]
    assert "cp.async.cg" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("arch", "launch", "instruction"),
    [
        (90, (4096,), r"wgmma.mma_async\S*e4m3.e4m3"),
        pytest.param(89, (4096, "float32", "float8_e5m2"), r"mma.sync\S*e5m2.e5m2", marks=pytest.mark.nightly),
        pytest.param(90, (1, "float16"), r"mma", marks=pytest.mark.nightly),
    ],
)
def test_the_fp8_product_runs_on_tensor_cores(arch, launch, instruction):
    (kernel,) = compiled(arch, fp8_product, *launch)
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
    assert re.search(instruction, kernel.asm["ptx"])
    assert kernel.metadata.shared <= SHARED_MEMORY[80]


@pytest.mark.nightly
def test_sizes_of_one_compile():
    """Triton turns an integer argument of 1 into a constant, which has none of a tensor's methods."""
    with compiling(90) as kernels:
        product("float16", 1)
        attention("float16", 1, 1, mask=tensors("bool", (1, 1))[0], window=(1, 1))
        paged("float16", 1, 1, batch=1, heads=1, size=1)
        delta_rules("float16", 1, 1)
        kda("float16", 1, 1)
        experts("float16", 1, 1, 1)
        polar("float16", 1)
        layer_parts("float16", 1, 1, 1)
    assert all(kernel.asm["cubin"] for kernel in kernels)
    assert len({kernel.name for kernel in kernels}) == 16
