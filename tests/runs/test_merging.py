"""`goldref report`: merging shards, and comparing with a baseline."""

from dataclasses import replace

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.diagnosis.finding import Diagnosis
from goldref.results.baseline import compare
from goldref.results.formats import write_document
from goldref.results.merge import merge
from goldref.results.model import Document
from tests.runs.documents import DEVICE, document, entry, run, sheet


def shard(index, *entries, **fields):
    return run(*entries or [entry(f"case-{index}")], shards=(index,), **{"shard_count": 3} | fields)


def test_shards_merge_in_any_order_and_in_stages():
    whole = merge([shard(1), shard(2), shard(3)])
    assert (whole.status, whole.counts, len(whole.runs)) == ("passed", {"pass": 3}, 1)
    assert merge([shard(3), *merge([shard(2), shard(1)]).runs]) == whole


def test_a_missing_shard_is_named_and_is_no_success():
    merged = merge([shard(1), shard(3)])
    assert merged.status == "partial"
    assert merged.gaps == ("toy, quick tier, seed 0, shard 1+3 of 3: missing shard 2",)


@pytest.mark.parametrize("order", [1, -1])
def test_a_duplicated_shard_counts_once_and_keeps_its_failure(order):
    merged = merge([shard(1), shard(2), shard(2, entry("case-2", "fail")), shard(3)][::order])
    assert merged.counts == {"pass": 2, "fail": 1}
    assert "shard 2 is duplicated" in merged.remarks[0]


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"seed": 1}, "seed"),
        ({"tier": "full"}, "tier"),
        ({"plan": "q"}, "selection of tests"),
        ({"shard_count": 4}, "number of shards"),
        ({"host": {"goldref": "9"}}, "version of goldref"),
        ({"device": replace(DEVICE, emulated=True)}, "backend"),
    ],
)
def test_a_shard_of_another_run_fills_no_gap(difference, words):
    merged = merge([shard(1), shard(2), shard(3, **difference)])
    assert merged.status == "partial"
    assert merged.gaps[0].endswith(f"missing shard 3; other shards are of a different run, with another {words}")


def test_a_shard_with_other_libraries_is_merged_with_a_remark():
    merged = merge([shard(1), shard(2), shard(3, device=replace(DEVICE, libraries={"numpy": "2.9"}))])
    assert merged.status == "passed"
    assert "numpy 2.9" in merged.remarks[0]


def test_an_interrupted_shard_makes_the_run_partial_until_it_is_run_again():
    parts = [shard(1), shard(2, partial=True), shard(3)]
    assert merge(parts).status == "partial"
    assert merge([*parts, shard(2)]).status == "passed"


def test_one_cause_found_by_two_shards_is_one_diagnosis():
    def failing(i):
        found = Diagnosis("shape", f"it drops the tail: first at N = {i}", (f"matmul/{i}",), claim="it drops the tail")
        return shard(i, sheets=(sheet(entry(str(i), "fail"), diagnoses=(found,)),))

    (found,) = merge([failing(1), failing(2)]).runs[0].sheets[0].diagnoses
    assert found.case_ids == ("matmul/1", "matmul/2")


def test_one_backends_passes_do_not_hide_another_that_has_none():
    merged = merge([run(entry("a")), run(entry("a", "unsupported"), backend="other")])
    assert (len(merged.runs), merged.status) == (2, "nothing passed")


def changes(new, old):
    return [
        (change.kind, change.where.removeprefix("toy: tiled matmul float32").strip()) for change in compare(new, old)
    ]


def test_each_kind_of_change_is_flagged_and_old_failures_are_not():
    old = document(entry("a"), entry("b"), entry("c"), entry("d", "fail"), entry("e", "fail"), entry("f"))
    new = document(
        entry("a", "fail"),
        entry("b", error=3),
        entry("c", "unsupported"),
        entry("d"),
        entry("e", "fail"),
        entry("f", error=1.2),
        entry("g", "fail"),
        entry("h", "fail", known="old"),
    )
    expected = [("new failure", "matmul/a"), ("new failure", "matmul/g"), ("grew", "matmul/b"), ("lost", "")]
    assert changes(new, old) == [*expected, ("fixed", "")]
    assert changes(new, new) == []


def test_a_wider_declaration_does_not_hide_growth():
    assert changes(document(entry("a", error=100, ratio=0.1)), document(entry("a"))) == [("grew", "matmul/a")]


def test_with_another_seed_one_case_is_chance_but_a_kind_is_not():
    def cases(tails, first=1.0):
        ordinary = [entry(f"o{i}", error=first if i == 0 else 1.0) for i in range(20)]
        return [*ordinary, *(entry(f"t{i}", error=tails, kind="tail") for i in range(8))]

    old = document(*cases(1))
    assert compare(document(*cases(1, first=5), seed=1), old) == ()
    (change,) = compare(document(*cases(2), seed=1), old)
    assert change.text == "the median error of 8 passing tail cases is 2 times larger"
    (change,) = compare(document(entry("a", "fail"), seed=1), document(entry("a")))
    assert "was pass with seed 0; rerun with that seed" in change.text


def test_an_emulator_is_no_baseline_for_hardware():
    old = document(entry("a"), device=replace(DEVICE, emulated=True))
    assert [kind for kind, _ in changes(document(entry("a", error=9)), old)] == ["lost", "not compared"]


def test_a_real_kernel_is_flagged_across_seeds_only_when_it_has_got_worse():
    def judged(wide, seed):
        def kernel(a, b):
            return (a.astype(wide) @ b.astype(wide)).astype(a.dtype)

        report = goldref.check("matmul", kernel, seed=seed, cases=["edge-M?-*[0-9]", "batched*", "scale-mod*"])
        assert report.passed
        return Document((run(seed=seed, sheets=(report.sheet(),)),))

    assert compare(judged(np.float32, 1), judged(np.float32, 0)) == ()
    assert [change.kind for change in compare(judged(np.float32, 1), judged(np.float64, 0))] == ["grew"]


@pytest.mark.parametrize(
    ("new", "status", "words"), [(entry("a", "fail"), 1, "new failure"), (entry("a", error=3), 0, "grew")]
)
def test_only_a_failure_turns_the_command_red(new, status, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_document(document(entry("a")), [tmp_path / "old.json"])
    write_document(document(new), [tmp_path / "new.json"])
    assert main(["report", "new.json", "--baseline", "old.json", "--report", "r.md", "--report", "r.html"]) == status
    assert all(words in text for text in (capsys.readouterr().out, *(x.read_text() for x in tmp_path.glob("r.*"))))
