"""The docs' Python examples run, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

from goldref.judge import constants

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(read(page))], ids=name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    source = "\n".join(EXAMPLE.findall(read(page)))
    for framework in re.findall(r"^import (torch|jax|mlx)", source, re.MULTILINE):
        pytest.importorskip(framework)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(source, encoding="utf-8")
    runpy.run_path("page.py")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", read(page), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [name(page) for page in PAGES[1:] if f"]({name(page)}" not in read(PAGES[0])] == []


def test_every_constant_of_the_judge_is_in_its_table():
    table = read(ROOT / "docs" / "budgets.md")
    assert [name for name in vars(constants) if name.isupper() and f"`{name}`" not in table] == []
