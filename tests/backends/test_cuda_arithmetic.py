"""The emulator's dots have the chosen GPU's bits, and its approximate instructions their documented error."""

import fnmatch

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import numpy as np
import torch
import triton
import triton.language as tl

import goldref
from goldref.kernels.backend import BackendUnavailableError
from goldref.kernels.cuda.backend import CudaBackend
from goldref.kernels.cuda.emulator import arithmetic, compiling, dots, emulated
from goldref.kernels.cuda.emulator.approximations import INSTRUCTIONS
from goldref.kernels.cuda.gpus import GPU_VARIABLE, GPUS
from goldref.kernels.cuda.measure_cores import compare
from goldref.kernels.cuda.tiles import on_hopper
from goldref.reference.formats import DTYPES
from goldref.reference.tensor_cores import TENSOR_CORES
from goldref.registry import OPS, load_op
from goldref.run.host import Host, Setup
from goldref.run.options import Options
from goldref.run.plan import plan

TYPES = {"tf32": torch.float32} | {
    name: getattr(torch, name) for name in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
}


@triton.jit
def dot_kernel(a, b, c, FORM: tl.constexpr, PRECISION: tl.constexpr):
    lanes, terms = tl.arange(0, 16), tl.arange(0, 64)
    left, right = tl.load(a + lanes[:, None] * 64 + terms[None, :]), tl.load(b + terms[:, None] * 16 + lanes[None, :])
    at = c + lanes[:, None] * 16 + lanes[None, :]
    total = tl.load(at)
    if FORM == "given":
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=total.dtype)
    elif FORM == "added":
        total += tl.dot(left, right, input_precision=PRECISION)
    else:
        total += tl.dot(left, right, input_precision=PRECISION) * 2
    tl.store(at, total)


def operands(dtype):
    generator = torch.Generator().manual_seed(0)
    a, b, c = (torch.randn(shape, generator=generator) for shape in ((16, 64), (64, 16), (16, 16)))
    return a.to(dtype), b.to(dtype), c


def run_dot(gpu, a, b, c, form="given", precision="tf32"):
    total = c.clone()
    emulated(dot_kernel[(1,)], GPUS[gpu])(a, b, total, form, precision)
    return total


def modelled(gpu, dtype, a, b, c):
    left, right = np.broadcast_arrays(a.float().numpy()[:, None], b.float().numpy().T[None])
    return torch.from_numpy(goldref.tensor_cores.dot(left, right, c.numpy(), gpu=gpu, dtype=dtype))


@pytest.mark.parametrize(("gpu", "dtype"), [(gpu, dtype) for gpu in GPUS for dtype in TENSOR_CORES[gpu]])
def test_a_dot_has_the_bits_of_the_model(gpu, dtype):
    a, b, c = operands(TYPES[dtype])
    assert torch.equal(run_dot(gpu, a, b, c), modelled(gpu, dtype, a, b, c))


@pytest.mark.parametrize(("gpu", "dtype"), [("v100", "bfloat16"), ("v100", "tf32"), ("a100", "float8_e4m3fn")])
def test_a_type_that_the_gpu_lacks_is_explained(gpu, dtype):
    with pytest.raises(NotImplementedError, match=f"{gpu.upper()} has no tensor cores for {dtype}.*h100"):
        run_dot(gpu, *operands(TYPES[dtype]))


@pytest.mark.parametrize(("form", "adds"), [("added", False), ("scaled", True)])
def test_a_sum_is_folded_into_the_accumulator_where_the_compiler_folds_it(form, adds):
    a, b, c = operands(torch.float16)
    with compiling(80) as kernels:
        dot_kernel[(1,)](a, b, c, form, "tf32", enable_fp_fusion=False)
    assert ("arith.addf" in kernels[0].asm["ttgir"]) == adds
    expected = c + 2 * modelled("a100", "float16", a, b, 0 * c) if adds else modelled("a100", "float16", a, b, c)
    assert torch.equal(run_dot("a100", a, b, c, form), expected)


@pytest.mark.parametrize(
    ("dtype", "total", "precision", "least", "most"),
    [
        (torch.float32, torch.float32, "tf32", -12, -8),
        (torch.float32, torch.float32, "tf32x3", -23, -20),
        (torch.float32, torch.float32, "bf16x3", -19, -16),
        (torch.float32, torch.float32, "bf16x6", -25, -21),
        (torch.float32, torch.float32, "ieee", -25, -22),
        (torch.float16, torch.float16, "ieee", -13, -10),
    ],
)
def test_each_precision_keeps_its_own_number_of_bits(dtype, total, precision, least, most):
    a, b, c = operands(dtype)
    exact = c.to(total).double() + a.double() @ b.double()
    error = (run_dot("h100", a, b, c.to(total), precision=precision) - exact).norm() / exact.norm()
    assert 2.0**least < error < 2.0**most


@pytest.mark.parametrize("poison", [0, np.inf])
def test_skipping_the_padding_changes_no_bit(poison):
    a, b, c = (x.float().numpy() for x in operands(torch.float16))
    a[9:], a[:, 41:], b[:, 5:] = 0, 0, 0
    b[50, 2] = poison
    product = TENSOR_CORES["a100"]["float16"].matmul
    np.testing.assert_array_equal(dots.without_padding(product, a, b, c), product(a, b, c))


def ulps(count):
    return lambda exact: count * np.spacing(np.abs(exact).astype(np.float32))


