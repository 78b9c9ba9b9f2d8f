"""Misuses that any op's options allow, a user's own too: one choice taken for another, and an epsilon out of place."""

from collections.abc import Iterator

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, is_marginal
from goldref.diagnosis.meaning import by_experiment, is_telling
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run

#: An option that is usually below this is taken for an epsilon. A scale is none, though one call's may be as small.
_LARGEST_EPSILON = 5e-4
_NEGLIGIBLE = 2.0**-60


def mistaken_choice(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """The choices are those that the op's cases make."""
    op = context.subject.op

    def others(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
        for name, given in call.scalars.items():
            if isinstance(given, str) and name in op.features and name not in op.open_options:
                choices = {x for case in context.cases.values() if isinstance(x := case.options.get(name), str)}
                for choice in sorted(choices - {given}):
                    claim = f"it takes {name} = {given} for {choice}"
                    yield Experiment("ignored-option", claim, call.with_(**{name: choice}), outputs)

    return by_experiment(context, failure, (others,)) if is_telling(failure) else None


def misplaced_epsilon(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """It fails only on small inputs, and so would pass for a floor."""
    usual = {**context.subject.op.features, **context.plain.build(context.dtype, context.seed).scalars}

    def without_it(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
        for name, value in usual.items():
            is_given = name in call.options or context.subject.supports(name)
            if is_given and isinstance(value, float) and 0 < value < _LARGEST_EPSILON:
                changed = call.with_(**{name: value * _NEGLIGIBLE})
                claim, proof = f"it applies {name} in another way", f"it is right when {name} is negligible"
                yield Experiment("convention", claim, changed, run(changed), proof, (name,))

    is_clear = failure.comparison and not is_marginal(failure.result)
    return by_experiment(context, failure, (without_it,)) if is_clear else None
