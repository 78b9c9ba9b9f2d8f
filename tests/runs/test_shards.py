"""A run divided between machines adds up to the whole."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from goldref.cli import main
from goldref.errors import UsageError
from goldref.registry import load_op
from goldref.results.storage import read_report
from goldref.run.shard import Shard
from tests.runs.commands import check_arguments, sheets, suite

pytestmark = pytest.mark.usefixtures("toy")

ROWS = (2, 3, 4, 5, 7, 8, 9)


def test_every_case_falls_to_one_shard_and_the_shards_are_near_equal():
    ids = [case.id for case in load_op("sdpa").cases("full")]
    parts = [[x for x in ids if Shard(i, 4).holds(x, "float32")] for i in (1, 2, 3, 4)]
    assert sorted(x for part in parts for x in part) == sorted(ids)
    assert max(map(len, parts)) < 1.5 * min(map(len, parts))


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "1", "-1/2", "a/b", "1/2/3", ""])
def test_a_senseless_shard_is_refused(text):
    with pytest.raises(UsageError, match="give I/N"):
        Shard.parse(text)


def assert_shards_make_the_whole(*names):
    assert all(sheets(name) for name in names)
    main(["report", *names, "--report=merged.json"])
    merged = read_report(Path("merged.json"))
    assert (merged.warnings, merged.remarks) == ([], ())
    assert sheets("merged.json") == sheets("whole.json")


def test_the_shards_of_a_check_merge_to_the_whole():
    for name, shard in (("whole.json", "1/1"), ("1.json", "1/2"), ("2.json", "2/2")):
        assert main(check_arguments("good", "--no-isolation", f"--shard={shard}", f"--report={name}", rows=ROWS)) == 0
    assert_shards_make_the_whole("2.json", "1.json")


@pytest.mark.nightly
def test_the_shards_of_the_suite_merge_to_the_whole_with_or_without_workers():
    for name, *flags in (("whole.json",), ("1.json", "--shard=1/2"), ("2.json", "--shard=2/2", "-n", "1")):
        suite("good doubled", "--no-isolation", "--no-diagnosis", f"--report={name}", *flags, rows=ROWS)
    assert_shards_make_the_whole("1.json", "2.json")


def test_a_shard_that_gets_no_case_is_no_failure_but_no_pass_either():
    empty = next(i for i in (1, 2) if not Shard(i, 2).holds("matmul/edge-M2-N15-K64", "float32"))
    assert main(check_arguments("good", "--no-isolation", f"--shard={empty}/2", rows=(2,))) == 0
    assert suite("good", "--no-isolation", f"--shard={empty}/2", "--report=report.json", rows=(2,)).returncode == 0
    assert main(["report", "report.json"]) == 1


def test_a_remote_worker_judges_for_a_controller_that_has_no_device():
    serve = [sys.executable, "-P", "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
    with pytest.MonkeyPatch.context() as remote:
        remote.setenv("TOY_KERNELS", "good crashing")
        server = subprocess.Popen(serve, stdout=subprocess.PIPE, text=True)
    with server:
        try:
            port = re.search(r"'127.0.0.1', (\d+)", server.stdout.readline())[1]
            flags = ("--dist=load", f"--tx=socket=127.0.0.1:{port}//chdir={Path.cwd()}", "--report=report.json")
            result = suite("", *flags, TOY_UNPLUGGED="1")
        finally:
            server.kill()
    assert "1 failed, 3 passed" in result.stdout, result.stdout
    (run,) = read_report(Path("report.json")).runs
    assert (run.device.name, run.partial) == ("beads", False)
    assert "no diagnosis: no toy is plugged in" in result.stdout
