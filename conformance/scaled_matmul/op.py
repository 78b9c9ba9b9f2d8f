"""scaled_matmul, as the judge sees it."""

from types import MappingProxyType

import numpy as np

from goldref.conformance.paths import on_one_token
from goldref.conformance.scaled_matmul import conventions as storage
from goldref.conformance.scaled_matmul import families as f
from goldref.conformance.scaled_matmul.benchmark import BENCHMARK
from goldref.conformance.scaled_matmul.blocks import Tiles
from goldref.conformance.scaled_matmul.cases import in_every_scheme
from goldref.conformance.scaled_matmul.factors import FACTORS
from goldref.conformance.scaled_matmul.hypotheses import MISREADINGS, REMEDIES
from goldref.conformance.scaled_matmul.scale_axes import SCALE_AXES
from goldref.kernels.shapes import scaled_matmul_shape
from goldref.ops.call import Call, Outputs
from goldref.ops.choices import Choices
from goldref.ops.op import Conventions, Op, OutputSpec, Plain
from goldref.ops.split import Split
from goldref.reference import scaled_matmul
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import SCHEMES
from goldref.reference.formats import DTYPES

_ELEMENTS = tuple(x.elements for x in SCHEMES.values())
_SCALES = tuple(x.scales for x in SCHEMES.values())


class ScaledMatmul(Op):
    """A case's `scheme` is an option that no kernel gets: a kernel tells it from the dtypes and `block`."""

    name = "scaled_matmul"
    arrays = ("a", "b", "a_scale", "b_scale")
    required = ("block", "out_dtype")
    features = MappingProxyType({"alpha": 1.0, "bias": None})
    plain_options = MappingProxyType(
        {"block": Plain(int, 1), "out_dtype": Plain(str, choices=tuple(DTYPES)), "alpha": Plain(float)}
    )
    open_options = MappingProxyType({"scheme": Choices(tuple(SCHEMES), tuple(SCHEMES), {})})
    dtype_option = "out_dtype"
    formula = scaled_matmul.scaled_matmul
    sites = scaled_matmul.SITES
    forms = scaled_matmul.FORMS
    exact_form = "dequantised"
    needs_headroom = False
    has_narrow_operands = True
    conventions = storage.CONVENTIONS
    joint_conventions = ("packing", "b_layout", "scale_layout", "as_bytes")
    case_groups = (in_every_scheme, on_one_token([in_every_scheme], "M"))
    factors = FACTORS
    misreadings = MISREADINGS
    remedies = REMEDIES
    scale_axes = SCALE_AXES
    benchmark = BENCHMARK

    def sizes_of(self, call: Call) -> f.Sizes:
        a, b, a_scale, b_scale = call.arrays.values()
        return f.Sizes(*scaled_matmul_shape(a, b, a_scale, b_scale, call["block"], call.options.get("bias")))

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        return (OutputSpec("c", self.sizes_of(call)[:2], call.dtype),)

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        if name in self.arrays:
            return (*(_ELEMENTS if name in ("a", "b") else _SCALES), "uint8")
        return super().dtypes_of(name, call)

    def validate(self, call: Call) -> None:
        if raw := [name for name, x in call.arrays.items() if x.dtype == np.uint8]:
            raise ValueError(f"{raw[0]} is uint8, which needs `packing` for FP4, or else `as_bytes`")
        super().validate(call)

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        return storage.to_kernel(call, conventions)

    def from_kernel_call(self, call: Call, conventions: Conventions) -> Call:
        return storage.from_kernel_call(call, conventions)

    def split(self, call: Call, conventions: Conventions) -> Split:
        return Tiles(self, call, conventions)

    def reference(
        self, ar: Arithmetic, call: Call, conventions: Conventions | None = None, form: str | None = None
    ) -> Outputs:
        return super().reference(ar, call.without("scheme"), conventions, form)


OP = ScaledMatmul()
