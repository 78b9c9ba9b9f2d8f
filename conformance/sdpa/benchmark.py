"""The sizes at which `goldref bench` times sdpa."""

import numpy as np

from goldref.conformance.sdpa import families as f
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = CaseMaker("sdpa", f.normal, f.Sizes())
_LAST_HEAD = np.s_[:, -1:]
_QUERIES = np.s_[:, -1:, ::-67]

BENCHMARK = Benchmark(
    small=_case("small", Hq=4, Hkv=4, Lq=1024, Lk=1024, D=64),
    large=_case("large", Hq=16, Hkv=16, Lq=4096, Lk=4096, D=128),
    sampled_arrays={"q": _QUERIES, "k": _LAST_HEAD, "v": _LAST_HEAD},
    sampled_outputs=(_QUERIES,),
)
