"""Everyday arguments and kernels that are easy to mishandle."""

import io
from functools import partial
from pathlib import Path

import pytest

import goldref
from goldref.cli import main
from tests.greens.commands import CASES, MATMUL, command, in_process, json_in, named
from tests.greens.matmuls import right, wandering
from tests.runs.commands import sheets, suite


@pytest.mark.parametrize("rules", [("multiple of 16", "at most 32"), ("at most 32", "multiple of 16")])
def test_every_rule_of_a_repeated_limit_applies(rules):
    flags = [f"--limit=K={rule}" for rule in rules]
    assert command("export", "cases", *MATMUL, "--case=edge-M9-N63-K2", *flags).status == 0
    depths = {call["inputs"]["a"]["shape"][-1] for call in json_in("cases/manifest.json")["calls"]}
    assert depths == {16, 32}
    assert all(rule in in_process("check", named(right), *MATMUL, *flags).text for rule in rules)


@pytest.mark.parametrize(
    "flags",
    [["--limit=K=64", "--limit=K=128"], ["--convention=alignment=top-left", "--convention=alignment=bottom-right"]],
)
def test_repeated_flags_that_contradict_each_other_are_refused(flags):
    op = "matmul" if "limit" in flags[0] else "sdpa"
    assert command("export", "cases", f"--op={op}", "--case=golden-normal", *flags).status == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", *MATMUL, "--no-diagnosis", "--report=out.json"],
        ["fuzz", "--op=matmul", "--seed=0", "--cases=2", "--report=out.json"],
        ["diff", named(right), *MATMUL, "--json=out.json"],
        ["range", "--op=matmul", "--no-search", "--scales=1", "--json=out.json"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_kernel_that_changes_directory_does_not_move_the_output(arguments):
    start = Path.cwd()
    assert in_process(arguments[0], named(wandering), *arguments[1:]).status == 0
    assert list(start.rglob("out.json")) == [start / "out.json"]


def test_nor_does_it_move_the_report_of_the_function():
    start = Path.cwd()
    goldref.check("matmul", wandering, cases=CASES, diagnose=False, report="during.json")
    assert command("report", start / "during.json").status == 0


@pytest.mark.parametrize("kind", ["meta", "sparse", "complex"])
def test_an_output_that_holds_no_plain_numbers_fails_and_does_not_raise(kind):
    torch = pytest.importorskip("torch")
    spoil = {"meta": lambda x: x.to("meta"), "sparse": torch.Tensor.to_sparse, "complex": torch.Tensor.cfloat}[kind]
    report = goldref.check("matmul", lambda a, b: spoil(a @ b), framework="torch", cases=CASES)
    assert report.counts == {"fail": 3}


def test_no_test_is_planned_for_a_dtype_that_a_kernel_does_not_declare():
    flags = ["--no-isolation", "--report=report.json", "-k", "golden-normal and good"]
    ended = suite("good", *flags, TOY_DTYPES="float16")
    assert ended.returncode == 0
    assert "skipped" not in ended.stdout
    assert (sheets()["good"].dtype, len(json_in("report.json")["runs"][0]["sheets"])) == ("float16", 1)


def test_asking_only_for_a_dtype_that_it_does_not_declare_is_no_pass():
    kernel = goldref.Kernel("halves", "matmul", right, dtypes=("float16",))
    assert not goldref.check("matmul", kernel, dtype="float32", cases=CASES).passed


def test_a_report_records_torchs_matmul_flags(request):
    matmul = pytest.importorskip("torch").backends.cuda.matmul

    def recorded():
        goldref.check("matmul", lambda a, b: a @ b, framework="torch", cases=CASES, diagnose=False, report="r.json")
        return json_in("r.json")["runs"][0]["device"]["settings"]

    flag = "allow_bf16_reduced_precision_reduction"
    request.addfinalizer(partial(setattr, matmul, flag, getattr(matmul, flag)))
    for value in (False, True):
        setattr(matmul, flag, value)
        assert recorded()[f"torch.cuda.matmul.{flag}"] == str(value)
    assert f"torch.cuda.matmul.{flag}=True" in command("report", "r.json").text


def test_a_name_that_the_locale_cannot_encode_is_spelled_out(monkeypatch, tmp_path):
    (tmp_path / "k.py").write_text("def na\u00efve(a, b):\n    return a @ b\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", printed := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert main(["check", f"{tmp_path}/k.py:na\u00efve", "--op=matmul", "--case=normal", "--no-isolation"]) == 0
    printed.seek(0)
    assert r"na\xefve" in printed.read()
