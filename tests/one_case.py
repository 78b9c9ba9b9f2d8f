"""The verdict on one case, without the diagnosis that `check` would go on to."""

from goldref.declare import declare
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict


def verdict(op, kernel, name, dtype, **declarations):
    subject = declare(op, kernel, **declarations)
    (case,) = (case for case in subject.op.cases() if case.name == name)
    return judge(subject, case, dtype, seed=0).verdict


def fails(op, kernel, name, dtype, **declarations):
    return verdict(op, kernel, name, dtype, **declarations) is Verdict.FAIL
