"""Each reproducer in docs/findings.md prints what its comments say."""

import re
from pathlib import Path

import pytest

from tests.adapters.installed import require

PAGE = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
SECTIONS = re.findall(r"^### ([\w-]+): ([^\n]*)\n(?:(?!\n#).)*?```py\n(.*?)```", PAGE, re.M | re.S)


def test_every_reproducer_is_found():
    assert len(SECTIONS) == PAGE.count("```py\n") > 0


@pytest.mark.parametrize(
    ("library", "script"),
    [
        pytest.param(library, script, id=f"{library}: {title}", marks=[pytest.mark.nightly] * ("compile(" in script))
        for library, title, script in SECTIONS
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_reproduces(library, script, capsys):
    require(library, pinned=True)
    exec(script, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # ([^;\n]*)", script)
