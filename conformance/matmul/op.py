"""matmul, as the judge sees it."""

from types import MappingProxyType

from goldref.conformance.blocks import GGUF_TYPES
from goldref.conformance.matmul.benchmark import BENCHMARK
from goldref.conformance.matmul.bias import with_bias
from goldref.conformance.matmul.bit_probes import BIT_PROBES
from goldref.conformance.matmul.blocks import Tiles
from goldref.conformance.matmul.cases import GROUPS
from goldref.conformance.matmul.factors import FACTORS
from goldref.conformance.matmul.families import Sizes
from goldref.conformance.matmul.quantised import quantised
from goldref.conformance.matmul.scale_axes import SCALE_AXES
from goldref.kernels.shapes import matmul_shape
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op, OutputSpec, Plain
from goldref.ops.split import Split
from goldref.reference import matmul


class Matmul(Op):
    name = "matmul"
    arrays = ("a", "b")
    features = MappingProxyType({"quantization": None, "bias": None})
    extensions = ("quantization", "bias")
    plain_options = MappingProxyType({"quantization": Plain(str)})
    open_options = MappingProxyType({"quantization": GGUF_TYPES})
    formula = matmul.matmul
    sites = matmul.SITES
    forms = matmul.FORMS
    exact_form = "direct"
    needs_headroom = False
    bit_probes = BIT_PROBES
    case_groups = (*GROUPS, quantised, with_bias)
    factors = FACTORS
    scale_axes = SCALE_AXES
    benchmark = BENCHMARK

    def sizes_of(self, call: Call) -> Sizes:
        shape = matmul_shape(call["a"], call["b"], call.options.get("quantization"))
        return Sizes(shape.m, shape.n, shape.k, call["a"].shape[:-2], call["b"].shape[:-2])

    def validate(self, call: Call) -> None:
        columns = self.sizes_of(call).N
        if "bias" in call.options and call["bias"].shape != (columns,):
            raise ValueError(f"bias has shape {list(call['bias'].shape)}; only [N] = [{columns}] is supported")

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        return super().dtypes_of(name, call) + ("uint8",) * ("quantization" in call.options)

    def split(self, call: Call, conventions: Conventions) -> Split:
        return Tiles(self, call, conventions)

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        shape = matmul_shape(call["a"], call["b"], call.options.get("quantization"))
        return (OutputSpec("c", (*shape.batch, shape.m, shape.n), call.dtype),)


OP = Matmul()
