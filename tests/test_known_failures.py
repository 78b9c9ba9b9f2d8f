"""Known-failures files, as people save them and as they get them wrong."""

import numpy as np
import pytest

from goldref.errors import UsageError
from goldref.run.known_failures import SHIPPED, KnownFailure, read_known_failures

TEXT = """\
version = 1

[[failure]]  # a comment
kernel = "mine"
op = "sdpa"
dtypes = ["float16"]
cases = ["causal-*", "sdpa/window"]
library = "numpy"
versions = ">=2"
reason = "it overflows at 6.5e4 ± a little"
"""
ENTRY = KnownFailure(
    "mine", "sdpa", ["causal-*", "sdpa/window"], "it overflows at 6.5e4 ± a little", ["float16"], "numpy", ">=2"
)


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "known.toml").write_bytes(text.encode(encoding))
        return read_known_failures(tmp_path / "known.toml")

    return read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n", " \t\r\n\r\n"])
def test_as_editors_save_it(read, newline, encoding):
    assert read(f"\n{TEXT.rstrip()}".replace("\n", newline), encoding) == [ENTRY]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused(read, encoding):
    with pytest.raises(UsageError, match=r"known\.toml: save it as UTF-8"):
        read(TEXT, encoding)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "", "start the file with `version = 1`"),
        ("version = 1", "version = 2", "version is 2"),
        ("[[failure]]", "[[failures]]", "Did you mean 'failure'?"),
        ("[[failure]]", "[failure]", "head each entry with [[failure]]"),
        ('"mine"', "mine", "line 4"),
        ('kernel = "mine"', "", "entry 1: kernel: Field required"),
        ("reason", "reasons", "entry 1: unknown key 'reasons'"),
        ('"sdpa"', '"attention"', "unknown op 'attention'"),
        ('["float16"]', '["half"]', "unknown dtype 'half'"),
        ('["float16"]', "[]", "`dtypes` is empty"),
        ('["causal-*", "sdpa/window"]', '"causal-*"', "cases: Input should be a valid list"),
        ('"sdpa/window"', "3", "cases.1: Input should be a valid string"),
        ('">=2"', '"2.1"', "versions is '2.1'; give a range"),
        ('library = "numpy"', "", "give `library`"),
    ],
)
def test_a_mistake_is_named_with_its_file(read, old, new, cause):
    with pytest.raises(UsageError, match=r"known\.toml") as error:
        read(TEXT.replace(old, new))
    assert cause in str(error.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.toml"):
        read_known_failures(tmp_path / "absent.toml")


def test_what_an_entry_covers():
    assert ENTRY.covers("mine", "float16", "sdpa/causal-Lq1")
    assert ENTRY.covers("mine", "float16", "sdpa/window")
    assert not ENTRY.covers("mine", "float16", "sdpa/window-3")
    assert not ENTRY.covers("mine", "float32", "sdpa/window")
    assert not ENTRY.covers("yours", "float16", "sdpa/window")
    assert not ENTRY.covers("mine", "float16", "moe/window")


@pytest.mark.parametrize(
    ("old", "new", "applies"),
    [
        (">=2", f"=={np.__version__}", True),
        (">=2", "<2", False),
        ("numpy", "a-library-that-is-not-installed", False),
        ('versions = ">=2"', "", True),
        ('library = "numpy"\nversions = ">=2"', "", True),
    ],
)
def test_an_entry_applies_to_its_versions(read, old, new, applies):
    assert read(TEXT.replace(old, new))[0].is_in_range is applies


def test_every_shipped_entry_names_its_versions():
    entries = read_known_failures(SHIPPED)
    assert entries
    assert all(entry.library and entry.versions for entry in entries)
