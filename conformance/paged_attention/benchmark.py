"""The sizes at which `goldref bench` times paged_attention: one step of decoding for a ragged batch."""

import numpy as np

from goldref.conformance.paged_attention.families import NORMAL
from goldref.conformance.paged_attention.lengths import Sizes
from goldref.ops.benchmark import Benchmark
from goldref.ops.case import CaseMaker

_case = CaseMaker("paged_attention", NORMAL, Sizes(Lq=1, D=128))
_LAST_QUERY_HEAD, _LAST_KEY_HEAD = np.s_[:, -1:], np.s_[:, :, -1:]

BENCHMARK = Benchmark(
    small=_case("small", B=8, Hq=8, Hkv=2, Lk=2048),
    large=_case("large", B=32, Hq=32, Hkv=8, Lk=4096),
    sampled_arrays={"q": _LAST_QUERY_HEAD, "k_cache": _LAST_KEY_HEAD, "v_cache": _LAST_KEY_HEAD},
    sampled_outputs=(_LAST_QUERY_HEAD,),
)
