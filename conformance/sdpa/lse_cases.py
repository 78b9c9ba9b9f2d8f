"""The cases of `return_lse`. A softmax hides a common shift of the scores, and their log-sum-exp must not."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from goldref.conformance.sdpa import families as f
from goldref.conformance.sdpa import masks
from goldref.ops.case import Case, CaseMaker, conforms

Group = Callable[[], Iterable[Case]]

#: The other cases that the quick tier repeats with `return_lse`. The full tier repeats the rest.
_QUICK = (
    *("normal", "normal-prefill", "normal-decode", "normal-causal", "peaked", "batch-17", "heads-6-over-3"),
    *("causal", "boolean-mask", "additive-mask", "window", "softcap", "sinks", "scale", "every-option*"),
    *("common-shift-decode", "scores-below-minus-100", "scores-above-65504", "large-products", "large-bias"),
    *("all-ones-long", "flat-long", "rising-scores", "falling-scores", "late-spike", "early-spike", "sinks-far-*"),
    *("empty-rows*", "first-blocks-masked*", "last-blocks-masked", "nan-query-Lk70", "junk-in-masked-keys"),
    *("long-keys-causal", "long-keys-window", "long-keys-sinks", "long-keys-grouped", "more-queries-causal"),
    *("causal-Lq1-Lk1", "causal-Lq129-Lk300", "edge-Lq513", "edge-Lk70001", "edge-D16-Dv65"),
    *("views-mixed", "after-poison", "repeated-calls"),
)


def with_lse(groups: Sequence[Group]) -> Group:
    def lse_cases() -> Iterator[Case]:
        case = CaseMaker("sdpa", f.normal, f.Sizes(Lq=6, Lk=19, D=16), "option")
        yield case("golden-lse-empty-rows", golden=True, mask=masks.with_empty_rows, return_lse=True)
        yield case(
            "golden-lse-sinks", golden=True, Hq=4, causal=True, softcap=1.75, sinks=masks.sinks(), return_lse=True
        )
        yield case.hunting("mapping")("lse-as-many-heads-as-queries", B=2, Hq=6, return_lse=True)
        for other in (x for group in groups for x in group() if x.tier == "quick" and not x.golden):
            is_quick = any(fnmatchcase(other.name, pattern) for pattern in _QUICK)
            if is_quick or other.procedure is conforms:
                options, tier = {**other.options, "return_lse": True}, "quick" if is_quick else "full"
                yield replace(other, name=f"lse-{other.name}", options=options, tier=tier)

    return lse_cases
