"""One kernel's passes do not make up for another's having none."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import goldref
from tests.greens.commands import CASES, command
from tests.greens.matmuls import declining, right, taking_one_shape
from tests.runs.commands import suite


def saved(name, kernel, **keywords):
    goldref.check("matmul", kernel, **{"cases": CASES, "diagnose": False, "report": name} | keywords)
    return name


@pytest.mark.parametrize("idle", [declining, taking_one_shape])
def test_no_format_of_the_merged_report_says_passed(idle):
    outputs = [f"--report=all.{suffix}" for suffix in ("json", "xml", "md", "html")]
    status, text = command("report", saved("a.json", right), saved("b.json", idle), *outputs)
    assert status == 1
    assert f"nothing passed: {idle.__name__} matmul float32" in text
    assert all("NOTHING PASSED" in Path(name).read_text().upper() for name in ("all.md", "all.html"))
    assert ElementTree.parse("all.xml").getroot().get("errors") == "1"
    assert command("report", "all.json").status == 1


def test_two_that_pass_merge_into_a_pass():
    assert command("report", saved("a.json", right), saved("b.json", lambda a, b: right(a, b))).status == 0


def test_kernels_of_one_name_are_not_mixed():
    files = saved("a.json", lambda a, b: right(a, b)), saved("b.json", lambda a, b: declining(a, b))
    assert command("report", *files).status == 1


def test_a_dtype_with_nothing_passed_is_not_hidden_by_another():
    def float32_only(a, b):
        return (right if a.dtype == "float32" else declining)(a, b)

    files = [saved(f"{dtype}.json", float32_only, dtype=dtype, cases="golden-*") for dtype in ("float32", "float16")]
    assert command("report", *files).status == 1


def test_save_reports_does_not_hide_it():
    reports = [goldref.check("matmul", kernel, cases=CASES) for kernel in (right, declining)]
    goldref.save_reports(reports, "all.json", evidence=False)
    assert command("report", "all.json").status == 1


def test_shards_with_nothing_passed_do_not_add_up_to_a_pass():
    shards = [saved(f"{i}.json", taking_one_shape, shard=f"{i}/2") for i in (1, 2)]
    assert command("report", saved("a.json", right), *shards).status == 1


def test_the_suite_does_not_hide_it():
    ended = suite("good declining", "--report=report.json", "--no-isolation", "-k", "float32-golden-normal")
    assert ended.returncode == 1, ended.stdout
    assert "nothing passed: declining matmul float32" in ended.stdout
    assert command("report", "report.json").status == 1
