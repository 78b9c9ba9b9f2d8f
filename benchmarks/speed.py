"""How fast goldref itself is. Run it on an idle machine, in a Python that has no ML framework."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory

# Before NumPy starts its threads, so that the ratios are those of one core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from goldref.declare import declare
from goldref.judge import expectation
from goldref.judge.trial import examine_call
from goldref.kernels.blocks import CORE_TYPES
from goldref.reference.arithmetic import Arithmetic
from goldref.registry import load_backend, load_op
from goldref.terminal import table

SUITE = ["-m", "pytest", "-q", "--pyargs", "goldref.conformance"]
#: Large enough that arithmetic, not Python, is what is timed.
SIZES = {
    "matmul": {"M": 512, "N": 512, "K": 2048},
    "sdpa": {"Lq": 512, "Lk": 512, "D": 128},
    "delta_rule": {"T": 256, "K": 128, "V": 128},
    "moe": {"T": 256, "E": 8, "H": 512, "I": 256},
    "polar_express": {"M": 256, "N": 512},
    "gdn_layer": {"T": 256, "H": 256, "Hk": 1, "Hv": 2, "K": 128, "V": 128},
}
CHECK = """
import goldref, goldref.kernels.cpu.{op} as kernels
for seed in range({seeds}):
    assert goldref.check("{op}", kernels.{function}, seed=seed, limits={limits})
"""
CHECK_PLAIN_EXPERTS = """
import goldref, goldref.kernels.cpu.moe as kernels
def moe(x, router_logits, w_gate, w_up, w_down, *, top_k, renormalize=True):
    return kernels.moe(x, router_logits, w_gate, w_up, w_down, top_k=top_k, renormalize=renormalize)
assert goldref.check("moe", moe)
"""
#: Of an op's NumPy kernels, where it has several.
FUNCTIONS = {"delta_rule": "chunked", "kda": "chunked", "gdn_layer": "fused"}


def child(*arguments: str, cache: str | None = None) -> tuple[float, float]:
    """The seconds that a Python process takes, and the megabytes of its largest process. The cache starts empty."""
    with TemporaryDirectory() as folder:
        environment = {name: x for name, x in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
        environment["GOLDREF_CACHE_DIR"] = cache or folder
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{arguments} failed")
    return seconds, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def judgement(op: str, seed: int) -> tuple[float, float]:
    """A cold and a warm judgement of a right output, in float64 reference runs. The kernel's time is left out."""
    subject = declare(op, next(kernel for kernel in load_backend("cpu").kernels() if kernel.op == op))
    case = next(case for case in load_op(op).cases() if case.name == "normal").resized(**SIZES[op])
    call = case.build("bfloat16", seed)
    outputs = subject.run(call)
    reference = min(seconds_of(lambda: subject.op.reference(Arithmetic(), call)) for _ in range(3))

    def judge() -> None:
        expectation._recent.clear()
        examine_call(subject, replace(call), outputs)

    return seconds_of(judge) / reference, seconds_of(judge) / reference


def judgements() -> Iterator[tuple[str, ...]]:
    with TemporaryDirectory() as os.environ["GOLDREF_CACHE_DIR"]:
        for op in SIZES:
            cold, warm = map(statistics.median, zip(*(judgement(op, seed) for seed in range(5)), strict=True))
            yield op, f"{cold:.1f}", f"{warm:.2f}"


def check(op: str, seeds: int = 1, cache: str | None = None, **limits: object) -> tuple[float, float]:
    return child("-c", CHECK.format(op=op, function=FUNCTIONS.get(op, op), seeds=seeds, limits=limits), cache=cache)


def runs() -> Iterator[tuple[str, ...]]:
    with TemporaryDirectory() as cache, TemporaryDirectory() as of_experts:
        check("moe", cache=of_experts)
        found = {
            "quick tier, -n 0": child(*SUITE, "-n", "0"),
            "quick tier, -n 2": child(*SUITE, "-n", "2", cache=cache),
            "quick tier, -n 2, warm cache": child(*SUITE, "-n", "2", cache=cache),
            **{f"one check of {op}": check(op) for op in (*SIZES, "kda", "paged_attention", "scaled_matmul")},
            "one check of moe, warm cache": check("moe", cache=of_experts),
            "one check of moe, five GGUF types": check("moe", quantization=CORE_TYPES),
            "one check of moe, plain": child("-c", CHECK_PLAIN_EXPERTS),
            "ten checks of sdpa": check("sdpa", seeds=10),
        }
    for name, (seconds, megabytes) in found.items():
        yield name, f"{seconds:.1f}", f"{megabytes:.0f}"


if __name__ == "__main__":
    # The runs come first, since a child's peak memory starts from its parent's.
    print(table(("run", "seconds", "peak MB"), runs()), end="\n\n")
    print(table(("op", "cold judgement", "warm judgement"), judgements()))
