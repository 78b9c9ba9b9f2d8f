"""Breaking a copy of a backend's shaders, and putting the result to one of the suite's cases."""

import shutil
from typing import NamedTuple

from goldref.declare import declare
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict

#: A shader that no longer builds fails too, but proves nothing about the case.
WRONG_NUMBERS = {"finite", "nmse", "worst-row", "bias", "exact"}


def edited_copy(folder, destination, file, old, new):
    """A copy of `folder` in which `old`, which must occur once in `file`, is replaced."""
    shutil.copytree(folder, destination)
    text = (folder / file).read_text()
    assert text.count(old) == 1, f"{old!r} occurs {text.count(old)} times in {file}"
    (destination / file).write_text(text.replace(old, new))
    return destination


class Mutation(NamedTuple):
    """One edit of one file, and the id of a quick case that must expose it."""

    file: str
    old: str
    new: str
    case_id: str
    dtype: str = "float32"

    def applied(self, folder, destination):
        return edited_copy(folder, destination, self.file, self.old, self.new)

    def assert_is_caught(self, *, shipped, broken):
        assert (result := self._judge(shipped)).verdict is Verdict.PASS, result.message
        assert (result := self._judge(broken)).check in WRONG_NUMBERS, result

    def _judge(self, backend):
        """Without `check`'s diagnosis, whose further calls would cost an emulator far more than the case does."""
        op = self.case_id.partition("/")[0]
        subject = declare(op, next(kernel for kernel in backend.kernels() if kernel.op == op))
        (case,) = (case for case in subject.op.cases() if case.id == self.case_id and self.dtype in case.dtypes)
        return judge(subject, case, self.dtype, seed=0)
