"""The sizes at which `goldref bench` times scaled_matmul."""

from functools import partial

import numpy as np

from goldref.conformance.scaled_matmul import families as f
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = partial(CaseMaker("scaled_matmul", f.normal, f.Sizes()), scheme="deepseek")
_ROWS = np.s_[::-257]

BENCHMARK = Benchmark(
    small=_case("small", M=512, N=1024, K=1024),
    large=_case("large", M=4096, N=4096, K=4096),
    sampled_arrays={"a": _ROWS, "a_scale": _ROWS},
    sampled_outputs=(_ROWS,),
)
