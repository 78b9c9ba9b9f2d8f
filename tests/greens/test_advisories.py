"""A failure that needs scores beyond 2^24, or a scale of 0 or less, is shown but fails only a strict run."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import goldref
from tests.exchange.programs import answer, exported
from tests.greens.attentions import flash, flash_doubled, flash_with_a_scaled_mask, flash_with_an_added_causal_mask
from tests.greens.commands import command, in_process, json_in, known_failures, named, own_tests, results_in
from tests.runs.commands import PYTEST, run

UNREAL = ["scores-largest", "scores-lowest", "scale-zero", "scale-negative"]
CASES = ["golden-normal", *UNREAL]
FLAGS = ["--op=sdpa", *(f"--case={name}" for name in CASES)]
CAUSES = ("scores beyond 2^24", "a scale of 0 or less")


def test_they_are_counted_apart_each_with_its_cause():
    report = goldref.check("sdpa", flash, cases=CASES)
    assert (report.passed, report.counts) == (True, {"pass": 1, "advisory": 4})
    assert (report.failures, report.diagnoses) == ([], [])
    causes = {x.case_id.removeprefix("sdpa/"): x.advisory for x in report.advisories}
    assert causes == {name: CAUSES[name.startswith("scale")] for name in UNREAL}
    assert report.worst_ratio < 1


def test_a_strict_check_fails_them():
    report = goldref.check("sdpa", flash, cases=CASES, strict=True, diagnose=False)
    assert (report.passed, report.counts) == (False, {"pass": 1, "fail": 4})


def test_the_text_and_every_format_show_them():
    ending = in_process("check", named(flash), *FLAGS, "--no-diagnosis", "--report=r.json")
    assert (ending.status, ending.headline) == (0, "PASSED: sdpa flash in float32: 1 pass, 4 advisory")
    again = command("report", "r.json", "--report=r.xml", "--report=r.md", "--report=r.html")
    assert again.status == 0
    texts = [ending.text, again.text, *(Path(name).read_text() for name in ("r.md", "r.html"))]
    assert all("4 advisory" in text for text in texts)
    for text in [*texts, Path("r.xml").read_text(), Path("r.json").read_text()]:
        assert all(words in text.replace("\\", "") for words in (*CAUSES, *UNREAL))
    junit = ElementTree.parse("r.xml").getroot()
    assert ([x.get("type") for x in junit.iter("skipped")], junit.get("failures")) == (["advisory"] * 4, "0")


def test_the_rerun_command_of_a_strict_failure_fails_too():
    status, text = in_process("check", named(flash), *FLAGS, "--strict", "--no-diagnosis")
    assert status == 1
    assert command(*text.partition("rerun: goldref ")[2].splitlines()[0].split()).status == 1


@pytest.mark.parametrize(("strict", "status", "tally"), [(False, 0, "4 xfailed"), (True, 1, "4 failed")])
def test_in_own_tests(strict, status, tally):
    call = f'goldref.conformance_tests("sdpa", {named(flash)!r}, cases={CASES}, strict={strict}, diagnose=False)'
    ending = own_tests(f"test_it = {call}")
    assert (ending.status, tally in ending.text) == (status, True)
    assert strict or all(cause in ending.text for cause in CAUSES)


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--strict-advisories"], 1)])
def test_in_the_suite(toy, flags, status):
    (toy / "toy-1.0.dist-info" / "entry_points.txt").write_text("[goldref.kernels]\nflash = flashes:KERNELS\n")
    function = f"runpy.run_path({flash.__code__.co_filename!r})['flash']"
    kernel = f"goldref.Kernel('flash', 'sdpa', {function}, dtypes=('float32',))"
    (toy / "flashes.py").write_text(f"import goldref, runpy\nKERNELS = [{kernel}]")
    suite = ["--pyargs", "goldref.conformance.sdpa", "--backend=flash", "--no-isolation", "--no-diagnosis", *FLAGS[1:]]
    ended = run([*PYTEST, *suite, "-k", "flash", "--report=r.json", *flags])
    assert ended.returncode == status
    assert sum(bool(x["advisory"]) for x in results_in("r.json")) == (0 if flags else 4)
    assert flags or all(cause in ended.stdout for cause in CAUSES)


def test_in_a_diff():
    arguments = ["diff", named(flash), "goldref.kernels.cpu.sdpa:sdpa", *FLAGS]
    status, text = in_process(*arguments)
    assert status == 0
    assert all(cause in text for cause in CAUSES)
    status, text = in_process(*arguments, "--strict")
    assert (status, "4 a wrong" in text) == (1, True)


def test_in_a_search(keep_cases):
    keep_cases("sdpa", "golden-normal", "scale-negative")
    lenient, strict = (goldref.fuzz("sdpa", flash, seed=0, cases=12, seconds=3600, strict=x) for x in (False, True))
    assert (lenient.passed, lenient.counts.total()) == (True, 12)
    assert lenient.counts["advisory"]
    assert any(cause in str(lenient) for cause in CAUSES)
    assert not strict.passed


def test_in_a_range():
    arguments = ["range", named(flash), "--op=sdpa", "--no-search", "--scales", "1", "1e7", "--json=range.json"]
    status, text = in_process(*arguments)
    assert (status, CAUSES[0] in text) == (0, True)
    assert [bool(row["advisory"]) for row in json_in("range.json")["rows"]] == [False, True]
    assert in_process(*arguments, "--strict").status == 1


def test_on_own_tensors_they_fail_unless_asked_not_to():
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 4, 8)).astype(np.float32)
    output = flash(q, k, v, scale=1.0) * np.nan
    with pytest.raises(AssertionError, match="not finite"):
        goldref.assert_conforms("sdpa", (q, k, v), output, scale=0.0, diagnose=False)
    with pytest.warns(UserWarning, match=CAUSES[1]):
        goldref.assert_conforms("sdpa", (q, k, v), output, scale=0.0, strict=False)


def test_in_an_export():
    folder = answer(exported(Path("cases"), "sdpa", *CASES, flags=["--features=causal"]), flash)
    ending = command("judge", folder)
    assert (ending.status, "4 advisory" in ending.headline) == (0, True)
    assert command("judge", folder, "--strict", "--no-diagnosis").status == 1


def test_a_kernel_that_is_wrong_on_tame_inputs_too_gets_no_advisory():
    assert goldref.check("sdpa", flash_doubled, cases=UNREAL, diagnose=False).counts == {"fail": 4}


@pytest.mark.parametrize(
    ("kernel", "case"),
    [
        (flash_with_a_scaled_mask, "first-blocks-masked-lowest"),
        (flash_with_an_added_causal_mask, "junk-in-future-keys"),
    ],
)
def test_huge_numbers_in_a_mask_or_in_hidden_keys_are_real(kernel, case):
    assert goldref.check("sdpa", kernel, cases=case, diagnose=False).counts == {"fail": 1}


def test_an_advisory_is_no_known_failure():
    report = goldref.check("sdpa", flash, cases=CASES, known_failures=known_failures("flash", "sdpa"))
    assert report.counts == {"pass": 1, "advisory": 4}
