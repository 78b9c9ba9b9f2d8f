"""The quick part of the score: every planted fault is caught, and honest kernels pass a few seeds."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import goldref
from goldref.declare import declare
from goldref.diagnosis.finding import KINDS
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict
from goldref.ops.registry import CALIBRATED_OPS

from .score.grading import expected_evidence, grade
from .score.measure import caught, honest_round, turn
from .score.rules import RULES, objections
from .score.tables import summarise
from .subjects.faults import FAULTS
from .subjects.honest import HONEST
from .subjects.reported import REPORTED


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_quick_tier_catches(fault):
    subject = declare(fault.op, fault.build(), framework=fault.framework)
    cases = [case for case in subject.op.cases() if fault.dtype in case.dtypes and subject.takes_on(case)]
    cases.sort(key=lambda case: case.kind != fault.kind)
    results = (judge(subject, case, fault.dtype, seed=0) for case in cases)
    assert any(result.verdict is Verdict.FAIL and not result.advisory for result in results)


#: docs/score.md says what each needs.
ESCAPING = (
    "matmul-grid-limit-on-batch",
    "moe-down-stored-before-weighting",
    "moe-activation-skips-channels-at-one-width",
    "moe-sums-unwritten-slots",
    "paged_attention-loads-expired-values",
)


@pytest.mark.nightly
@pytest.mark.parametrize("fault", [x for x in REPORTED if x.name not in ESCAPING], ids=lambda fault: fault.name)
def test_the_quick_tier_catches_a_reported_fault(fault):
    assert goldref.check(fault.op, fault.build(), dtype=fault.dtype, diagnose=False, **fault.declarations).failures


@pytest.mark.parametrize("seed", [1000, 1001, 1002])
@pytest.mark.parametrize("op", CALIBRATED_OPS)
def test_no_false_alarm(op, seed):
    """The seeds share the aimed cases among them, and the costly kernels too."""
    kernels = [x for index, x in enumerate(HONEST) if x.op == op and not (x.costly and (index + seed) % 3)]
    for framework in {x.framework for x in kernels}:
        pytest.importorskip(framework)
    for dtype in {turn(x, seed) for x in kernels}:
        assert honest_round([x for x in kernels if turn(x, seed) == dtype], dtype, seed, sample=3)["alarms"] == []


def test_the_usual_rules_fail_a_gross_fault_and_pass_a_right_product():
    assert set(objections("matmul", lambda: lambda a, b: 2 * a @ b, "float32", "numpy")["aimed"]) == set(RULES)
    assert "allclose 1e-2" not in objections("matmul", lambda: lambda a, b: a @ b, "float32", "numpy")["uniform"]


RIGHT = {"failures": 3, "advisories": 0, "twin_passes": True, "grade": "right", "has_kind": True, "diagnosis": ""}


def test_a_miss_or_too_few_right_diagnoses_miss_the_target():
    assert summarise({"fault a": RIGHT})[1]
    assert not summarise({"fault a": RIGHT, "fault b": RIGHT | {"failures": 0}})[1]
    for worse in ("partial", "unknown", "misleading"):
        text, is_met = summarise({"fault a": RIGHT, "fault b": RIGHT | {"grade": worse}})
        assert f"1 {worse}" in text
        assert not is_met


def test_a_reported_fault_is_caught_only_if_its_twin_passes():
    def measured(twin):
        def doubled():
            return lambda a, b: 2 * a @ b

        fields = {"op": "matmul", "dtype": "float32", "framework": "numpy", "diagnoses": (), "evidence": ()}
        fault = SimpleNamespace(
            name="", build=doubled, twin=twin or doubled, declarations={"cases": "normal"}, **fields
        )
        return summarise({"reported a": caught(fault)})[0]

    assert "caught: 1 of 1 reported" in measured(lambda: lambda a, b: a @ b)
    assert "caught: 0 of 1 reported" in measured(None)


@pytest.mark.parametrize(
    ("kind", "named", "wanted"),
    [
        ("ignored-option", "sinks Lq Lk", "right"),
        ("ignored-option", "sinks", "partial"),
        ("shape", "sinks Lq", "partial"),
        ("ignored-option", "softcap Lq", "misleading"),
        ("precision", "scores sinks Lq", "misleading"),
        ("shape", "D", "misleading"),
        ("unknown", "sinks Lq", "unknown"),
    ],
)
def test_a_diagnosis_is_graded_by_its_kind_and_its_evidence(kind, named, wanted):
    fault = next(x for x in FAULTS if x.name == "sdpa-ignores-sinks-when-decoding")
    assert grade(fault, goldref.Diagnosis(kind, "", evidence=tuple(named.split()))) == wanted


def test_every_label_is_a_kind_or_a_name_of_the_op():
    assert [x.name for x in FAULTS if not x.diagnoses] == []
    assert {kind for fault in FAULTS for kind in fault.diagnoses} <= set(KINDS)
    assert [x.name for x in FAULTS if x.evidence and expected_evidence(x) != set(x.evidence)] == []
    derived = {x.name: expected_evidence(x) for x in FAULTS if x.op == "sdpa"}
    assert derived["sdpa-ignores-softcap-with-window"] == {"softcap", "window"}
    assert derived["sdpa-scores-in-input-type"] == {"scores"}


def test_an_advisory_is_no_catch():
    advised = RIGHT | {"failures": 0, "advisories": 2}
    text, is_met = summarise({"fault a": advised})
    assert "caught: 0 of 1 planted faults; only an advisory shows 1" in text
    assert not is_met


def test_an_advisory_is_no_false_alarm():
    found = honest_round([x for x in HONEST if x.name == "sdpa-gpu-flash-2"], "bfloat16", seed=1000)
    text, is_met = summarise({"honest sdpa bfloat16 1000": found})
    assert is_met, text
    assert {"scale-negative", "scores-largest"} <= set(found["advisories"]["sdpa-gpu-flash-2"])


def test_the_command():
    command = [sys.executable, "-m", "tests.score", "--jobs=1", "--only=*fault matmul-drops-inner-tail"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "caught: 1 of 1 planted faults" in done.stdout
    assert "twice a baseline's error" in done.stdout
