"""The four formats, and reading the one that can be read."""

import json
import math
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import goldref
from goldref.cli import main
from goldref.diagnosis.finding import Curve, Diagnosis, HeatMap, Point
from goldref.files import write_whole
from goldref.kernels.backend import Device
from goldref.results.formats import FORMATS, write_document
from goldref.results.model import Change, Document
from goldref.results.storage import read_report
from tests.runs.documents import document, entry, run, sheet

VERSION_1 = Path(__file__).with_name("report-v1.json")
AWKWARD = "<script>alert(1)</script> \"'><img src=x> ]]> &amp; | *a* _b_ [c](d) ``` {{ 7*7 }} \\ é\x00\x1b\ud800"
SHOWN = AWKWARD.replace("\x00\x1b\ud800", r"\x00\x1b\ud800")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def worded(text):
    """A report with `text` wherever someone else's words can go."""
    found = Diagnosis(text, text, ("matmul/a",), text, HeatMap(text, text, (1, 2), (1, 1), ("19",)))
    curve = Curve(text, text, (Point(1.0, goldref.Verdict.PASS, 0.1),))
    entries = (
        entry("a", "fail", message=f"{text}\n{text}", check=text),
        entry(text, "fail", known=text, notes=(text,)),
    )
    sheets = (replace(sheet(*entries, kernel=text, diagnoses=(found,), curves=(curve,)), declarations=text),)
    device = Device(text, text, True, {text: text}, {text: text})
    whole = run(backend=text, device=device, sheets=sheets, errors={text: text}, remarks=(text,))
    return Document((whole,), (text,), (text,), (Change("grew", text, text),))


def written(report, path):
    write_document(report, [path])
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_anyones_text_stays_text_in_a_browser(suffix, tmp_path):
    render = MarkdownIt().enable("table").render if suffix == ".md" else str
    awkward, plain = (Page(render(written(worded(text), tmp_path / f"r{suffix}"))) for text in (AWKWARD, "WORD"))
    assert awkward.tags == plain.tags
    assert awkward.attributes == plain.attributes
    assert awkward.text.count(SHOWN) == plain.text.count("WORD") > 10


def test_anyones_text_stays_text_in_junit_and_json(tmp_path):
    root = ElementTree.fromstring(written(worded(AWKWARD), tmp_path / "r.xml"))
    assert root.find(".//failure").text.startswith(f"{SHOWN}\n{SHOWN}")
    assert SHOWN in root.find("testsuite").get("name")
    written(worded(AWKWARD), tmp_path / "r.json")
    assert read_report(tmp_path / "r.json") == worded(AWKWARD)


def test_json_is_strict_and_keeps_an_infinite_ratio(tmp_path):
    report = document(entry("a", "fail", math.inf), entry("b", ratio=None, nmse=None))
    fields = json.loads(written(report, tmp_path / "r.json"), parse_constant=pytest.fail)
    assert (fields["version"], fields["status"], fields["counts"]) == (1, "failed", {"fail": 1, "pass": 1})
    assert read_report(tmp_path / "r.json") == report


def test_junit_counts_each_outcome_and_is_not_green_when_partial_or_empty(tmp_path):
    def counts(report):
        root = ElementTree.fromstring(written(report, tmp_path / "r.xml"))
        return [int(root.get(name)) for name in ("tests", "failures", "skipped", "errors")]

    entries = [entry("a"), entry("b", "fail"), entry("c", "fail", known="old"), entry("d", "inconclusive")]
    assert counts(document(*entries)) == [4, 1, 2, 0]
    assert counts(document(entry("a"), partial=True)) == [2, 0, 0, 1]
    assert counts(document(entry("a", "unsupported"))) == [2, 0, 1, 1]


def test_markdown_fits_a_ci_summary_whatever_failed(tmp_path):
    failures = [entry(f"case-{i}", "fail", message="x" * 100_000) for i in range(50)]
    report = document(sheets=tuple(sheet(*failures, kernel=f"kernel-{i}") for i in range(300)))
    assert len(written(report, tmp_path / "r.md")) < 2**20


