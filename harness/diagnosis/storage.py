"""The kernel takes its arrays in a way that it has not declared: in several conventions at once, or in some formats."""

from collections.abc import Hashable
from itertools import product

import numpy as np

from goldref.diagnosis.advice import convention_words
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.diagnosis.meaning import is_misfit, keeps_passes
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op


def _effect(op: Op, call: Call, conventions: Conventions) -> Hashable:
    """Equal for conventions under which the kernel gets the same call, and its outputs are read and judged alike."""
    ones = tuple(np.ones(x.shape, np.float32) for x in op.kernel_outputs(call, conventions))
    read = tuple(
        (x.shape, float(y.flat[0])) for x, y in zip(ones, op.to_canonical(call, ones, conventions), strict=True)
    )
    return op.to_kernel(call, conventions).fingerprint, read, *map(conventions.get, op.formula_conventions)


def several_conventions(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """No one of them makes a case pass. The fewest that do are named."""
    op, declared = context.subject.op, context.subject.conventions
    choices = {name: op.conventions[name] for name in op.joint_conventions if name not in declared}
    every = (zip(choices, chosen, strict=True) for chosen in product(*choices.values()))
    changes = ({name: x for name, x in pairs if x != choices[name][0]} for pairs in every)
    tried = set()
    for added in sorted(changes, key=len) if choices else ():
        conventions = {**declared, **added}
        if (given := _effect(op, failure.call, conventions)) in tried:
            continue
        tried.add(given)
        other = context.declaring(conventions=conventions)
        is_worth_trying = len(added) > 1 and not is_misfit(context, failure, conventions)
        if is_worth_trying and other.clears(failure) and keeps_passes(other, failure):
            claim = f"it follows the conventions {' and '.join(f'{name} = {x}' for name, x in added.items())}"
            text = f"{claim}; declare {convention_words(context, added)} if that is meant"
            declarations = {"conventions": conventions}
            return Cause("convention", text, other.clears, claim, evidence=tuple(added), declarations=declarations)
    return None


def unlisted_formats(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """It fails even the ordinary cases of some formats, which only its arrays name, and passes those of others."""
    ordinary = [x for x in context.failures if x.case.kind == "ordinary"]
    if all(x.result.check != "exception" for x in ordinary):  # Wrong numbers alone are more likely a fault.
        return None
    op = context.subject.op
    for name in op.format_options:
        right = {x.options.get(name) for x in context.passed("ordinary")}
        wrong = {x.case.options.get(name) for x in ordinary} - right
        if right and failure.case.options.get(name) in wrong:
            taken, lacked = ([x for x in op.open_options[name].every if x in side] for side in (right, wrong))
            limit = f"--limit={name}={','.join(taken)}" if context.as_flags else f"limits={ {name: taken} }"
            claim = f"it passes no ordinary case with {name} = {' or '.join(lacked)}"
            text = f"{claim}; if it is not meant to take those, declare {limit}"

            def is_lacked(other: Failure, name: str = name, lacked: list[str] = lacked) -> bool:
                return other.case.options.get(name) in lacked

            return Cause("interface", text, is_lacked, claim, evidence=(name,))
    return None
