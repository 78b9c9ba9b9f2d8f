"""sdpa, as the judge sees it."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from goldref.conformance import lse
from goldref.conformance.sdpa import advisories, hypotheses
from goldref.conformance.sdpa.benchmark import BENCHMARK
from goldref.conformance.sdpa.bit_probes import BIT_PROBES
from goldref.conformance.sdpa.blocks import Queries
from goldref.conformance.sdpa.cases import GROUPS
from goldref.conformance.sdpa.factors import FACTORS
from goldref.conformance.sdpa.families import Sizes
from goldref.conformance.sdpa.invariants import visible_keys
from goldref.conformance.sdpa.scale_axes import SCALE_AXES
from goldref.kernels.shapes import sdpa_shape
from goldref.ops.call import Call, Outputs
from goldref.ops.calling import Scale
from goldref.ops.op import Conventions, Op, OutputSpec, Plain, Tamed
from goldref.ops.split import Split
from goldref.reference import sdpa
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.heads import share_heads
from goldref.reference.precision import Site


class Sdpa(Op):
    name = "sdpa"
    arrays = ("q", "k", "v")
    required = ("scale",)
    features = MappingProxyType(
        {"causal": False, "mask": None, "window": None, "softcap": None, "sinks": None, "return_lse": False}
    )
    extensions = ("return_lse",)
    exact_infinities = ("lse",)
    plain_options = MappingProxyType(
        {
            "scale": Plain(float),
            "softcap": Plain(float),
            "causal": Plain(bool),
            "window": Plain(int, 1),
            "return_lse": Plain(bool),
        }
    )
    formula = sdpa.sdpa
    sites = sdpa.SITES
    forms = sdpa.FORMS
    exact_form = "flash"
    conventions = MappingProxyType(
        {
            "alignment": ("bottom-right", "top-left"),
            "heads": ("grouped", "tiled"),
            "empty_rows": ("zeros", "mean", "unspecified"),
            "layout": ("BHLD", "BLHD", "BHLD-to-BLHD"),
            "masked_keys": ("finite", "any"),
            **lse.CONVENTIONS,
            "lse_layout": ("BHL", "BLH"),
        }
    )
    formula_conventions = ("alignment", "heads", "empty_rows")
    scale = Scale("scale", lambda call: call["q"].shape[-1] ** -0.5, multiplies="q")
    output_switch = "return_lse"
    tied_sizes = MappingProxyType({"Dv": "D"})
    bit_probes = BIT_PROBES
    case_groups = GROUPS
    factors = FACTORS
    scale_axes = SCALE_AXES
    misreadings = (hypotheses.misreadings, hypotheses.lse_misreadings)
    remedies = (hypotheses.remedies,)
    benchmark = BENCHMARK

    def sizes_of(self, call: Call) -> Sizes:
        return Sizes(*sdpa_shape(*call.arrays.values()))

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        return super().dtypes_of(name, call) + ("bool",) * (name == "mask")

    def split(self, call: Call, conventions: Conventions) -> Split:
        return Queries(self, call, conventions)

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        rows = call["q"].shape[:-1]
        out = OutputSpec("out", (*rows, call["v"].shape[-1]), call.dtype)
        return (out, OutputSpec("lse", rows, "float32")) if call.options.get("return_lse") else (out,)

    def conventions_of(self, call: Call) -> Mapping[str, tuple[str, ...]]:
        """Those of the LSE come first, since `empty_rows` would excuse more than a wrong LSE needs."""
        of_lse = {name: self.conventions[name] for name in (*lse.CONVENTIONS, "lse_layout")}
        others = {name: x for name, x in self.conventions.items() if name not in of_lse}
        return of_lse | others if call.options.get("return_lse") else others

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        if conventions.get("layout") == "BLHD":
            return call.with_(**{name: x.swapaxes(1, 2) for name, x in call.arrays.items()})
        return call

    def from_kernel(self, outputs: Outputs, conventions: Conventions) -> Outputs:
        swapped = (conventions.get("layout", "").endswith("BLHD"), conventions.get("lse_layout") == "BLH")
        return tuple(x.swapaxes(1, 2) if is_swapped else x for x, is_swapped in zip(outputs, swapped, strict=False))

    def to_canonical(self, call: Call, outputs: Outputs, conventions: Conventions) -> Outputs:
        out, *rest = self.from_kernel(outputs, conventions)
        return (out, *(lse.canonical_lse(x, conventions) for x in rest))

    def reference(
        self, ar: Arithmetic, call: Call, conventions: Conventions | None = None, form: str | None = None
    ) -> Outputs:
        v = call["v"]
        # Traced values and mpmath numbers come only from finite inputs.
        if not isinstance(v, np.ndarray) or v.dtype.hasobject or np.isfinite(v).all():
            return super().reference(ar, call, conventions, form)
        # A weight of 0 times NaN is NaN, but a value must reach only the rows that see its key.
        clean = call.with_(v=np.where(np.isfinite(v), call.wide("v"), 0))
        out, *rest = super().reference(ar, clean, conventions, form)
        spoiled = share_heads(~np.isfinite(v), out.shape[1], (conventions or {}).get("heads", "grouped"))
        visible = np.broadcast_to(visible_keys(call, conventions or {}), (*out.shape[:-1], v.shape[2]))
        return (np.where(visible @ spoiled, np.nan, out), *rest)

    def sites_of(self, call: Call) -> tuple[Site, ...]:
        return tuple(x for x in self.sites if x != sdpa.LSE or call.options.get("return_lse"))

    def tamed(self, call: Call, conventions: Conventions) -> Tamed | None:
        return advisories.tamed(call, conventions)

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        (out, *rest), is_unspecified = outputs, conventions.get("empty_rows") == "unspecified"
        if not (rest or is_unspecified):
            return call, outputs
        empty = np.asarray(~visible_keys(call, conventions).any(axis=-1))
        sinks = call.wide("sinks")[:, None] if "sinks" in call.options else None
        rest = [lse.excusing_empty_rows(x, empty, sinks, conventions) for x in rest]
        return call, (np.where(empty[..., None], 0.0, out) if is_unspecified else out, *rest)


OP = Sdpa()
