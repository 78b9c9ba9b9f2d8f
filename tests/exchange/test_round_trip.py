"""Export, answer from files, judge: the verdicts are those that `check` gives the same kernel."""

import json
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.declare import declare
from goldref.judge.verdict import UnsupportedError
from goldref.kernels.cpu import (
    delta_rule,
    gdn_layer,
    kda,
    matmul,
    moe,
    paged_attention,
    polar_express,
    scaled_matmul,
    sdpa,
    small_ops,
)
from goldref.reference.formats import FORMATS
from goldref.registry import OPS, load_op
from goldref.run.files.dry_run import dry_run
from tests.exchange.programs import answer, calls_of, exported, judge_folder

KERNELS = {
    "matmul": matmul.matmul,
    "sdpa": sdpa.sdpa,
    "delta_rule": delta_rule.recurrent,
    "kda": kda.recurrent,
    "scaled_matmul": scaled_matmul.scaled_matmul,
    "moe": moe.moe,
    "polar_express": polar_express.polar_express,
    "gdn_layer": gdn_layer.fused,
    "paged_attention": paged_attention.paged_attention,
    **{kernel.op: kernel.function for kernel in small_ops.KERNELS},
}


def one_of_each_procedure(op, dtype):
    plain = (x for x in load_op(op).cases() if dtype in x.dtypes and not set(x.options) & set(load_op(op).extensions))
    cases = sorted(plain, key=lambda case: -case.work)
    return [case.name for case in {case.procedure.__name__: case for case in cases}.values()]


def assert_agrees_with_check(folder, op, dtype, container, names):
    exported(folder, op, *names, flags=[f"--dtype={dtype}", f"--format={container}"])
    judged = judge_folder(answer(folder, KERNELS[op]))
    checked = goldref.check(op, KERNELS[op], dtype=dtype, cases=[x.case_id for x in judged.results])
    assert judged.passed
    for ours, theirs in zip(judged.results, checked.results, strict=True):
        assert ours == theirs or "a file cannot hold a view" in ours.message


@pytest.mark.parametrize(
    ("op", "dtype", "container"),
    [
        ("matmul", "float32", "npy"),
        ("sdpa", "bfloat16", "npy"),
        ("delta_rule", "float16", "safetensors"),
        ("moe", "bfloat16", "safetensors"),
        ("polar_express", "float32", "safetensors"),
        ("gdn_layer", "float32", "npy"),
        ("scaled_matmul", "bfloat16", "safetensors"),
        ("paged_attention", "float16", "safetensors"),
    ],
)
def test_every_procedure_gives_the_results_of_check(tmp_path, op, dtype, container):
    assert_agrees_with_check(tmp_path, op, dtype, container, one_of_each_procedure(op, dtype))


@pytest.mark.parametrize("container", ["npy", "safetensors"])
def test_an_extension_is_exported_once_it_is_named(tmp_path, container):
    exported(tmp_path, "matmul", "q8_0-golden-normal", flags=["--features=quantization", f"--format={container}"])
    assert calls_of(tmp_path)[0]["inputs"]["b"]["dtype"] == "uint8"
    assert judge_folder(answer(tmp_path, matmul.matmul)).passed


@pytest.mark.nightly
@pytest.mark.parametrize("op", OPS)
def test_every_case_gives_the_result_of_check(tmp_path, op):
    assert_agrees_with_check(tmp_path, op, "float32", "safetensors", [])


def test_carried_state_is_the_programs_own_earlier_output(tmp_path):
    exported(tmp_path, "delta_rule", "split-at-16-32")
    *_, before, last = calls_of(tmp_path)
    assert last["carried"] == ["initial_state"]
    assert last["inputs"]["initial_state"] == before["outputs"]["final_state"]

    def forgetful(*, initial_state=None, **arguments):
        return delta_rule.recurrent(**arguments)

    (failure,) = judge_folder(answer(tmp_path, forgetful)).failures
    assert "split at tokens [16, 32]" in failure.message


def test_carried_state_keeps_the_declared_layout(tmp_path):
    def transposing(*, initial_state=None, **arguments):
        out, state = delta_rule.recurrent(
            **arguments, initial_state=None if initial_state is None else initial_state.mT
        )
        return out, state.mT

    exported(tmp_path, "delta_rule", "split-at-16-32", flags=["--convention=state=VK"])
    assert judge_folder(answer(tmp_path, transposing)).passed


def test_a_case_that_computes_inputs_from_outputs_is_left_out():
    def feeds_back(trial, call):
        (c,) = trial.run(call)
        trial.conforms(call.with_(a=call.wide("a") * c.mean()))

    case = replace(load_op("matmul").cases()[0], procedure=feeds_back)
    with pytest.raises(UnsupportedError, match="computed from earlier outputs"):
        dry_run(declare("matmul", matmul.matmul), case, "float32", 0)


def test_a_replayed_answer_is_caught(tmp_path):
    remembered = {}
    exported(tmp_path, "matmul", "repeated-calls")
    answer(tmp_path, lambda a, b: remembered.setdefault(a.shape, a @ b))
    assert "after an equal call with another a" in judge_folder(tmp_path).failures[0].message


def test_drifting_bits_fail_only_a_program_that_promised_none(tmp_path):
    turns = count()
    exported(tmp_path, "matmul", "repeated-calls", "powers-of-two")
    answer(tmp_path, lambda a, b: (a @ b) * np.float32(1 + next(turns) % 3 * 2.0**-23))
    assert judge_folder(tmp_path).passed
    assert [x.check for x in judge_folder(tmp_path, deterministic=True).failures] == ["repeatable"] * 2


