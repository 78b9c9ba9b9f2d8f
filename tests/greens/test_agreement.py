"""The commands plan the same cases, and come to the same verdicts."""

import numpy as np
import pytest

import goldref
from tests.greens.commands import CASES, MATMUL, command, in_process, json_in, named, results_in
from tests.greens.matmuls import right, wrong_at_three_rows


def plain_moe(x, router_logits, w_gate, w_up, w_down, *, top_k):
    raise NotImplementedError("only the plan matters")


def test_diff_plans_what_check_plans():
    planned = [x.case_id for x in goldref.check("moe", plain_moe).results]
    assert [x.case_id for x in goldref.equivalent("moe", plain_moe, plain_moe).differences] == planned


def test_diff_gives_each_kernel_the_verdicts_that_check_does():
    kernels = [named(right), named(wrong_at_three_rows)]
    assert in_process("diff", *kernels, *MATMUL, "--report=diff.json").status == 1
    alone = [x for kernel in kernels for x in goldref.check("matmul", kernel, cases=CASES, diagnose=False).results]
    both = {(x["case_id"], x["verdict"], x["check"]) for x in results_in("diff.json")}
    assert both == {(x.case_id, x.verdict, x.check) for x in alone}
    assert command("report", "diff.json").status == 1


@pytest.mark.parametrize("arguments", [["check", "--no-diagnosis"], ["diff", "toy:good"]], ids=lambda x: x[0])
def test_shards_add_up_to_the_whole(arguments):
    arguments = [*arguments, named(right), *MATMUL]
    assert in_process(*arguments, "--report=whole.json").status == 0
    # More shards than cases, so that some have nothing to do.
    assert [in_process(*arguments, f"--shard={i}/4", f"--report={i}.json").status for i in range(1, 5)] == [0] * 4
    assert command("report", "1.json", "2.json", "3.json", "4.json", "--report=merged.json").status == 0
    assert results_in("merged.json") == results_in("whole.json")
    assert command("report", "1.json", "2.json", "3.json").status == 1


def test_shards_of_two_different_diffs_do_not_add_up():
    for i, other in enumerate(["toy:good", named(wrong_at_three_rows)], start=1):
        in_process("diff", named(right), other, *MATMUL[:3], f"--shard={i}/2", f"--report={i}.json")
    status, text = command("report", "1.json", "2.json")
    assert (status, "missing shard" in text) == (1, True)


def test_a_search_reports_its_failure_and_its_seed():
    assert in_process("fuzz", "toy:doubled", "--op=matmul", "--seed=5", "--cases=3", "--report=fuzz.json").status == 1
    (run,) = json_in("fuzz.json")["runs"]
    assert (run["seed"], run["partial"], bool(run["sheets"][0]["diagnoses"])) == (5, False, True)
    assert command("report", "fuzz.json").status == 1


def half_scores(q, k, v, *, scale):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1).astype(np.float32) for x in (k, v))
    scores = (q.astype(np.float32) @ k.mT).astype(np.float16).astype(np.float32) * np.float32(scale)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights @ v / weights.sum(axis=-1, keepdims=True)).astype(q.dtype)


def half_sums(a, b):
    return np.cumsum(a[..., None] * b[..., None, :, :], axis=-2, dtype=np.float16)[..., -1, :]


@pytest.mark.parametrize(("op", "kernel"), [("sdpa", half_scores), ("matmul", half_sums), ("matmul", right)])
def test_range_and_assert_conforms_agree_on_the_same_inputs(op, kernel):
    calls = []

    def watched(*arrays, **options):
        options = {name: x for name, x in options.items() if name == "scale"}
        calls.append((op, [x.copy() for x in arrays], kernel(*arrays, **options), options))
        return calls[-1][2]

    def verdict(op, arrays, output, options):
        try:
            return goldref.assert_conforms(op, arrays, output, diagnose=False, **options).verdict
        except AssertionError as error:
            return "inconclusive" if "inconclusive" in str(error) else "fail"

    pairs = []
    for scale in (1, 30, 100, 300, 1000):
        calls.clear()
        (row,) = goldref.measure_range(op, watched, dtype="float16", scales=[scale], search=False).rows
        pairs += [(row.verdict, verdict(*calls[0]))] if calls else []
    assert [ours for ours, _ in pairs] == [theirs for _, theirs in pairs]
    assert ("pass" if kernel is right else "fail") in dict(pairs)
