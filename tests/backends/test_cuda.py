"""The cuda backend's device handling, emulator and baselines."""

import inspect
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
import triton
import triton.language as tl

from goldref.kernels.backend import BackendUnavailableError, Kernel, SelfTestError
from goldref.kernels.cuda import backend, emulator
from goldref.kernels.cuda.attention import sdpa
from goldref.kernels.cuda.emulator import launch
from goldref.kernels.cuda.matmul import matmul_tf32
from goldref.kernels.cuda.primitives import tanh


@pytest.fixture
def emulated_backend():
    opened = backend.CudaBackend()
    assert opened.open(emulate=True).emulated
    return opened


@pytest.fixture
def gpus(monkeypatch):
    """A mock host with three GPUs; `current` records the one that was claimed."""
    host = SimpleNamespace(available=True, major=9, current=None)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: host.available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(host, "current", index))
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda i: SimpleNamespace(name=f"GPU {i}", major=host.major, minor=0)
    )
    monkeypatch.setattr(backend, "_driver_version", lambda: "mock")
    return host


@pytest.mark.parametrize(("worker", "index"), [(0, 0), (2, 2), (4, 1)])
def test_workers_spread_over_the_gpus(gpus, worker, index):
    cuda = backend.CudaBackend()
    device = cuda.open(emulate=False, worker=worker)
    assert (device.name, device.emulated, gpus.current) == (f"GPU {index} (sm_90)", False, index)
    assert {kernel.device for kernel in cuda.kernels()} == {f"cuda:{index}"}
    assert sdpa in [kernel.function for kernel in cuda.kernels()]  # Not wrapped in the emulator.


def test_a_users_kernel_goes_to_the_claimed_gpu_unless_it_names_one(gpus):
    cuda = backend.CudaBackend()
    cuda.open(emulate=False, worker=2)
    hosted = [cuda.host(Kernel("theirs", "sdpa", sdpa, "torch", device)) for device in (None, "cuda:1")]
    assert [(x.function, x.device) for x in hosted] == [(sdpa, "cuda:2"), (sdpa, "cuda:1")]


