from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("mlx.core")

import mlx.core as mx

from goldref.kernels.backend import SelfTestError
from goldref.kernels.metal.compiler import CompileError, Compiler
from goldref.kernels.metal.emulator import Emulator, KernelFaultError
from goldref.kernels.metal.launch import Launcher, Output
from goldref.kernels.metal.self_test import check_primitives
from goldref.kernels.metal.shader import SHADERS
from tests.backends.edited_shaders import edited_copy
from tests.backends.metal_sources import needs_emulator, small_shader

pytestmark = needs_emulator

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    return Compiler(tmp_path_factory.mktemp("objects"))


@pytest.fixture
def run(compiler, tmp_path):
    def run(body, x=None):
        x = mx.arange(128.0) if x is None else x
        (tmp_path / "small.metal").write_text(small_shader(body))
        (y,) = Launcher(Emulator(compiler), tmp_path)("small", (1, 1, 1), x=x, y=Output(x.shape, x.dtype))
        return np.array(y.astype(mx.float32))

    return run


@pytest.mark.parametrize(
    ("old", "new", "blamed"),
    [
        ("emulator::machine->meet(emulator::THREADGROUP, line);", "", "barrier"),
        ("shift_rounding(as_type<uint>(value), 16)", "as_type<uint>(value) >> 16", "cast to bfloat16"),
        ("sign | uint(__builtin_rintf(magnitude * 0x1p24f))", "sign", "cast to float16"),
        ("width > 0; width /= 2", "width > 1; width /= 2", "simd_sum"),
        ("fma(left[8 * i + k]", "fma(float(half(left[8 * i + k]))", "matrix product"),
        ("{0,  2,  8,  10,", "{0,  8,  2,  10,", "matrix product"),
        ("__builtin_tanhf(x)", "1.0f - 2.0f / (exp(2.0f * x) + 1.0f)", "tanh"),
    ],
)
def test_the_self_test_names_what_is_broken_in_an_emulator(compiler, tmp_path, old, new, blamed):
    broken = edited_copy(SHADERS.parent, tmp_path / "metal", "emulator_stdlib.h", old, new)
    with pytest.raises(SelfTestError, match=blamed):
        check_primitives(Launcher(Emulator(compiler, broken)))


def test_a_barrier_orders_threadgroup_memory_and_its_absence_shows(run):
    body = "threadgroup float tile[THREADS]; tile[worker] = x[worker]; {} y[worker] = tile[THREADS - 1 - worker];"
    np.testing.assert_array_equal(run(body.format(BARRIER)), np.arange(128)[::-1])
    assert np.isnan(run(body.format(""))[:64]).all()


@pytest.mark.parametrize(
    "body",
    [
        f"if (worker < 64) {BARRIER}",
        f"if (worker < 64) {BARRIER}\nelse {BARRIER}",
        "if (worker % 2 == 0) y[worker] = simd_sum(x[worker]);",
    ],
    ids=["skipped barrier", "two barriers", "half a simdgroup"],
)
def test_divergence_is_an_error_and_the_next_launch_is_sound(run, body):
    with pytest.raises(KernelFaultError, match="threads diverge"):
        run(body)
    np.testing.assert_array_equal(run("y[worker] = simd_max(x[worker]);"), np.arange(128) | 31)


def test_a_write_past_an_output_is_an_error(run):
    with pytest.raises(KernelFaultError, match="wrote outside y"):
        run("y[worker + 1] = x[worker];")


def test_a_read_past_an_input_and_an_unwritten_output_are_nan(run):
    y = run("if (worker > 0) y[worker] = x[worker + 1];")
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(y)), [0, 127])


def test_float32_subnormals_are_flushed_inside_a_kernel_only(run):
    assert not run("y[worker] = x[worker] * 0.25f;", mx.full(128, 2.0**-126)).any()
    assert np.float32(2.0**-126) * np.float32(0.25) > 0


@pytest.mark.parametrize(("name", "dtype"), [("half", np.float16), ("bfloat", ml_dtypes.bfloat16)])
def test_casts_match_numpy_at_and_around_every_value_and_tie(run, name, dtype):
    dropped = 23 - ml_dtypes.finfo(dtype).nmant
    ties = np.arange(0, 2**32, 2 ** (dropped - 1), dtype=np.int64)
    x = np.concatenate([ties - 1, ties, ties + 1]).astype(np.uint32).view(np.float32)
    y = run(f"for (int i = worker; i < {x.size}; i += THREADS) y[i] = float({name}(x[i]));", mx.array(x))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y, x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y[0] = 1.0f;", "operator=|overloaded '='"),
        ("y[0] = T(float(min(worker, thread_index_in_threadgroup)));", "ambiguous"),
        ("threadgroup float first[4096]; threadgroup float second[4097];", "32 KiB"),
    ],
    ids=["implicit bfloat", "mixed min", "threadgroup memory"],
)
def test_the_build_rejects_what_metal_would(run, body, complaint):
    with pytest.raises(CompileError, match=complaint):
        run(body, mx.zeros(128, mx.bfloat16))


def test_concurrent_workers_build_an_object_once_and_an_edit_builds_anew(tmp_path, monkeypatch):
    workers = [Compiler(tmp_path) for _ in range(4)]
    builds = []
    invoke = Compiler._run
    monkeypatch.setattr(Compiler, "_run", lambda *arguments: builds.append(arguments) or invoke(*arguments))
    with ThreadPoolExecutor(len(workers)) as pool:
        (library,) = set(pool.map(lambda worker: worker.build("answer", "int answer = 1;"), workers))
    assert len(builds) == 1
    assert workers[0].build("answer", "int answer = 2;").read_bytes() != library.read_bytes()


def test_a_failed_build_leaves_nothing_to_load(tmp_path):
    with pytest.raises(CompileError, match="undeclared"):
        Compiler(tmp_path).build("wrong", "int answer = undeclared;")
    assert not list(tmp_path.glob("*.so"))