def test_a_version_1_report_is_still_read_and_set_out_in_every_format(tmp_path):
    paths = [tmp_path / f"r{suffix}" for suffix in FORMATS]
    assert main(["report", str(VERSION_1), *(f"--report={path}" for path in paths)]) == 1
    assert all("not a multiple of 16" in path.read_text() for path in paths)
    assert read_report(paths[0]).counts == {"pass": 2, "fail": 1}
    page = Page(paths[-1].read_text())
    assert {"rect", "circle", "polyline"} <= set(page.tags)
    assert "def reproduce(kernel)" in page.text
    ids = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} == ids


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "is damaged, or is not JSON"),
        (lambda text: "", "is damaged, or is not JSON"),
        (lambda text: "[" * 100_000, "is damaged, or is not JSON"),
        (lambda text: "[]", "is not a goldref report"),
        (lambda text: text.replace("goldref-report", "goldref-bench"), "is not a goldref report"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, and this goldref reads 1; upgrade"),
        (lambda text: text.replace('"verdict": "fail"', '"verdict": "fine"'), "runs.0.sheets.0.results."),
        (lambda text: text.replace('"seed"', '"sead"'), "runs.0.seed: Field required"),
        (lambda text: text.replace('"shard_count": 1', '"shard_count": 0'), "claims shards [1] of 0"),
    ],
)
def test_a_damaged_report_is_refused_by_name(damage, words, tmp_path, capsys):
    (path := tmp_path / "damaged.json").write_text(damage(VERSION_1.read_text()))
    assert main(["report", str(path)]) == 2
    message = capsys.readouterr().err
    assert str(path) in message
    assert words in message


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "r.json").write_text("earlier")

    def interrupted(self, content):
        self.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_whole(path, b"later")
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("r.json", "earlier")]


def test_one_file_that_cannot_be_written_does_not_cost_the_others(tmp_path):
    with pytest.raises(goldref.UsageError, match=r"cannot write .*gone"):
        write_document(document(entry("a")), [tmp_path / "gone" / "r.md", tmp_path / "r.json"])
    assert read_report(tmp_path / "r.json").status == "passed"


def saved(kernel, path, **keywords):
    goldref.check("matmul", kernel, cases="normal", **keywords).save(path)
    (only,) = read_report(path).runs
    return only


def test_the_heat_map_shows_where_the_kernel_is_wrong(tmp_path):
    def kernel(a, b):
        c = (a.astype(float) @ b).astype(a.dtype)
        c[..., 32:] = 0
        c[..., 5:6, :32] = np.nan
        return c

    result = saved(kernel, tmp_path / "r.json", seed=3, tier="full")
    assert (result.seed, result.tier, result.device.libraries["numpy"]) == (3, "full", np.__version__)
    levels = np.array([list(map(int, row)) for row in result.sheets[0].diagnoses[0].heat_map.levels])
    assert levels.shape == (33, 40)
    assert (levels[5, :32] == 9).all()
    assert (levels[:, 32:] > 3).all()
    assert not np.delete(levels[:, :32], 5, axis=0).any()


def test_a_range_curve_fails_beyond_the_kernels_ceiling(tmp_path):
    def clipping(a, b):
        return np.clip(a, -65504, 65504) @ b

    curve = saved(clipping, tmp_path / "r.json").sheets[0].curves[0]
    assert [x.scale for x in curve.points if x.verdict == "fail"] == [2.0**16, 2.0**20, 2.0**24]


def test_several_reports_share_a_file_and_need_no_further_call(tmp_path):
    calls = []
    kernels = (lambda a, b: calls.append(1) or a @ b, lambda a, b: calls.append(1) or -a @ b)
    reports = [goldref.check("matmul", kernel, cases="normal", diagnose=False) for kernel in kernels]
    calls.clear()
    goldref.save_reports(reports, tmp_path / "r.json", evidence=False)
    goldref.save_reports(reports, tmp_path / "r.md")
    assert not calls
    main(["report", str(tmp_path / "r.json"), f"--report={tmp_path / 'again.json'}"])
    assert read_report(tmp_path / "again.json").counts == {"pass": 1, "fail": 1}
    with pytest.raises(goldref.UsageError, match="unknown report format"):
        reports[0].save(tmp_path / "r.pdf")
