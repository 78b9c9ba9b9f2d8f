"""Judging one result on the user's own tensors."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from goldref.diagnosis.context import DiagnosisContext
from goldref.diagnosis.diagnose import diagnose as find_causes
from goldref.errors import UsageError, require_choice
from goldref.judge.executor import Executor, Interface, Request
from goldref.judge.float_state import standard_floats
from goldref.judge.frameworks import framework_of
from goldref.judge.subject import DECLARED, Subject
from goldref.judge.tiling import Tiling
from goldref.judge.verdict import Result, UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case
from goldref.ops.modules import flattened
from goldref.ops.op import Op
from goldref.ops.registry import OpLike, load_op
from goldref.results.text import excuse
from goldref.run.options import Options
from goldref.run.own_call import as_numpy, canonical_call, named_arguments
from goldref.run.plan import KernelCase
from goldref.run.runner import Runner

#: The search for a cause costs some ten judgements, so it is left out beyond so many multiply-adds.
_DIAGNOSED_WORK = 5e8
_COPY_FIRST = "{} is the same memory as an output; give a copy that was made before the kernel wrote to it"


class OneAnswer(Executor):
    """A kernel that was called once, elsewhere. Its `fingerprint` is that call's."""

    is_live = False

    def __init__(self, op: Op, outputs: Outputs) -> None:
        self.interface, self._outputs, self.fingerprint = Interface(tuple(op.features)), outputs, ""

    def call(self, request: Request) -> Outputs:
        if request.call.fingerprint != self.fingerprint:
            raise UnsupportedError("it gave no answer to this call")
        return self._outputs


def _case_of(subject: Subject, call: Call) -> Case:
    """That of the one call which the subject has answered."""
    assert isinstance(subject.executor, OneAnswer)
    subject.executor.fingerprint = subject.request(call).call.fingerprint
    return Case(subject.op.name, "these-inputs", "ordinary", lambda draw, sizes: call, subject.op.sizes_of(call))


def context_of(subject: Subject, call: Call, result: Result) -> DiagnosisContext | None:
    """For the cause of its one answer's failure; None if the search would take too long."""
    case = _case_of(subject, call)
    if case.work > _DIAGNOSED_WORK or Tiling(subject.op, call, subject.conventions).is_large:
        return None
    return DiagnosisContext(subject, call.dtype, 0, [replace(result, case_id=case.id)], [case])


def _overwritten(call: Call, outputs: Outputs) -> str:
    """The arguments that are the very memory of an output."""
    starts = {x.ctypes.data for x in outputs}
    return ", ".join(name for name, x in call.tensors.items() if x.ctypes.data in starts)


def _call_of(
    program: Subject, inputs: Mapping[str, Any] | Sequence[Any], options: Mapping[str, Any], outputs: Outputs
) -> Call:
    """With the options that the kernel has built in, and so was not given."""
    op, calling, scale = program.op, program.calling, program.calling.fixed_scale
    named = {*options, *(inputs if isinstance(inputs, Mapping) else ())}
    lacks_scale = scale and scale not in named
    implied: dict[str, Any] = {scale: 1.0} if lacks_scale else {}
    if calling.always_switches and op.output_switch not in named:
        implied[op.output_switch] = len(outputs) > 1
    arguments = named_arguments(op, inputs, {**implied, **options}, program.conventions)
    call = canonical_call(op, arguments, program.conventions)
    if calling.writes and (overwritten := _overwritten(call, outputs)):
        raise UsageError(_COPY_FIRST.format(overwritten))
    return call.with_(**calling.built_in(call)) if lacks_scale else call


@standard_floats()
def assert_conforms(
    op: OpLike,
    inputs: Mapping[str, Any] | Sequence[Any],
    output: Any,
    *,
    diagnose: bool = True,
    strict: bool = True,
    **keywords: Any,
) -> Result:
    """Assert that `output` is as close to the exact result as an honest kernel's would be on these very inputs.

    Args:
        op: The name of a shipped op, such as "matmul" or "sdpa", or what `goldref.op` returns.
        inputs: What the kernel was given: a dict by argument name, which may hold the options too, or a tuple of the
            positional arrays. Arrays may be of numpy, torch, jax or mlx, on any device.
        output: What it returned; a tuple, for an op with several outputs.
        diagnose: On a failure, look for a convention, an ignored option or a precision that explains it.
        strict: If false, a failure on inputs that no model has is an advisory, and only warns.
        **keywords: The op's options, such as `scale`, and declarations as for `check`, such as `precision`.

    Returns:
        The passing Result, whose `ratio` is the error over its budget.

    Raises:
        AssertionError: If the output is wrong, in value, shape or dtype, or if the comparison is inconclusive.
        UsageError: If the inputs or the keywords do not fit the op.
    """
    __tracebackhide__ = True
    definition = load_op(op)
    op = definition.name
    option_names = [*definition.required, *definition.features]
    for name in keywords:
        require_choice("keyword", name, [*option_names, *DECLARED, "framework", "device"])
    options = {name: keywords.pop(name) for name in option_names if name in keywords}
    outputs = flattened(definition.signature.ordered(output))
    frameworks = {framework_of(x) for x in outputs}
    if None in frameworks or len(frameworks) != 1:
        found = ", ".join(type(x).__name__ for x in outputs)
        raise UsageError(f"the output is ({found}); give arrays of one of numpy, torch, jax or mlx")
    results = tuple(as_numpy("the output", x) for x in outputs)
    answer = OneAnswer(definition, results)
    program = Subject(definition, answer, "output", frameworks.pop() or "").declaring_as(keywords)
    call = _call_of(program, inputs, options, results)
    # The call has been made, so it no longer matters where its outputs were written.
    made = (*program.calling.writes, definition.output_switch)
    program = program.declaring(conventions={x: y for x, y in program.conventions.items() if x not in made})
    wanted = definition.kernel_outputs(call, program.conventions)
    if len(outputs) != len(wanted):
        is_unasked = definition.output_switch and len(outputs) > len(wanted)
        hint = f", or pass {definition.output_switch}=True" if is_unasked else ""
        names = ", ".join(x.name for x in wanted)
        raise UsageError(f"{op} returns ({names}); give those, not {len(outputs)} arrays{hint}")
    for spec, x in zip(wanted, outputs, strict=True):
        if tuple(x.shape) != spec.shape:
            layouts = ", unless `conventions` declares another layout" if definition.conventions else ""
            raise AssertionError(f"{op}: {spec.name} has shape {list(x.shape)}, not {list(spec.shape)}{layouts}")

    case = _case_of(program, call)
    result = Runner(Options((call.dtype,), strict=strict)).judge(KernelCase(program, case, call.dtype))
    if result.advisory:
        warnings.warn(f"{op}: {excuse(result)}: {result.headline}", stacklevel=3)
    if result.verdict is Verdict.PASS or result.advisory:
        return result
    lead = "" if result.verdict is Verdict.FAIL else f"{result.verdict}, which is no pass: "
    lines = [f"{op} in {call.dtype}: {lead}{result.message}", f"declared: {program.declarations}"]
    if wanted != definition.outputs(call):
        lines.append("shapes and indices here are in the op's canonical layout")
    if overwritten := _overwritten(call, results):
        lines.append(_COPY_FIRST.format(overwritten))
    if diagnose and (context := context_of(program, call, result)):
        lines += [f"diagnosis: {x}" for x in find_causes(context)]
    raise AssertionError("\n  ".join(lines))
