"""The sizes at which `goldref bench` times matmul."""

import numpy as np

from goldref.conformance.matmul import families as f
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = CaseMaker("matmul", f.normal, f.Sizes())
_ROWS = np.s_[::-257]  # A prime step meets the rows of a tile at different places.

BENCHMARK = Benchmark(
    small=_case("small", M=1024, N=1024, K=1024),
    large=_case("large", M=4096, N=4096, K=4096),
    sampled_arrays={"a": _ROWS},
    sampled_outputs=(_ROWS,),
)
