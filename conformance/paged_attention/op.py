"""paged_attention, as the judge sees it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from types import MappingProxyType
from typing import Any

import numpy as np

from goldref.conformance import lse
from goldref.conformance.paged_attention import conventions as indexing
from goldref.conformance.paged_attention import hypotheses
from goldref.conformance.paged_attention.benchmark import BENCHMARK
from goldref.conformance.paged_attention.bit_probes import BIT_PROBES
from goldref.conformance.paged_attention.blocks import TokensAndHeads
from goldref.conformance.paged_attention.cases import GROUPS
from goldref.conformance.paged_attention.factors import FACTORS
from goldref.conformance.paged_attention.lengths import Sizes
from goldref.conformance.paged_attention.scale_axes import SCALE_AXES
from goldref.conformance.paged_attention.sequences import CACHES, as_sdpa, empty_rows, live_entries
from goldref.conformance.sdpa import advisories
from goldref.conformance.sdpa.op import OP as SDPA
from goldref.kernels.shapes import paged_shape
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions, Op, OutputSpec, Plain, Tamed
from goldref.ops.signature import Signature
from goldref.ops.split import Split
from goldref.reference import paged_attention, sdpa
from goldref.reference.precision import Site

_FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz")
_SCALES = ("k_scale", "v_scale")


class PagedAttention(Op):
    name = "paged_attention"
    arrays = indexing.ARGUMENTS["block-table"]
    required = ("scale",)
    features = MappingProxyType(
        {"causal": False, **dict.fromkeys(("window", "softcap", "sinks", *_SCALES)), "return_lse": False}
    )
    plain_options = MappingProxyType({**SDPA.plain_options, **dict.fromkeys(_SCALES, Plain(float))})
    index_arrays = tuple(dict.fromkeys(name for names in indexing.ARGUMENTS.values() for name in names[3:]))
    exact_infinities = ("lse",)
    formula = paged_attention.paged_attention
    sites = paged_attention.SITES
    forms = sdpa.FORMS
    exact_form = SDPA.exact_form
    conventions = MappingProxyType(
        {
            "index": tuple(indexing.ARGUMENTS),
            "cache": ("NHD", "HND"),
            "values": ("separate", "key-slice", "latent"),
            "lse_layout": ("TH", "HT"),
            **lse.CONVENTIONS,
            "causality": ("optional", "built-in", "required"),
            **{name: SDPA.conventions[name] for name in ("alignment", "heads")},
            "empty_rows": ("zeros", "unspecified"),
            "unused_slots": ("any", "finite"),
            "expired_pages": ("finite", "any"),
        }
    )
    formula_conventions = ("values", "causality", "alignment", "heads")
    joint_conventions = ("index", "cache", "values", "causality", "lse_layout", "lse_base")
    concessions = ("empty_rows", "unused_slots")
    scale, output_switch = SDPA.scale, SDPA.output_switch
    tied_sizes = SDPA.tied_sizes
    bit_probes = BIT_PROBES
    case_groups = GROUPS
    factors = FACTORS
    scale_axes = SCALE_AXES
    misreadings = (hypotheses.misreadings,)
    remedies = (hypotheses.remedies,)
    benchmark = BENCHMARK

    @property
    def signature(self) -> Signature:
        choices = product(("separate", "latent"), indexing.ARGUMENTS)
        _, *others = (indexing.arguments({"values": values, "index": index}) for values, index in choices)
        return replace(super().signature, variants=tuple(others))

    def conventions_of(self, call: Call) -> Mapping[str, tuple[str, ...]]:
        of_lse = () if call.options.get("return_lse") else (*lse.CONVENTIONS, "lse_layout")
        return {name: x for name, x in self.conventions.items() if name not in of_lse}

    def kernel_arrays(self, conventions: Conventions) -> tuple[str, ...]:
        return indexing.arguments(conventions)

    def implied_limits(self, conventions: Conventions) -> Mapping[str, Any]:
        return indexing.LATENT if conventions.get("values") == "latent" else {}

    def sizes_of(self, call: Call) -> Sizes:
        s, queries = paged_shape(*call.arrays.values()), np.diff(call["cu_seqlens_q"])
        most = 1 if (queries == 1).all() else max(int(queries.max()), 2)
        lengths = {"Lq": most, "Lk": int(call["seq_lens"].max()), "P": s.page_size, "pages": s.pages}
        return Sizes(s.batch, s.query_heads, s.key_heads, D=s.head_dim, Dv=s.value_dim, **lengths)

    def elements(self, sizes: Sizes) -> int:
        return sizes.cache_size

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        rows = call["q"].shape[:-1]
        out = OutputSpec("out", (*rows, call["v_cache"].shape[-1]), call.dtype)
        return (out, OutputSpec("lse", rows, "float32")) if call.options.get("return_lse") else (out,)

    def validate(self, call: Call) -> None:
        s = paged_shape(*call.arrays.values(), sinks=call.options.get("sinks"))
        offsets, lengths, table = call["cu_seqlens_q"], call["seq_lens"], call["block_table"]
        if offsets[0] != 0 or offsets[-1] != s.tokens or (np.diff(offsets) < 0).any():
            raise ValueError(f"cu_seqlens_q must rise from 0 to T = {s.tokens}; slice any padding off q and the output")
        if lengths.min() < 0 or lengths.max() > (room := table.shape[1] * s.page_size):
            raise ValueError(f"seq_lens must be from 0 to {room}, which is all that block_table has room for")
        if (outside := (used := table[live_entries(call)])[(used < 0) | (used >= s.pages)]).size:
            raise ValueError(f"a sequence has page {outside[0]}, and the cache has {s.pages} pages")

    def fits(self, call: Call, outputs: Outputs | None = None) -> bool:
        """A kernel is asked only for FP8 caches with both scales, or for neither."""
        with suppress(ValueError):
            self.validate(call)
            is_quantised = {call["k_cache"].dtype.name in _FP8, *(name in call.options for name in _SCALES)}
            return len(is_quantised) == 1 and super().fits(call, outputs)
        return False

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        return super().dtypes_of(name, call) + _FP8 * (name in (*CACHES, "k", "v"))

    def sites_of(self, call: Call) -> tuple[Site, ...]:
        return (*SDPA.sites_of(call), *[paged_attention.VALUE] * ("v_scale" in call.options))

    def split(self, call: Call, conventions: Conventions) -> Split:
        return TokensAndHeads(self, call, conventions)

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        return indexing.to_kernel(call, conventions)

    def from_kernel_call(self, call: Call, conventions: Conventions) -> Call:
        return indexing.from_kernel(call, conventions)

    def from_kernel(self, outputs: Outputs, conventions: Conventions) -> Outputs:
        return (outputs[0], *(x.T if conventions.get("lse_layout") == "HT" else x for x in outputs[1:]))

    def to_canonical(self, call: Call, outputs: Outputs, conventions: Conventions) -> Outputs:
        out, *rest = self.from_kernel(outputs, conventions)
        return (out, *(lse.canonical_lse(x, conventions) for x in rest))

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        if "unspecified" not in (conventions.get("empty_rows"), conventions.get("lse_empty")):
            return call, outputs
        (out, *rest), empty = outputs, empty_rows(call, conventions)
        sinks = call.wide("sinks") if "sinks" in call.options else None
        out = np.where(empty[..., None], 0.0, out) if conventions.get("empty_rows") == "unspecified" else out
        return call, (out, *(lse.excusing_empty_rows(x, empty, sinks, conventions) for x in rest))

    def tamed(self, call: Call, conventions: Conventions) -> Tamed | None:
        return advisories.tamed(call, conventions, as_sdpa, "k_cache")


OP = PagedAttention()