def test_workers_are_limited_by_the_number_of_gpus(gpus, monkeypatch):
    cuda = backend.CudaBackend()
    assert (cuda.max_workers(emulate=False), cuda.max_workers(emulate=True), gpus.current) == (48, None, None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert cuda.max_workers(emulate=False) is None


@pytest.mark.parametrize(("fault", "value", "cause"), [("available", False, "no NVIDIA GPU"), ("major", 7, "sm_80")])
def test_an_unusable_gpu_is_explained(gpus, fault, value, cause):
    setattr(gpus, fault, value)
    with pytest.raises(BackendUnavailableError, match=f"{cause}.*--emulate"):
        backend.CudaBackend().open(emulate=False)


def test_a_torch_without_cuda_is_explained(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(BackendUnavailableError, match=r"without CUDA.*--emulate"):
        backend.CudaBackend().open(emulate=False)


def test_the_stock_interpreter_is_not_mistaken_for_hardware(gpus, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(BackendUnavailableError, match=r"bfloat16 is broken.*--backend cuda --emulate"):
        backend.CudaBackend().open(emulate=False)


def test_the_emulator_passes_its_self_test_and_leaves_triton_as_it_was(emulated_backend):
    def patched():
        return triton.JITFunction.run, tl.tensor.__init__, tl.load, tl.tensor.__add__, tl.core.reduce

    before = patched()
    emulated_backend.self_test()
    assert patched() == before


@pytest.mark.parametrize(
    ("repair", "probe"), [("cast_impl", "cast to torch.bfloat16"), ("binary_op", "sum"), ("create_dot", "tf32 dot")]
)
def test_the_self_test_notices_a_missing_repair(emulated_backend, monkeypatch, repair, probe):
    monkeypatch.delitem(launch.REPAIRS, repair)
    with pytest.raises(SelfTestError, match=probe):
        emulated_backend.self_test()


@triton.jit
def tanh_kernel(x, out, SIZE: tl.constexpr):
    tl.store(out + tl.arange(0, SIZE), tanh(tl.load(x + tl.arange(0, SIZE))))


@emulator.emulated
def run_tanh(x, out, size, grid=(1,)):
    tanh_kernel[grid](x, out, SIZE=size)
    return out


@pytest.mark.parametrize(("inputs", "outputs"), [(15, 16), (16, 15)])
def test_the_emulator_refuses_an_access_out_of_bounds(inputs, outputs):
    with pytest.raises(IndexError, match="outside"):
        run_tanh(torch.zeros(inputs), torch.zeros(outputs), 16)


def test_the_emulator_refuses_a_grid_that_cuda_would():
    with pytest.raises(ValueError, match="limit"):
        run_tanh(torch.zeros(16), torch.zeros(16), 16, grid=(1, 65536))


def test_tanh_is_relatively_accurate_everywhere():
    x = torch.cat([torch.logspace(-30, 30, 2048), torch.linspace(-3, 3, 2048)])
    torch.testing.assert_close(run_tanh(x, torch.empty(4096), 4096).double(), x.double().tanh(), rtol=3e-7, atol=0)


def test_tf32_operands_round_to_even_and_keep_the_nan_that_a_gpu_makes():
    b = torch.tensor([[1 + 2.0**-11, 1 + 3 * 2.0**-11, -1 - 3 * 2.0**-12, 0]])
    b.view(torch.int32)[0, 3] = 0x7FFFFFFF
    expected = torch.tensor([[1, 1 + 2.0**-9, -1 - 2.0**-10, torch.nan]])
    result = emulator.emulated(matmul_tf32)(torch.ones(1, 1), b)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def test_an_oversized_head_is_unsupported():
    with pytest.raises(NotImplementedError, match="513"):
        emulator.emulated(sdpa)(*torch.zeros(3, 1, 1, 1, 513), scale=1.0)


def calls():
    generator = torch.Generator().manual_seed(0)

    def normal(*shapes):
        return [torch.randn(shape, generator=generator) for shape in shapes]

    yield "matmul", normal((2, 1, 5, 7), (3, 7, 4)), {}
    qkv = normal((2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 6))
    bias, sinks = normal((5, 9), (4,))
    yield "sdpa", qkv, {"scale": 0.3}
    yield "sdpa", qkv, {"scale": -0.3, "causal": True, "mask": bias}
    yield "sdpa", qkv, {"scale": 0.3, "window": (2, 1), "softcap": 2.0, "sinks": sinks, "mask": bias > 0}
    *qkv, g, beta, state = normal((1, 9, 2, 4), (1, 9, 2, 4), (1, 9, 4, 3), (1, 9, 4), (1, 9, 4), (3, 4, 4, 3))
    inputs, options = [*qkv, -g.abs(), beta.sigmoid()], {"scale": 0.5, "l2norm": True}
    yield "delta_rule", inputs, options
    yield "delta_rule", inputs, options | {"initial_state": state, "cu_seqlens": torch.tensor([0, 4, 4, 9])}
    yield "kda", [*qkv, -normal((1, 9, 4, 4))[0].abs(), beta.sigmoid()], options
    yield "moe", normal((6, 5), (6, 4), (4, 7, 5), (4, 7, 5), (4, 5, 7)), {"top_k": 2}
    # Small integers, whose sums need no more than the 13 bits of FP8 tensor cores.
    narrow = [x.round().to(torch.float8_e4m3fn) for x in normal((5, 150), (150, 130))]
    yield "scaled_matmul", [*narrow, *normal((5, 2), (2, 2))], {"block": (1, 128, 128), "out_dtype": "float32"}
    yield "polar_express", normal((2, 9, 4)), {"coefficients": [(1.875, -1.25, 0.375)], "norm_scale": 1.01, "eps": 0.1}


@pytest.mark.parametrize(("op", "arrays", "options"), list(calls()))
def test_a_baseline_computes_what_the_kernel_does(emulated_backend, op, arrays, options):
    kernel = next(kernel for kernel in emulated_backend.kernels() if kernel.op == op)
    assert options.keys() <= inspect.signature(kernel.function).parameters.keys()
    expected = kernel.function(*arrays, **options)
    torch.testing.assert_close(emulated_backend.baselines()[op](*arrays, **options), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("op", "arrays", "options"), list(calls()))
def test_the_shortcuts_change_no_bit(emulated_backend, monkeypatch, op, arrays, options):
    kernel = next(kernel for kernel in emulated_backend.kernels() if kernel.op == op)
    fast = kernel.function(*arrays, **options)
    monkeypatch.setattr(launch, "SHORTCUTS", ())
    torch.testing.assert_close(kernel.function(*arrays, **options), fast, rtol=0, atol=0)
