"""The ways of pushing paged_attention towards the ends of a format."""

from goldref.conformance.paged_attention.families import NORMAL, Batch
from goldref.conformance.paged_attention.lengths import Sizes
from goldref.conformance.sdpa import families as dense
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = CaseMaker("paged_attention", NORMAL, Sizes(B=2, Hq=1, Hkv=1, Lk=40))

SCALE_AXES = (
    scaling(_case("qk"), "q", "k_cache"),
    scaling(_case("v"), "v_cache"),
    scaling(_case("flat-v", Batch(dense.nearly_flat)), "v_cache"),
    scaling(_case("q-against-k"), "q", against=("k_cache",)),
    scaling(_case("capped-q", softcap=8.0), "q"),
)
