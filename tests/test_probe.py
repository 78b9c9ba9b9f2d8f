"""`goldref.probe`, its command and its example."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.kernels.cpu import delta_rule, matmul, moe, polar_express, sdpa

from .subjects.formats import as_bf16, as_f16, flush_f16_subnormals, keep_bits, truncated
from .subjects.products import multipass, partial_products, tensor_core, tf32

EXAMPLE = Path(__file__).parents[1] / "examples" / "hidden_precision.py"
probe = partial(goldref.probe, "matmul")


def narrowing(narrow):
    return lambda a, b: narrow(a) @ narrow(b)


def switched(condition, kernel=tf32):
    def switching(a, b):
        return (kernel if condition(a.shape[-2], b.shape[-1], a.shape[-1], a, b) else np.matmul)(a, b)

    return switching


def adding_in(narrow):
    def kernel(a, b):
        total = 0
        for part in partial_products(a.astype(np.float64), b.astype(np.float64), 64):
            total = narrow(total + part)
        return total.astype(np.float32)

    return kernel


def flushed(x):
    return np.where(np.abs(x) < 2.0**-126, 0, x)


def test_the_example_finds_the_bits_and_does_not_blame_the_broadcast(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    product, attention = capsys.readouterr().out.split("sdpa attention")
    assert product.count("11 bits, float32 range, when M >= 2  truncate") == 2
    assert product.count("N, K, a_batch, b_batch, layout") == 2
    assert "broadcast" not in product
    assert "11 bits, float32 range, when Lq >= 2 and D > 128  truncate" in attention


def test_the_diagnosis_probes_a_kernel_that_truncates_and_not_one_that_is_scaled():
    truncating = runpy.run_path(str(EXAMPLE))["matmul"]
    cut, scaled = (
        goldref.check("matmul", kernel, cases="normal").diagnoses[0]
        for kernel in (truncating, lambda a, b: (a @ b) * np.float32(0.9993))
    )
    assert cut.kind == "precision" != scaled.kind
    assert "11 bits, float32 range, when M >= 2" in cut.text


@pytest.mark.parametrize(
    ("kernel", "kept", "rounding", "flushes"),
    [
        (tf32, "11 bits, float32 range", "nearest", False),
        (narrowing(as_f16), "11 bits, float16 range", "nearest", False),
        (narrowing(lambda x: flush_f16_subnormals(as_f16(x))), "11 bits, float16 range", "nearest", True),
        (narrowing(as_bf16), "8 bits, float32 range", "nearest", False),
        (narrowing(lambda x: (x.view("u4") >> 5 << 5).view("f4")), "19 bits, float32 range", "truncate", False),
        (narrowing(flushed), "24 bits, float32 range", None, True),
    ],
    ids=["tf32", "float16", "float16 flushed", "bfloat16", "19 bits cut", "flushed"],
)
def test_the_format_of_the_operands(kernel, kept, rounding, flushes):
    found = probe(kernel)
    assert [(str(x), x.rounding, x.flushes_subnormals) for x in found.operands.values()] == [
        (kept, rounding, flushes)
    ] * 2
    assert (str(found.accumulator), found.result_bits) == ("24 bits, nearest", 24)


def test_three_bfloat16_passes_are_not_taken_for_float32():
    assert 16 <= probe(partial(multipass, count=2)).operands["a"].bits <= 18


def test_each_operand_is_measured_apart():
    assert [x.bits for x in probe(lambda a, b: a @ keep_bits(b, 14)).operands.values()] == [24, 14]


def test_a_narrow_result_is_not_put_down_to_the_operands():
    found = probe(lambda a, b: as_bf16(a @ b))
    assert (found.result_bits, found.accumulator.bits) == (8, 24)
    assert "the arguments may keep more" in str(found)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (adding_in(as_f16), "11 bits, nearest"),
        (adding_in(lambda x: truncated(x, np.float16)), "11 bits, truncate"),
        (adding_in(lambda x: x), "at least 28 bits"),
        (partial(tensor_core, block=64), "24 bits, truncate"),
        (switched(lambda m, *_: m >= 2, partial(tensor_core, block=64)), "24 bits, truncate, when M >= 2"),
        (switched(lambda m, n, k, *_: k > 1024, adding_in(as_f16)), "11 bits, nearest, when K > 1024"),
    ],
)
def test_the_accumulator(kernel, expected):
    assert str(probe(kernel).accumulator) == expected


def test_a_float16_accumulator_shows_under_float16_inputs():
    found = probe(lambda a, b: adding_in(as_f16)(a, b).astype(a.dtype), dtype="float16")
    assert (found.operands["a"].rounding, found.accumulator.bits) == (None, 11)


SWITCHES = {
    "M >= 2": lambda m, *_: m >= 2,
    "M = 1": lambda m, *_: m == 1,
    "M > 300": lambda m, *_: m > 300,
    "N is a multiple of 16": lambda m, n, *_: n % 16 == 0,
    "K > 128": lambda m, n, k, *_: k > 128,
    "M >= 2 and N >= 2": lambda m, n, *_: min(m, n) >= 2,
    "N >= 2, or M >= 2": lambda m, n, *_: max(m, n) >= 2,
    "the inputs are batched": lambda m, n, k, a, b: max(a.ndim, b.ndim) > 2,
    "the batch holds 8 or more": lambda m, n, k, a, b: (a @ b).size >= 8 * m * n,
    "a batch is broadcast": lambda m, n, k, a, b: a.shape[:-2] != b.shape[:-2],
    "the inputs are strided": lambda m, n, k, a, b: a.strides[-1] == 8 and a.strides[-2] >= 8,
    "K < 1000": lambda m, n, k, *_: k < 1000,
    "the sizes are not near M = 128, N = 128, K = 256": lambda m, n, k, *_: m * n * k < 2**22,
}


@pytest.mark.parametrize("when", SWITCHES)
def test_what_switches_the_bits(when):
    assert str(probe(switched(SWITCHES[when])).operands["b"]) == f"11 bits, float32 range, when {when}"


def test_range_and_flushing_have_switches_of_their_own():
    def kernel(a, b):
        a = np.clip(a, -65504, 65504) if a.shape[-1] > 64 else a
        return a @ (flushed(b) if a.shape[-2] == 1 else b)

    a, b = probe(kernel).operands.values()
    assert str(a) == "24 bits, float16 range, when K > 64"
    assert b.subnormals == "flushed below 2^-126, when M = 1"


def test_a_path_for_large_calls_is_found_at_the_sizes_given():
    kernel = switched(lambda m, n, *_: m > 160 and n > 160)
    assert probe(kernel).operands["a"].bits == 24
    assert probe(kernel, sizes={"M": 200, "N": 200, "K": 2}).operands["a"].when == "M > 160 and N > 160"


def test_a_kernel_that_takes_only_some_sizes_is_probed_at_those():
    def tiled(a, b):
        assert a.shape[-1] % 16 == b.shape[-1] % 16 == 0
        return switched(lambda m, *_: m >= 2)(a, b)

    assert probe(tiled).operands["a"].when == "M >= 2"


HONEST = {
    "matmul": matmul.matmul,
    "sdpa": sdpa.sdpa,
    "delta_rule": delta_rule.chunked,
    "moe": moe.moe,
    "polar_express": polar_express.polar_express,
}


@pytest.mark.parametrize(
    ("dtype", "kept"),
    [("float32", "24 bits, float32"), ("float16", "11 bits, float16"), ("bfloat16", "8 bits, float32")],
)
@pytest.mark.parametrize("op", HONEST)
def test_an_honest_kernel_keeps_all_that_its_dtype_has(op, dtype, kept):
    found = goldref.probe(op, HONEST[op], dtype=dtype)
    assert {(str(x), x.rounding, x.subnormals) for x in found.operands.values()} == {(f"{kept} range", None, "kept")}
    assert str(found.accumulator) == ("None" if op in ("delta_rule", "polar_express") else "24 bits, nearest")
    assert "may keep more" not in str(found)


def test_it_says_what_it_could_not_measure():
    assert str(goldref.probe("sdpa", lambda q, k, v, *, scale: sdpa.sdpa(q, k, v, scale=scale))).endswith("q, k")


@pytest.mark.parametrize(
    ("op", "kernel", "keywords", "words"),
    [
        ("matmul", lambda a, b: 1 / 0, {}, "it raised ZeroDivisionError"),
        ("matmul", lambda a, b: 3 * (a @ b), {}, "even a number of 3 bits"),
        ("matmul", matmul.matmul, {"dtype": "fp16"}, "unknown dtype"),
        ("matmul", matmul.matmul, {"sizes": {"D": 4}}, "choose from M, N, K"),
        ("sdpa", sdpa.sdpa, {"sizes": {"Hq": 3}}, "do not fit together"),
        ("gdn_layer", lambda *arrays, **options: None, {}, "cannot be probed"),
    ],
)
def test_what_cannot_be_probed_says_why(op, kernel, keywords, words):
    with pytest.raises(goldref.UsageError, match=words):
        goldref.probe(op, kernel, **keywords)


def test_the_command_writes_a_table_json_and_a_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    files = ["--json", str(tmp_path / "p.json"), "--plot", str(tmp_path / "p.svg")]
    assert main(["probe", f"{EXAMPLE}:matmul", "--op", "matmul", "--size", "K=300", *files]) == 0
    assert "11 bits, float32 range, when M >= 2" in capsys.readouterr().out
    written = json.loads((tmp_path / "p.json").read_text())
    assert (written["format"], written["accumulator"]["bits"]) == ("goldref-probe", 24)
    expected = {"bits": 11, "range": "float32 range", "when": "M >= 2", "flushes_subnormals": False}
    assert expected.items() <= written["operands"]["b"].items()
    assert "11 bits, when M &gt;= 2" in (tmp_path / "p.svg").read_text()