#: The exact function, and the error that the PTX manual allows.
DOCUMENTED = {
    "ex2.approx.f32": (np.exp2, ulps(2)),
    "div.full.f32": (np.divide, ulps(2)),
    "rcp.approx.f32": (np.reciprocal, ulps(1)),
    "sqrt.approx.f32": (np.sqrt, lambda exact: exact * 2.0**-23),
    "rsqrt.approx.f32": (lambda x: x**-0.5, lambda exact: exact * 2.0**-22.9),
    "lg2.approx.f32": (np.log2, lambda exact: np.maximum(np.abs(exact), 1) * 2.0**-22),
    "tanh.approx.f32": (np.tanh, lambda exact: exact * 2.0**-11),
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_an_instruction_reaches_its_documented_error_and_no_more(name):
    function, allowed = DOCUMENTED[name]
    arrays = (2 ** np.random.default_rng(0).uniform(-6, 6, (1 + (function is np.divide), 50_000))).astype(np.float32)
    exact = function(*arrays.astype(np.float64))
    assert 0.9 < np.max(np.abs(INSTRUCTIONS[name](*arrays) - exact) / allowed(exact)) <= 1


@triton.jit
def function_kernel(x, NAME: tl.constexpr):
    at = x + tl.arange(0, 256)
    value = tl.load(at)
    if NAME == "create_exp2":
        value = tl.exp2(value)
    elif NAME == "create_fdiv":
        value = value / value
    elif NAME == "create_sqrt":
        value = tl.sqrt(value)
    else:
        value = tl.rsqrt(value)
    tl.store(at, value)


@pytest.mark.parametrize("method", ["create_exp2", "create_fdiv", "create_sqrt", "create_rsqrt"])
def test_an_operation_is_emulated_by_the_instruction_that_it_compiles_to(method):
    instruction, x = arithmetic.LOWERINGS[method][0], torch.linspace(0.1, 9, 256)
    with compiling(90) as kernels:
        function_kernel[(1,)](x, method, enable_fp_fusion=False)
    assert instruction in kernels[0].asm["ptx"]
    expected = INSTRUCTIONS[instruction](*[x.numpy()] * (1 + (method == "create_fdiv")))
    emulated(function_kernel[(1,)])(x, method)
    np.testing.assert_array_equal(x.numpy(), expected)


def test_powers_of_two_and_special_values_are_exact():
    def run(name, *values):
        with np.errstate(all="ignore"):
            return INSTRUCTIONS[name](*np.array(values, np.float32)).tolist()

    assert run("ex2.approx.ftz.f32", [0, -3, 7, -np.inf, np.inf, -130]) == [1, 0.125, 128, 0, np.inf, 0]
    assert run("ex2.approx.f32", [-130]) == [2.0**-130]
    assert run("div.full.f32", [3, 0, 1, 1], [4, 7, 0, np.inf]) == [0.75, 0, np.inf, 0]
    assert run("sqrt.approx.f32", [0, 1, 16]) == [0, 1, 4]
    assert run("tanh.approx.f32", [0, 30, -np.inf]) == [0, 1, -1]


@pytest.mark.parametrize("gpu", GPUS)
def test_the_variable_chooses_the_gpu(monkeypatch, gpu):
    monkeypatch.setenv(GPU_VARIABLE, gpu)
    cuda = CudaBackend()
    assert cuda.open(emulate=True).name.lower().startswith(gpu)
    cuda.self_test()
    with cuda.importing():
        assert on_hopper() == (gpu == "h100")


def test_an_unknown_gpu_is_refused_with_the_choices(monkeypatch):
    monkeypatch.setenv(GPU_VARIABLE, "mi300")
    with pytest.raises(BackendUnavailableError, match=r"mi300.*a100, ada, h100"):
        CudaBackend().open(emulate=True)


def test_the_emulated_gpu_matches_its_own_model(monkeypatch):
    monkeypatch.setenv(GPU_VARIABLE, "a100")
    cuda = CudaBackend()
    cuda.open(emulate=True)
    checks = cuda.compare_with_model()
    assert [(x.gpu, x.dtype) for x in checks] == [("a100", dtype) for dtype in ("float16", "bfloat16", "tf32")]
    assert {(x.compared, x.differing, x.example, x.note) for x in checks} == {(65536, 0, "", "")}


def test_another_gpus_model_is_told_apart():
    (check,) = emulated(compare, GPUS["h100"])("cpu", "v100")
    assert check.differing > check.compared / 2
    assert check.example.startswith("a short sum (K = 32")


def test_a_gpu_with_no_model_is_compared_with_the_nearest():
    (check,) = emulated(compare, GPUS["v100"]._replace(arch=72))("cpu")
    assert (check.gpu, check.differing) == ("v100", 0)
    assert "sm_72 has no model" in check.note


def test_the_emulated_quick_tier_runs_the_chosen_shape_variants_and_no_others():
    host = Host(Setup("cuda", emulate=True))
    variants = {case.id for op in OPS for case in load_op(op).cases() if case.is_shape_variant}
    chosen = [fnmatch.filter(variants, pattern) for pattern in host.device().shape_variants]
    assert all(chosen)
    kernels = [kernel for op in OPS for kernel in host.load("backend", op=op, tier="quick")]
    planned = {test.case.id for test in plan(kernels, Options.of(DTYPES)).tests}
    assert "sdpa/scores-above-65504-on-whole-tiles" in planned
    assert planned & variants == set().union(*chosen)


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_the_shipped_kernels_pass_where_tensor_cores_lose_most(monkeypatch, gpu):
    monkeypatch.setenv(GPU_VARIABLE, gpu)
    cuda = CudaBackend()
    cuda.open(emulate=True)
    for op, case in (("sdpa", "scores-above-65504-on-whole-tiles"), ("matmul", "positive-long")):
        kernel = next(x for x in cuda.kernels() if x.op == op and "float16" in x.dtypes)
        report = goldref.check(op, kernel, dtype="float16", cases=case)
        assert report.passed, report
