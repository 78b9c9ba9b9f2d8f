"""The kernel is right, but is called in a way that it does not declare."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from goldref.diagnosis.advice import convention_words
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming
from goldref.diagnosis.meaning import keeps_passes
from goldref.errors import UsageError
from goldref.judge.calling import IN_PLACE, OUT_FIRST, OUTPUT, OUTPUT_DTYPE, STATE_UPDATE, calling_conventions
from goldref.judge.executor import GaveUpError
from goldref.judge.subject import Subject
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict
from goldref.ops.calling import OUT

_OF_CALLING = ("type", "dtype", "side-effect", "exception")
#: An ordinary number, which no output has by chance.
_MARK = 0.8125


def _declarable(subject: Subject, dtype: str) -> Iterator[tuple[dict[str, str], Subject]]:
    """Each set of further conventions of calling that its signature allows, the smallest first."""
    op, interface = subject.op, subject.executor.interface
    unlikely = {
        OUTPUT: {OUT, OUT_FIRST} - set(interface.buffers if interface.needs_buffer else {OUT} & {*interface.buffers}),
        OUTPUT_DTYPE: {dtype},
    }
    choices = {
        name: [None, *(x for x in values[1:] if x != "input" and x not in unlikely.get(name, ()))]
        for name, values in calling_conventions(op).items()
        if name not in subject.calling.declared and (name != op.signature.omittable or interface.can_omit)
    }
    sets = ({name: x for name, x in zip(choices, chosen, strict=True) if x} for chosen in product(*choices.values()))
    for added in sorted(filter(None, sets), key=len):
        try:
            other = subject.declaring(conventions={**subject.conventions, **added})
        except UsageError:  # Its framework cannot do that.
            continue
        if not other.calling.misfit(interface) and (subject.executor.is_live or not other.calling.writes):
            yield added, other


def _with_one_more(subject: Subject, added: dict[str, str]) -> Iterator[dict[str, str]]:
    """A kernel with a signature of its own often has a layout of its own too."""
    for name, choices in subject.op.conventions.items():
        yield from ({**added, name: x} for x in choices[1:] if name not in subject.conventions)


def _in_words(name: str, choice: str) -> str:
    words = {
        (OUTPUT, OUT): f"writes its output to `{OUT}`",
        (OUTPUT, OUT_FIRST): "writes its output to an array that it takes first",
        (OUTPUT, IN_PLACE): "writes its output over its first argument",
        (OUTPUT_DTYPE, "float32"): "gives a float32 output",
        (STATE_UPDATE, IN_PLACE): "updates its state in place",
    }
    return words.get((name, choice), f"has {name} = {choice}")


def undeclared_signature(context: DiagnosisContext, failure: Failure) -> Cause | None:
    subject, check = context.subject, failure.result.check
    if subject.op.is_backward or not (check in _OF_CALLING or subject.calling.misfit(subject.executor.interface)):
        return None

    def declaring(added: dict[str, str]) -> DiagnosisContext:
        return context.declaring(conventions={**subject.conventions, **added})

    def attempts() -> Iterator[dict[str, str]]:
        tried = []
        for added, _ in _declarable(subject, context.dtype):
            yield added
            tried.append(added)
        answered = [x for x in tried if failure.under(declaring(x)).check not in (None, *_OF_CALLING)]
        # A wrong layout may be why none of them got an answer, but not in a kernel that passes other cases.
        for added in answered[:1] or [x for x in tried if len(x) == 1 and not context.passed()]:
            for more in _with_one_more(subject, added):
                # Where the op's own convention is enough, that of calling is not borne out.
                if not declaring({name: x for name, x in more.items() if name not in added}).clears(failure):
                    yield more

    for added in () if failure.is_costly else attempts():
        if (other := declaring(added)).clears(failure) and keeps_passes(other, failure):
            claim = f"it {' and '.join(_in_words(*x) for x in added.items())}"
            lead = f"{failure.result.headline.partition(';')[0]}: " * (check == "side-effect")
            text = f"{lead}{claim}; declare {convention_words(context, added)} if that is meant"
            is_narrow = other.subject.calling.narrows_state and check == "dtype"
            kind = "side-effect" if check == "side-effect" else "precision" if is_narrow else "interface"
            declarations = {"conventions": other.subject.conventions}
            claim = "dtype" if check == "dtype" else claim  # As for a wrong dtype that no convention allows.
            return Cause(kind, text, other.clears, claim, evidence=tuple(added), declarations=declarations)
    return None


def require_declared(subject: Subject) -> None:
    """Raise UsageError if it cannot be called as it declares, with the conventions under which it passes a case."""
    if not (misfit := subject.calling.misfit(subject.executor.interface)):
        return
    case, possible = DiagnosisContext(subject, subject.dtypes[0], 0).plain, list[dict[str, str]]()
    with suppress(GaveUpError), subject.executor.experimenting():
        for dtype in (x for x in subject.dtypes if x in case.dtypes):
            for added, other in _declarable(subject, dtype):
                possible.append(added)
                if judge(other, case, dtype, seed=0).verdict is Verdict.PASS:
                    raise UsageError(f"{misfit}. With {_both_ways(subject, added)} it passes {case.id} in {dtype}.")
    if not possible:
        raise UsageError(f"{misfit}.")
    raise UsageError(
        f"{misfit}. It can be called with {_both_ways(subject, possible[0])}, but does not then pass {case.id}. "
        "If that is its signature, declare it to learn why; if not, name its options in `keywords`, or wrap it."
    )


def _both_ways(subject: Subject, added: dict[str, str]) -> str:
    keyword, flags = (convention_words(DiagnosisContext(subject, "", 0, as_flags=x), added) for x in (False, True))
    return f"{keyword} ({flags})"


def stale_buffer(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """Its answer depends on what its output's buffer held before."""
    if not context.subject.calling.has_buffer:
        return None
    zeroed, marked = (replace(context, subject=context.subject.declaring(fill=x)) for x in (0.0, _MARK))

    def unwritten(other: Failure) -> np.ndarray | None:
        """The elements that keep what they held, if any element depends on that."""
        first, second = zeroed.run(other.call), marked.run(other.call)
        if not (first and second and other.outputs):
            return None
        is_stale = np.isnan(other.outputs[0]) & np.isfinite(first[0]) & np.isfinite(second[0])
        return (first[0] == 0) & (second[0] == _MARK) & is_stale if is_stale.any() else None

    def is_read(other: Failure) -> bool:
        return unwritten(other) is not None and zeroed.judge(other.case) is Verdict.PASS

    def is_left(other: Failure) -> bool:
        return (found := unwritten(other)) is not None and bool(found.any())

    if (kept := unwritten(failure)) is None:
        return None
    if kept.any() and not (is_read(failure) and (failure.outputs and np.isnan(failure.outputs[0]).all())):
        first = ", ".join(map(str, np.argwhere(kept)[0]))
        proof = f"{kept.sum()} of {kept.size} elements keep whatever they held, first at [{first}]"
        cause = claiming("state", f"it leaves part of `{OUT}` unwritten", proof, is_left, OUT)
        return cause._replace(is_conditional=True)
    claim, proof = f"it reads `{OUT}` before it writes it", "it passes if that starts as zeros. Does it add to it?"
    return claiming("state", claim, proof, is_read, OUT)._replace(is_conditional=True) if is_read(failure) else None
