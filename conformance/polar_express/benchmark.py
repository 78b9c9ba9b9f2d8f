"""The sizes at which `goldref bench` times polar_express."""

import numpy as np

from goldref.conformance.polar_express import families as f
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = CaseMaker("polar_express", f.normal, f.Sizes())
_LAST_MATRIX = np.s_[-1:]

BENCHMARK = Benchmark(
    small=_case("small", batch=(4,), M=128, N=512),
    large=_case("large", batch=(64,), M=256, N=1024),
    sampled_arrays={"x": _LAST_MATRIX},
    sampled_outputs=(_LAST_MATRIX,),
)
