import inspect
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("mlx.core")

import mlx.core as mx

from goldref.kernels.backend import BackendUnavailableError, Kernel
from goldref.kernels.metal.backend import MetalBackend
from tests.backends.metal_sources import needs_emulator


@pytest.fixture(scope="module")
def backend():
    backend = MetalBackend()
    backend.open(emulate=True)
    backend.self_test()
    return backend


@pytest.fixture(scope="module")
def kernels(backend):
    return {kernel.op: kernel.function for kernel in backend.kernels()}


@needs_emulator
def test_the_emulator_refuses_a_users_kernel(backend):
    with pytest.raises(BackendUnavailableError, match="cannot run your kernel"):
        backend.host(Kernel("theirs", "matmul", mx.matmul, "mlx"))


def test_importing_the_backend_imports_no_framework():
    script = "import sys, goldref.kernels.metal.backend; sys.exit('mlx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_without_a_gpu_the_error_says_how_to_emulate(monkeypatch):
    monkeypatch.setattr(mx.metal, "is_available", lambda: False)
    with pytest.raises(BackendUnavailableError, match=r"No Metal GPU.*--emulate"):
        MetalBackend().open(emulate=False)


@pytest.mark.parametrize(("compiler", "advice"), [("no-such-compiler", "Install g"), ("false", "needs a working")])
def test_without_a_compiler_the_error_says_what_is_needed(monkeypatch, compiler, advice):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(BackendUnavailableError, match=advice):
        MetalBackend().open(emulate=True)


@pytest.mark.parametrize("worker", [0, 3])
def test_every_worker_takes_the_one_gpu(monkeypatch, worker):
    chosen = []
    monkeypatch.setattr(mx.metal, "is_available", lambda: True)
    monkeypatch.setattr(mx, "set_default_device", chosen.append)
    monkeypatch.setattr(mx, "device_info", lambda _: {"device_name": "Apple M3", "architecture": "applegpu_g15g"})
    device = MetalBackend().open(emulate=False, worker=worker)
    assert chosen == [mx.gpu]
    assert (device.name, device.emulated, device.max_work) == ("Apple M3 (applegpu_g15g)", False, {})


@needs_emulator
def test_the_device_says_that_it_is_emulated_and_reports_tf32(monkeypatch):
    monkeypatch.setenv("MLX_ENABLE_TF32", "0")
    device = MetalBackend().open(emulate=True)
    assert device.emulated
    assert device.settings["MLX_ENABLE_TF32"] == "0"


@needs_emulator
@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("matmul", [(2, 1, 9, 17), (3, 17, 70)], {}),
        ("sdpa", [(2, 4, 9, 12), (2, 2, 20, 12), (2, 2, 20, 12)], {"scale": 0.3, "causal": True}),
        ("delta_rule", [(2, 9, 2, 5)] * 2 + [(2, 9, 4, 6)] + [(2, 9, 4)] * 2, {"scale": 0.3, "l2norm": True}),
        ("moe", [(70, 9), (70, 3), (3, 5, 9), (3, 5, 9), (3, 9, 5)], {"top_k": 2}),
        ("polar_express", [(2, 70, 33)], {"coefficients": [(1.9, -1.3, 0.4)] * 2, "norm_scale": 1.1, "eps": 0.5}),
    ],
)
def test_each_baseline_computes_what_its_kernel_does(backend, kernels, op, shapes, options):
    rng = np.random.default_rng(0)
    inputs = [mx.array(rng.uniform(-1, 0, shape).astype(np.float32)) for shape in shapes]
    baseline = backend.baselines()[op]
    assert inspect.signature(baseline).parameters.keys() <= inspect.signature(kernels[op]).parameters.keys()
    with mx.stream(mx.cpu):  # A GPU might use TF32.
        ours, theirs = kernels[op](*inputs, **options), baseline(*inputs, **options)
        for own, other in zip(*((ours, theirs) if op == "delta_rule" else ([ours], [theirs])), strict=True):
            np.testing.assert_allclose(np.array(own), np.array(other), rtol=1e-4, atol=1e-5)


@needs_emulator
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": mx.ones((3, 4), mx.bool_)}, ValueError, "does not broadcast"),
        ({"mask": mx.ones((4, 4), mx.float16)}, TypeError, "float16; expected"),
        ({"sinks": mx.ones(3)}, ValueError, "sinks has shape"),
        ({"window": (-1, 0)}, ValueError, "non-negative"),
    ],
)
def test_a_bad_attention_option_is_named(kernels, options, error, message):
    heads = mx.ones((1, 2, 4, 8))
    with pytest.raises(error, match=message):
        kernels["sdpa"](heads, heads, heads, scale=1.0, **options)


@needs_emulator
def test_an_empty_product_is_empty_or_zero(kernels):
    assert kernels["matmul"](mx.ones((0, 3)), mx.ones((3, 2))).shape == (0, 2)
    assert kernels["matmul"](mx.ones((1, 0)), mx.ones((0, 2))).tolist() == [[0, 0]]


@needs_emulator
def test_a_nan_logit_spoils_only_its_own_token(kernels):
    logits = mx.array([[0.0, 1.0, 2.0], [np.nan] * 3, [2.0, 1.0, 0.0]])
    weights = mx.ones((3, 4, 4))
    out = kernels["moe"](mx.ones((3, 4)), logits, weights, weights, weights, top_k=2)
    assert mx.isnan(out).any(axis=1).tolist() == [False, True, False]
