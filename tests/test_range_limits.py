"""The search for a kernel's ceiling and floor, on planted faults whose narrow site is known."""

import numpy as np
import pytest

from goldref.conformance.matmul.op import Matmul
from goldref.declare import declare
from goldref.diagnosis.range_limits import find_limits, first_fault
from goldref.judge.verdict import Verdict
from goldref.ops.op import Op
from goldref.reference.precision import Precision

from .subjects.faults import FAULTS
from .subjects.formats import as_f16
from .subjects.plain.matmul import Matmul as PlainMatmul
from .subjects.plain.moe import Experts

PLANTED = {fault.name: fault for fault in FAULTS}


def planted(name, **declarations):
    fault = PLANTED[name]
    return declare(fault.op, fault.build(), **declarations), fault.dtype


@pytest.mark.parametrize(
    ("name", "site", "magnitude"),
    [
        ("matmul-unscaled-float16-planes", "a", 65504),
        ("sdpa-scores-overflow-float16", "scores", 65504),
        ("sdpa-undivided-sum-in-float16", "weighted_sum", 65504),
        ("moe-softmax-without-maximum", "logits", 88.7),
        ("delta_rule-squares-overflow-float16", "norm", 65504),
        ("moe-hidden-in-float16", "hidden", 65504),
        ("polar_express-sum-of-squares-overflows", "squares", 65504),
    ],
)
def test_names_the_site_that_overflows_and_its_magnitude(name, site, magnitude):
    limit = first_fault(*planted(name), seed=0)
    assert (limit.side, limit.site) == ("ceiling", site)
    assert limit.suspects[0].holds == pytest.approx(magnitude, rel=0.03)


def test_finds_a_floor():
    limit = first_fault(*planted("sdpa-flushes-subnormal-outputs"), seed=0)
    assert (limit.side, limit.site, limit.suspects[0].grows) == ("floor", "output", False)


def test_says_when_two_sites_are_the_same_numbers():
    limit = first_fault(*planted("matmul-saturates-at-float16-maximum"), seed=0)
    assert limit.site is None
    assert [suspect.name for suspect in limit.suspects] == ["product", "output"]
    assert "cannot tell" in str(limit)


def test_tells_the_down_sums_from_the_product_and_the_output():
    class NarrowDown(Experts):
        def expert(self, *arrays):
            return as_f16(super().expert(*arrays))

    assert first_fault(declare("moe", NarrowDown()), "float32", seed=0) is None  # Never right, so it has no range.
    assert first_fault(declare("moe", NarrowDown(), precision="f16-planes"), "float32", seed=0).site == "down"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_honest_kernel_outlasts_its_dtype(dtype):
    sweeps = find_limits(declare("matmul", PlainMatmul()), dtype, seed=0)
    assert not any(limit.is_fault for sweep in sweeps for limit in sweep.limits)
    assert sweeps[0].ceiling.within.scale > (1e3 if dtype == "float16" else 1e36)
    assert sweeps[0].floor.within.scale < (1e-4 if dtype == "float16" else 1e-36)


def test_a_declared_ceiling_is_still_measured_but_is_no_fault():
    subject, dtype = planted("matmul-loads-as-float16", precision=Precision(ceilings={"a": 6e4}))
    ceiling = find_limits(subject, dtype, 0, subject.op.scale_axes[:1])[0].ceiling
    assert (ceiling.site, ceiling.beyond.verdict, ceiling.is_fault) == ("a", Verdict.UNSUPPORTED, False)


def test_an_op_without_scale_axes_has_each_array_scaled():
    class Bare(Matmul):
        scale_axes = Op.scale_axes

    first, second = Bare().scale_axes
    call = first.case.build("float32", 0)
    assert (first.meaning, second.meaning) == ("a * s", "b * s")
    assert np.array_equal(second.at_scale(call, 4.0)["b"], 4 * call["b"])
