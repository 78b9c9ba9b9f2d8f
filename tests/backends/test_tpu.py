"""The tpu backend's choice of device, its self-test, and the guard on the full compile. None of this loads libtpu."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from goldref.kernels.backend import BackendUnavailableError, Kernel, SelfTestError
from goldref.kernels.tpu import backend
from goldref.kernels.tpu.backend import TpuBackend
from tests.backends import compile_tpu

jax = pytest.importorskip("jax")


@pytest.fixture
def attach(tmp_path, monkeypatch):
    """Puts a device on a mock PCI bus."""
    monkeypatch.setattr(backend, "PCI_DEVICES", tmp_path)

    def attach(vendor, device):
        slot = tmp_path / f"{vendor}-{device}"
        slot.mkdir()
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "device").write_text(f"{device}\n")

    return attach


@pytest.fixture
def settings(monkeypatch):
    """Records JAX's settings without applying them, so that no test can start a TPU runtime."""
    recorded = {}
    monkeypatch.setattr(jax.config, "update", recorded.__setitem__)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    return recorded


@pytest.fixture
def emulated():
    opened = TpuBackend()
    opened.open(emulate=True)
    return opened


def test_without_a_tpu_the_error_comes_before_jax_is_imported(tmp_path):
    script = f"""
import pathlib, sys
sys.modules["jax"] = sys.modules["libtpu"] = None
from goldref.kernels.tpu import backend
backend.PCI_DEVICES = pathlib.Path({str(tmp_path)!r})
backend.BACKEND.open(emulate=False)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path, check=False)
    error = run.stderr.splitlines()[-1]
    assert all(words in error for words in ("BackendUnavailableError", "No TPU", ".[libtpu]", "--emulate"))


def test_only_a_tpu_counts_as_one(attach):
    attach(backend.GOOGLE, "0x0042")  # A network card.
    attach("0x8086", "0x0063")
    assert not backend.has_tpu()
    attach(backend.GOOGLE, "0x0063")
    assert backend.has_tpu()


def test_emulation_keeps_jax_to_the_cpu_even_beside_a_tpu(attach, settings):
    attach(backend.GOOGLE, "0x0063")
    assert TpuBackend().open(emulate=True).emulated
    assert settings == {"jax_platforms": "cpu"}


def test_a_tpu_is_named_and_not_preallocated(attach, settings, monkeypatch):
    attach(backend.GOOGLE, "0x0063")
    chip = SimpleNamespace(device_kind="TPU v5 lite", client=SimpleNamespace(platform_version="PJRT\nbuild 1"))
    monkeypatch.setattr(jax, "devices", {"tpu": [chip]}.get)
    opened = TpuBackend()
    device = opened.open(emulate=False)
    assert (device.name, device.driver, device.emulated, device.max_work) == ("TPU v5 lite", "PJRT build 1", False, {})
    assert opened.target.interpret is False
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_tpu_that_does_not_start_gives_the_reason(attach, settings, monkeypatch):
    def busy(platform):
        raise RuntimeError("already in use")

    attach(backend.GOOGLE, "0x006f")
    monkeypatch.setattr(jax, "devices", busy)
    with pytest.raises(BackendUnavailableError, match=r"already in use\n.*--emulate"):
        TpuBackend().open(emulate=False)


def test_a_tpu_gets_one_worker():
    assert TpuBackend().max_workers(emulate=False) == 1
    assert TpuBackend().max_workers(emulate=True) is None


def test_a_tpu_keeps_its_compiled_programs(attach, settings, monkeypatch):
    attach(backend.GOOGLE, "0x0063")
    chip = SimpleNamespace(device_kind="TPU v5 lite", client=SimpleNamespace(platform_version="PJRT"))
    monkeypatch.setattr(jax, "devices", {"tpu": [chip]}.get)
    TpuBackend().open(emulate=False)
    assert settings["jax_persistent_cache_min_compile_time_secs"] == 0


@pytest.mark.parametrize("chosen", [False, True])
def test_even_a_quick_compile_reaches_the_disk(tmp_path, chosen):
    script = f"""
