"""Judging one result on the user's own tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from goldref.declare import Declarations
from goldref.diagnosis.inquiry import Inquiry
from goldref.errors import UsageError, require_choice
from goldref.exchange.causes import causes_in_outputs
from goldref.exchange.own_call import canonical_call, framework_of, named_arguments
from goldref.exchange.program import Program, unanswered
from goldref.judge.call import Call
from goldref.judge.case import Case
from goldref.judge.trial import judge
from goldref.judge.verdict import Result, Verdict
from goldref.registry import load_op

#: The search for a cause costs some ten judgements, so it is left out beyond so many multiply-adds.
_DIAGNOSED_WORK = 5e8


def assert_conforms(
    op: str, inputs: Mapping[str, Any] | Sequence[Any], output: Any, *, diagnose: bool = True, **keywords: Any
) -> Result:
    """Assert that `output` is as close to the exact result as an honest kernel's would be on these very inputs.

    Args:
        op: "matmul", "sdpa", "delta_rule", "moe", "polar_express" or "gdn_layer".
        inputs: What the kernel was given: a dict by argument name, which may hold the options too, or a tuple of the
            positional arrays. Arrays may be of numpy, torch, jax or mlx, on any device.
        output: What it returned; a tuple, for an op with several outputs.
        diagnose: On a failure, look for a convention, an ignored option or a precision that explains it.
        **keywords: The op's options, such as `scale`, and declarations as for `check`, such as `precision`.

    Returns:
        The passing Result, whose `ratio` is the error over its budget.

    Raises:
        AssertionError: If the output is wrong, in value, shape or dtype, or if the comparison is inconclusive.
        UsageError: If the inputs or the keywords do not fit the op.
    """
    __tracebackhide__ = True
    definition = load_op(op)
    option_names = [*definition.required, *definition.features]
    for name in keywords:
        require_choice("keyword", name, [*option_names, *Declarations.__annotations__])
    options = {name: keywords.pop(name) for name in option_names if name in keywords}
    arguments = named_arguments(definition, inputs, options)

    outputs = tuple(output) if isinstance(output, tuple | list) else (output,)
    frameworks = {framework_of(x) for x in outputs}
    if None in frameworks or len(frameworks) != 1:
        found = ", ".join(type(x).__name__ for x in outputs)
        raise UsageError(f"the output is ({found}); give arrays of one of numpy, torch, jax or mlx")
    keywords |= {"framework": frameworks.pop(), "device": None}
    program = Program.declared_as(op, "output", definition.features, **keywords)
    call = canonical_call(definition, arguments, program.conventions)
    wanted = program.wanted(call)
    if len(outputs) != len(wanted):
        raise UsageError(f"{op} returns ({', '.join(x.name for x in wanted)}); give those, not {len(outputs)} arrays")
    for spec, x in zip(wanted, outputs, strict=True):
        if tuple(x.shape) != spec.shape:
            layouts = ", unless `conventions` declares another layout" if definition.conventions else ""
            raise AssertionError(f"{op}: {spec.name} has shape {list(x.shape)}, not {list(spec.shape)}{layouts}")

    answered = definition.to_kernel(call, program.conventions).fingerprint

    def answer(asked: Call, specs: object) -> tuple[Any, ...]:
        return outputs if asked.fingerprint == answered else unanswered()

    program = replace(program, answer=answer)
    case = Case(op, "these-inputs", "ordinary", lambda draw, sizes: call, definition.sizes_of(call))
    result = judge(program, case, call.dtype, seed=0)
    if result.verdict is Verdict.PASS:
        return result
    lead = "" if result.verdict is Verdict.FAIL else f"{result.verdict}, which is no pass: "
    lines = [f"{op} in {call.dtype}: {lead}{result.message}", f"declared: {program.declarations}"]
    if wanted != definition.outputs(call):
        lines.append("shapes and indices here are in the op's canonical layout")
    if diagnose and case.work <= _DIAGNOSED_WORK:
        lines += [f"diagnosis: {x}" for x in causes_in_outputs(Inquiry(program, call.dtype, 0, [result], [case]))]
    raise AssertionError("\n  ".join(lines))
