"""Score goldref on the planted faults and the honest kernels. Run it in the checkout: python -m tests.score"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from goldref.terminal import with_progress

from ..subjects.reported import REPORTED
from .measure import tasks
from .tables import summarise


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.score", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="for the core honest kernels (default: 100)")
    parser.add_argument("--other-seeds", type=int, default=20, help="for the rest (default: 20)")
    parser.add_argument("--only", default="*", metavar="GLOB", help="such as 'fault sdpa-*' or 'honest *'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the measurements there, and resume from them")
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    return parser.parse_args()


def _measure(chosen, folder, job):
    for name in with_progress(list(chosen), "score") if job == 0 else chosen:
        if not (path := folder / f"{name}.json").exists():
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(chosen[name]()))
            partial.replace(path)


def main():
    arguments = _arguments()
    every = tasks(arguments.seeds, arguments.other_seeds, REPORTED)
    names = [name for name in every if fnmatchcase(name, arguments.only)]
    if not names:
        sys.exit(f"no measurement matches {arguments.only!r}")
    if arguments.job is not None:
        mine = [name for index, name in enumerate(names) if index // 2 % arguments.jobs == arguments.job]
        return _measure({name: every[name] for name in mine}, arguments.keep, arguments.job)
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        command = [sys.executable, "-m", __package__, *sys.argv[1:], f"--keep={folder}"]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        jobs = [subprocess.Popen([*command, f"--job={job}"], env=environment) for job in range(arguments.jobs)]
        if any([job.wait() for job in jobs]):  # noqa: C419  # Wait for them all.
            return 2
        text, is_met = summarise({name: json.loads((folder / f"{name}.json").read_text()) for name in names})
    print(text)
    return 0 if is_met else 1


sys.exit(main())
