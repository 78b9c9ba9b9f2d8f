"""`judge` passes only the whole of one program's answers to the whole export."""

import json
from pathlib import Path

import pytest

from tests.exchange.programs import answer, calls_of, exported
from tests.greens.commands import CASES, command, known_failures, results_in
from tests.greens.matmuls import declining, right, taking_one_shape, wrong_at_three_rows


@pytest.fixture
def folder():
    return exported(Path("cases"), "matmul", *CASES, "repeated-calls")


def edit(folder, change):
    change(manifest := json.loads((folder / "manifest.json").read_text()))
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_old_outputs_beside_a_new_refusal_are_refused(folder):
    assert command("judge", answer(folder, right), "--report=report.json").status == 0
    status, text = command("judge", answer(folder, declining), "--report=report.json")
    assert (status, "earlier run" in text) == (2, True)
    assert command("report", "report.json").status == 1


def test_a_program_that_declines_every_ordinary_case_does_not_pass(folder):
    ending = command("judge", answer(folder, taking_one_shape))
    assert ending.status == 1
    assert "75% not tested" in ending.headline


@pytest.mark.parametrize("removed", [0, 2, -1, slice(3, None), slice(None)], ids=str)
@pytest.mark.parametrize("has_digest", [True, False])
def test_a_manifest_with_calls_removed_is_refused(folder, removed, has_digest):
    answer(folder, right)
    edit(folder, lambda manifest: has_digest or manifest.pop("digest"))
    assert command("judge", folder).status == 0
    edit(folder, lambda manifest: manifest["calls"].__delitem__(removed))
    assert command("judge", folder).status == 2


def test_a_failing_call_cannot_be_moved_among_those_left_out(folder):
    def leave_out(manifest):
        call = next(x for x in manifest["calls"] if "M3" in x["case"])
        manifest["calls"].remove(call)
        manifest["left_out"][call["case"]] = "too hard"

    assert command("judge", answer(folder, wrong_at_three_rows), "--no-diagnosis").status == 1
    edit(folder, leave_out)
    assert command("judge", folder).status == 2


def test_a_missing_output_of_a_later_call_fails(folder):
    (answer(folder, right) / calls_of(folder)[-1]["outputs"].popitem()[1]["file"]).unlink()
    status, text = command("judge", folder)
    assert (status, "did not write" in text) == (1, True)


@pytest.mark.parametrize(
    "precision",
    [
        *("tf32", 7, [7], [None, 7], ["tf33"], [[1]], [{"x": 1}], {"operands": 1}, [{"operands": 1}]),
        *([{"sites": 3}], [{"sites": {"a": []}}], [{"ceilings": 3}], [{"accumulator_block": "8"}]),
    ],
    ids=str,
)
def test_a_malformed_precision_is_refused_in_words(folder, precision):
    edit(answer(folder, right), lambda manifest: manifest["declarations"].update(precision=precision))
    status, text = command("judge", folder)
    assert (status, "precision" in text, "manifest.json" in text) == (2, True, True)


def test_shards_add_up_to_the_whole(folder):
    answer(folder, wrong_at_three_rows)
    flags = ["judge", folder, "--no-diagnosis"]
    assert command(*flags, "--report=whole.json").status == 1
    assert sorted(command(*flags, f"--shard={i}/2", f"--report={i}.json").status for i in (1, 2)) == [0, 1]
    assert command("report", "1.json", "2.json", "--report=merged.json").status == 1
    assert results_in("merged.json") == results_in("whole.json")
    assert all(command("report", name).status == 1 for name in ("1.json", "2.json"))


def test_a_known_failure_and_a_baseline_apply_to_a_program(folder):
    answer(folder, wrong_at_three_rows)
    assert command("judge", folder, "--report=before.json").status == 1
    assert command("judge", folder, "--baseline=before.json", "--gate").status == 0
    status, text = command("judge", folder, "--name=mine", f"--known-failures={known_failures('mine')}")
    assert (status, "1 known" in text) == (0, True)
