"""The sizes at which `goldref bench` times moe."""

import numpy as np

from goldref.conformance.moe import families as f
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = CaseMaker("moe", f.normal, f.Sizes())
_TOKENS = np.s_[::-127]

BENCHMARK = Benchmark(
    small=_case("small", T=512, E=8, H=512, I=384, top_k=2),
    large=_case("large", T=4096, E=16, H=2048, I=768, top_k=4),
    sampled_arrays={"x": _TOKENS, "router_logits": _TOKENS},
    sampled_outputs=(_TOKENS,),
)
