"""Misuses that any op's options allow, a user's own too: a mistaken choice, several ignored, a misplaced epsilon."""

from collections.abc import Iterator

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, is_marginal, same_bits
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


def ignored_together(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """Several options are ignored in one call, so that leaving out any one of them cures nothing."""

    def without_them(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
        given = (name for name in context.subject.op.features if name in call.options)
        names = [name for name in given if same_bits(context.run(context.if_valid(call.without(name))), outputs)]
        for name in tuple(names) if len(names) > 1 else ():
            # One that makes no difference to the right answer is not shown to be ignored.
            if context.passes(call.without(*(x for x in names if x != name)), outputs):
                names.remove(name)
        if len(names) > 1:
            claim = f"{', '.join(names[:-1])} and {names[-1]} are ignored"
            proof = "the output is right if none of them were given"
            yield Experiment("ignored-option", claim, call.without(*names), outputs, proof)

    cause = by_experiment(context, failure, (without_them,)) if is_telling(failure) else None
    # A rule leaves out a bound as low as T > 1, which is where a prefill path begins.
    return cause and cause._replace(describes_cases=True)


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