def test_only_the_manifest_and_the_outputs_need_come_back(tmp_path):
    answer(exported(tmp_path / "there", "matmul", "golden-normal"), matmul.matmul)
    shutil.copytree(tmp_path / "there", tmp_path / "here", ignore=shutil.ignore_patterns("inputs"))
    assert main(["judge", str(tmp_path / "here")]) == 0


@pytest.mark.parametrize("lost", [0, -1])
def test_a_missing_output_fails_even_if_no_check_would_read_it(tmp_path, capsys, lost):
    answer(exported(tmp_path, "matmul", "golden-normal", "powers-of-two"), matmul.matmul)
    file = calls_of(tmp_path)[lost]["outputs"]["c"]["file"]
    (tmp_path / file).unlink()
    assert main(["judge", str(tmp_path)]) == 1
    assert f"did not write {tmp_path / file}" in capsys.readouterr().out


def test_declining_is_unsupported_and_declining_everything_is_no_pass(tmp_path):
    def square_only(a, b):
        if a.shape != b.shape:
            raise NotImplementedError("not\x1b[0m square\r\n")

    report = judge_folder(answer(exported(tmp_path, "matmul", "golden-normal"), square_only))
    assert [(x.verdict, x.message) for x in report.results] == [("unsupported", "the program declined: not [0m square")]
    assert main(["judge", str(tmp_path)]) == 1


def test_limits_refit_the_cases(tmp_path):
    flags = ["--limit=D=64", "--limit=Lq=multiple of 16", "--features=causal"]
    exported(tmp_path, "sdpa", "golden-normal", "causal-Lq1-Lk1", "golden-mask-sinks", flags=flags)
    shapes = [call["inputs"]["q"]["shape"] for call in calls_of(tmp_path)]
    assert [(shape[2] % 16, shape[3]) for shape in shapes] == [(0, 64)] * 2
    report = judge_folder(answer(tmp_path, sdpa.sdpa))
    assert report.counts == {"pass": 2, "unsupported": 1}
    assert "not exported: its features lack mask" in str(report)


def test_a_convention_is_diagnosed_and_can_be_declared_to_the_judge(tmp_path, capsys):
    def top_left(q, k, v, *, scale, causal):
        return sdpa.sdpa(q, k, v, scale=scale, mask=np.tri(q.shape[2], k.shape[2], dtype=bool))

    answer(exported(tmp_path, "sdpa", "causal-Lq2-Lk130", flags=["--features=causal"]), top_left)
    assert "alignment = top-left" in judge_folder(tmp_path).diagnoses[0].text
    assert main(["judge", str(tmp_path), "--convention=alignment=top-left"]) == 0
    assert main(["judge", str(tmp_path), "--no-diagnosis"]) == 1
    assert "diagnosis:" not in capsys.readouterr().out


def test_a_precision_is_diagnosed_and_can_be_declared_to_the_judge(tmp_path):
    def tf32(a, b):
        return FORMATS["tf32"].round(a).astype(np.float32) @ FORMATS["tf32"].round(b).astype(np.float32)

    answer(exported(tmp_path, "matmul", "golden-normal", "golden-graded-broadcast"), tf32)
    assert 'Declaring precision="tf32"' in judge_folder(tmp_path).diagnoses[0].text
    assert main(["judge", str(tmp_path), "--precision=tf32"]) == 0


def test_report_files_claim_nothing_that_needs_the_kernel(tmp_path):
    def acausal(q, k, v, *, scale, causal):
        return sdpa.sdpa(q, k, v, scale=scale)

    folder = answer(exported(tmp_path / "cases", "sdpa", "golden-*", flags=["--features=causal"]), acausal)
    reports = [f"--report={tmp_path}/report.{suffix}" for suffix in ("json", "xml", "md", "html")]
    assert main(["judge", str(folder), "--name=mine", "--ran-on=an abacus", *reports]) == 1
    (run,) = json.loads((tmp_path / "report.json").read_text())["runs"]
    (sheet,) = run["sheets"]
    (finding,) = sheet["diagnoses"]
    assert (run["device"]["name"], sheet["kernel"], sheet["framework"]) == ("an abacus", "mine", "files")
    assert finding["heat_map"]
    assert not finding["reproducer"]
    assert "causal is ignored" in (tmp_path / "report.html").read_text()


def test_a_declaration_that_changes_the_inputs_cannot_wait_for_the_judge(tmp_path, capsys):
    answer(exported(tmp_path, "sdpa", "golden-normal"), sdpa.sdpa)
    assert main(["judge", str(tmp_path), "--convention=layout=BLHD"]) == 2
    assert "Give `goldref export` the limits and conventions" in capsys.readouterr().err


def test_an_export_is_reproducible_and_follows_the_seed(tmp_path):
    def files(name, seed):
        folder = exported(tmp_path / name, "matmul", "repeated-calls", flags=[f"--seed={seed}"])
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}

    assert files("a", 1) == files("b", 1) != files("c", 2)
    assert json.loads((tmp_path / "a/manifest.json").read_text())["version"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--features=casual"], "Did you mean 'causal'?"),
        (["--case=views-*"], "no case can be exported"),
        (["--case=nonesuch"], "matches 'nonesuch'"),
    ],
)
def test_export_refuses_before_it_writes(tmp_path, capsys, flags, cause):
    assert main(["export", str(tmp_path / "new"), "--op=sdpa", *flags]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_export_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    assert [main(["export", str(path), "--op=matmul"]) for path in (tmp_path, tmp_path / "notes")] == [2, 2]
    assert "is not empty" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