import pathlib, jax
from goldref.kernels.tpu import backend
backend.user_cache_path = lambda name: pathlib.Path({str(tmp_path)!r})
backend.keep_compiled_programs()
jax.jit(lambda x: x + 1)(1)
"""
    variables = {"JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "chosen") if chosen else ""}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | variables, check=True)
    assert {path.parent.name for path in tmp_path.glob("*/*")} == {"chosen" if chosen else "tpu"}


def test_a_users_pallas_call_is_interpreted_in_both_passes(emulated):
    from jax.experimental import pallas as pl

    def scale(x, factor):
        def body(x_ref, out_ref):
            out_ref[...] = x_ref[...] * factor

        return pl.pallas_call(body, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    double = jax.custom_vjp(lambda x: scale(x, 2))
    double.defvjp(lambda x: (scale(x, 2), None), lambda _, gradient: (scale(gradient, 3),))

    def theirs(x, *, shift):
        return jax.jit(double)(x) + shift

    x = jax.numpy.ones((8, 128))
    with pytest.raises(ValueError, match="interpret"):
        theirs(x, shift=1)
    hosted = emulated.host(Kernel("theirs", "matmul", theirs, "jax")).function
    np.testing.assert_array_equal(hosted(x, shift=1), 3 * x)
    np.testing.assert_array_equal(jax.grad(lambda x: hosted(x, shift=1).sum())(x), 3 * x)


def test_self_test_passes(emulated):
    emulated.self_test()


@pytest.mark.parametrize("fault", ["a sum of rounded terms", "a float32 product"])
def test_self_test_names_a_broken_primitive(emulated, monkeypatch, fault):
    from goldref.kernels.tpu import self_test, target

    if fault == "a sum of rounded terms":
        if jax.__version_info__ >= (0, 12):
            pytest.skip("this XLA no longer has the fault that the option avoids")
        monkeypatch.delitem(target.COMPILER_OPTIONS, "xla_cpu_experimental_ynn_fusion_type")
    else:
        dot = self_test.dot
        monkeypatch.setattr(self_test, "dot", lambda a, b: dot(a.astype("bfloat16"), b.astype("bfloat16")))
    # A new function, so that no program compiled earlier is reused, and this one is not kept.
    body, launch = self_test._probe_tile, self_test._launch.__wrapped__
    monkeypatch.setattr(self_test, "_probe_tile", lambda *refs: body(*refs))
    monkeypatch.setattr(self_test, "_launch", target.program(lambda target, *arguments: launch(target, *arguments)))
    with pytest.raises(SelfTestError, match=fault):
        emulated.self_test()


def test_shapes_and_option_values_share_a_program(emulated, caplog):
    sdpa = next(kernel.function for kernel in emulated.kernels() if kernel.op == "sdpa")

    def attend(heads, queries, keys, width, **options):
        q, k = (jax.device_put(np.ones((1, heads, length, width), np.float32)) for length in (queries, keys))
        np.testing.assert_allclose(sdpa(q, k, k, **options), 1, rtol=1e-6)

    attend(1, 1, 1, 1, scale=1.0)
    with jax.log_compiles():
        attend(3, 129, 300, 40, scale=0.5, causal=True, window=(7, 0))
        assert not caplog.records
        attend(1, 1, 1, 1500, scale=1.0)
        assert caplog.records


@pytest.mark.parametrize(("option", "shape"), [("mask", (3, 5)), ("mask", (1, 1, 1, 4, 4)), ("sinks", (3,))])
def test_misshapen_attention_options_are_refused(emulated, option, shape):
    sdpa = next(kernel.function for kernel in emulated.kernels() if kernel.op == "sdpa")
    q = np.ones((1, 2, 4, 8), np.float32)
    with pytest.raises(ValueError, match=f"{option} has shape"):
        sdpa(q, q, q, scale=1.0, **{option: np.zeros(shape, np.float32)})


@pytest.mark.parametrize("op", ["matmul", "sdpa", "delta_rule", "moe", "polar_express"])
def test_a_baseline_computes_what_the_kernel_does(emulated, op):
    from tests.backends.tpu_examples import PLAIN

    example = next(example for example in PLAIN if example.op == op)
    kernel = next(kernel for kernel in emulated.kernels() if kernel.op == op)
    results = (example.call(f, example.arrays("float32")) for f in (emulated.baselines()[op], kernel.function))
    for got, expected in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)


def test_compile_check_accepts_only_full_isolation():
    faults, isolated = compile_tpu.isolation_faults, compile_tpu.ENVIRONMENT
    assert faults(isolated | {"PATH": "/bin"}, ["lo"]) == []
    assert faults(isolated, ["lo", "eth0"]) == ["network interface eth0 is visible"]
    for name, value in isolated.items():
        assert faults(isolated | {name: ""}, ["lo"]) == [f"{name} must be {value}"]
    for name in ("TPU_NAME", "LIBTPU_INIT_ARGS", "JAX_FORCE_TPU_INIT"):
        assert faults(isolated | {name: "1"}, ["lo"]) == [f"{name} must not be set"]


def test_compile_check_stops_before_compiling(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(compile_tpu.ENVIRONMENT))
    monkeypatch.setattr(compile_tpu.socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    monkeypatch.setattr(compile_tpu, "compile_all", lambda pattern: pytest.fail("it went on to load libtpu"))
    with pytest.raises(SystemExit, match="Refusing to load libtpu: network interface eth0"):
        compile_tpu.main()
