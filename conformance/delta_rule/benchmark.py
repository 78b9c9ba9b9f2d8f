"""The sizes at which `goldref bench` times delta_rule."""

import numpy as np

from goldref.conformance.delta_rule import families as f
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = CaseMaker("delta_rule", f.normal, f.Sizes())
_LAST_HEAD = np.s_[:, :, -1:]

BENCHMARK = Benchmark(
    small=_case("small", T=512, Hk=2, Hv=4, K=128, V=128, l2norm=True),
    large=_case("large", T=4096, Hk=16, Hv=32, K=128, V=128, l2norm=True),
    sampled_arrays=dict.fromkeys(("q", "k", "v", "g", "beta"), _LAST_HEAD),
    sampled_outputs=(_LAST_HEAD, np.s_[:, -1:]),
)
