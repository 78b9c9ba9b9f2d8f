"""`goldref bench`. Time is a counter that the tests' own kernels advance, so nothing here depends on a real clock."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from goldref.cli import main
from goldref.declare import declare
from goldref.kernels.backend import Kernel
from goldref.kernels.cpu.backend import BACKEND
from goldref.ops.benchmark import SIZES
from goldref.reference.arithmetic import Arithmetic
from goldref.registry import OPS, load_op
from goldref.run import timing
from goldref.run.journal import Journal
from goldref.run.known_failures import KnownFailure
from goldref.run.options import Options
from goldref.run.runner import Runner
from goldref.run.timing import ROUNDS, Job, time_in_turns
from goldref.tools.bench.engine import Bench

TIMED_OPS = [op for op in OPS if load_op(op).benchmark]
TIMED_ROWS = 300


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", clock := Clock())
    return clock


def shrunk(case, largest):
    return case.resized(**{name: min(x, largest) for name, x in case.sizes._asdict().items() if isinstance(x, int)})


def measured(kernel, baseline=None, dtype="float32", cases=None):
    options = Options.of(dtype, cases=cases)
    with Journal(options) as journal:
        return Bench(kernel.op, "small", baseline, Runner(options), journal).measure(declare(kernel.op, kernel))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, clock):
    """Runs the command on a cpu backend that has only these matmul kernels."""
    op = type(load_op("matmul"))
    monkeypatch.setattr(op, "benchmark", replace(op.benchmark, small=op.benchmark.small.resized(M=TIMED_ROWS, K=8)))

    def run(functions, *flags, baseline=None):
        kernels = [Kernel(name, "matmul", function) for name, function in functions.items()]
        monkeypatch.setattr(BACKEND, "kernels", lambda: kernels)
        monkeypatch.setattr(BACKEND, "baselines", lambda: {"matmul": baseline} if baseline else {})
        status = main(
            ["bench", "--no-isolation", "--case=normal", "--json", str(path := tmp_path / "bench.json"), *flags]
        )
        document = json.loads(path.read_text()) if path.exists() else {"results": []}
        results = {result["kernel"]: result for result in document["results"]}
        return SimpleNamespace(status=status, text="".join(capsys.readouterr()), document=document, results=results)

    return run


@pytest.fixture
def taking(clock):
    return lambda seconds, factor=1: lambda a, b: clock.spend(seconds) or factor * (a @ b)


def test_the_speed_stands_next_to_the_error(run, taking):
    ran = run({"slow": taking(0.008), "fast": taking(0.001)}, baseline=taking(0.002, factor=1.001))
    assert ran.status == 0
    assert [x["speed"] for x in ran.results.values()] == pytest.approx([0.25, 2])
    slow = ran.results["slow"]
    assert slow["timing"]["rounds"] == pytest.approx([0.008] * ROUNDS)
    assert 0 < slow["timing"]["nmse"] < 1e-13
    assert slow["baseline"]["nmse"] == pytest.approx(1e-6, rel=0.01)
    assert 0 < slow["error_over_budget"] < 1
    (row,) = (line.split() for line in ran.text.splitlines() if " slow " in line)
    assert row[:7] == ["matmul", "slow", "pass", "8.000", "2.000", "0.250", f"{slow['error_over_budget']:.2g}"]
    assert (ran.document["format"], ran.document["device"]["emulated"]) == ("goldref-bench", False)


@pytest.mark.parametrize("wrong_when_timed", [False, True], ids=["in the suite", "only at the timed size"])
def test_a_kernel_that_does_not_conform_is_not_timed(run, taking, wrong_when_timed):
    def wrong(a, b):
        return a @ b * (1.01 if (len(a) == TIMED_ROWS) == wrong_when_timed else 1)

    ran = run({"wrong": wrong, "right": taking(0.01)}, baseline=taking(0.01))
    assert ran.status == 1
    assert [(x["verdict"], x["timing"] is None) for x in ran.results.values()] == [("fail", True), ("pass", False)]
    assert "times over its budget" in ran.text
    assert ("at the timed size" in ran.text) == wrong_when_timed


@pytest.mark.parametrize(
    ("cases", "versions", "status"), [("normal", ">=1", 0), ("another", ">=1", 1), ("normal", "<1", 1)]
)
def test_a_known_failure_is_not_timed_and_does_not_fail_the_run(run, taking, monkeypatch, cases, versions, status):
    entry = KnownFailure("wrong", "matmul", [cases], "one percent too large", ["float32"], "numpy", versions)
    monkeypatch.setattr("goldref.run.runner.read_known_failures", lambda *paths: [entry])
    ran = run({"wrong": taking(0.01, factor=1.01), "right": taking(0.01)})
    assert (ran.status, ran.results["wrong"]["timing"]) == (status, None)
    assert ("known failure: one percent too large" in ran.text) == ran.results["wrong"]["known_failure"] == (not status)
    assert run({"wrong": taking(0.01, factor=1.01)}).status == 1


def test_a_kernel_that_compiles_slowly_gets_only_its_quick_cases():
    kernel = Kernel("zeros", "matmul", lambda a, b: 0 * (a @ b), quick_cases="normal")
    assert measured(kernel).failed_cases == ("matmul/normal",)


def test_an_unsupported_size_is_no_failure_but_nothing_timed_is_no_success(run, taking):
    def limited(a, b):
        if len(a) == TIMED_ROWS:
            raise NotImplementedError("too many rows")
        return a @ b

    assert run({"limited": limited, "right": taking(0.01)}).status == 0
    ran = run({"limited": limited})
    assert (ran.status, ran.results["limited"]["verdict"]) == (1, "unsupported")
    assert "too many rows" in ran.text


@pytest.mark.parametrize("baseline", [None, lambda a, b: 1 / 0], ids=["missing", "raising"])
def test_a_kernel_is_timed_without_its_baseline(run, taking, baseline):
    ran = run({"alone": taking(0.01)}, baseline=baseline)
    result = ran.results["alone"]
    assert (ran.status, result["speed"], result["timing"]["seconds"]) == (0, None, pytest.approx(0.01))
    assert ("ZeroDivisionError" in ran.text) == (baseline is not None)


def test_a_kernel_can_be_named(run, taking):
    assert list(run({"first": taking(0.01), "second": taking(0.01)}, "--kernel=second").results) == ["second"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--backend=vulkan", "--emulate"], "an emulator's times say nothing"),
        (["--kernel=tilde"], "Did you mean 'tiled'?"),
        (["--op=moe"], "no float32 kernel of moe"),
    ],
)
def test_a_run_that_cannot_measure_anything_says_why(run, taking, flags, message):
    ran = run({"tiled": taking(0.01)}, *flags)
    assert (ran.status, ran.results) == (2, {})
    assert message in ran.text


def test_an_op_without_a_benchmark_is_skipped_unless_it_is_named(run, taking, monkeypatch):
    monkeypatch.setattr(type(load_op("matmul")), "benchmark", None)
    assert "no float32 kernel of sdpa" in run({"tiled": taking(0.01)}).text
    assert "matmul has no benchmark" in run({"tiled": taking(0.01)}, "--op=matmul").text


def test_compiling_is_left_out_and_a_lazy_device_is_waited_for(clock):
    compile_times = [30.0]

    def enqueue():
        clock.spend(compile_times.pop() if compile_times else 0)
        return 0.003

    (rounds,) = time_in_turns([Job(enqueue, lambda queued: clock.spend(sum(queued)))])
    assert rounds == pytest.approx([0.003] * ROUNDS)


def test_jobs_take_turns(clock):
    order = []
    time_in_turns([Job(lambda name=name: order.append(name) or clock.spend(1), len) for name in "ab"])
    assert "".join(order).endswith("ab" * ROUNDS)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", TIMED_OPS)
def test_the_sampled_inputs_give_the_sampled_outputs(name, size):
    op = load_op(name)
    call = shrunk(op.benchmark.case(size), 16).build("float32", 0)
    whole, part = (op.reference(Arithmetic(), x) for x in (call, op.benchmark.sample_call(call)))
    for sampled, expected, output in zip(op.benchmark.sample_outputs(whole), part, whole, strict=True):
        assert 0 < sampled.size < output.size
        np.testing.assert_allclose(sampled, expected, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize(("dtype", "nmse"), [("float32", 1e-9), ("bfloat16", 1e-5)])
@pytest.mark.parametrize("name", TIMED_OPS)
def test_each_cpu_baseline_computes_its_op(monkeypatch, clock, name, dtype, nmse):
    op = type(load_op(name))
    monkeypatch.setattr(op, "benchmark", replace(op.benchmark, small=shrunk(op.benchmark.small, 16)))
    monkeypatch.setattr(timing, "_MOST_CALLS", 1)
    kernels = [kernel for kernel in BACKEND.kernels() if kernel.op == name]
    baseline = declare(name, BACKEND.baselines()[name])
    assert 0 < measured(kernels[0], baseline, dtype, "normal").baseline.nmse < nmse


def test_kernels_are_timed_in_a_process_of_their_own(tmp_path):
    path = tmp_path / "bench.json"
    assert main(["bench", "--op=matmul", "--kernel=numpy", "--case=normal", f"--json={path}"]) == 0
    (result,) = json.loads(path.read_text())["results"]
    assert len(result["timing"]["rounds"]) == len(result["baseline"]["rounds"]) == ROUNDS
