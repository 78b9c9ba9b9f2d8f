"""Quantised weights: the generated blocks, and that the cases pass every honest way of using them but no slip."""

from contextlib import suppress

import gguf
import numpy as np
import pytest

import goldref
from goldref.conformance.blocks import TYPES, random_blocks, rescaled
from goldref.kernels.blocks import BLOCK_SIZES, CORE_TYPES
from goldref.kernels.cpu.blocks import decode
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.moe import moe
from goldref.ops.draw import Draw
from goldref.reference.quantised import dequantise
from goldref.registry import load_op

from .one_case import fails
from .subjects.formats import rounded
from .subjects.plain.moe import Experts


def blocks_of(w, kind):
    return np.array(w).reshape(*w.shape[:-1], -1, BLOCK_SIZES[kind].bytes)


def edited(w, kind, edit):
    blocks = blocks_of(w, kind)
    edit(blocks)
    return dequantise(blocks.reshape(w.shape), kind)


@pytest.mark.parametrize("kind", BLOCK_SIZES)
def test_generated_blocks_have_the_size_asked_for_and_decode_as_gguf_does(kind):
    assert BLOCK_SIZES[kind] == gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = random_blocks(Draw("blocks", 0, "float32"), kind, (2, 32, 1024), 0.25)
    weights = dequantise(blocks, kind)
    assert weights.std() == pytest.approx(0.25, rel=0.2)
    assert abs(weights.mean()) < 0.01
    assert np.array_equal(decode(blocks, kind), weights)
    assert np.array_equal(dequantise(rescaled(blocks, kind, 16.0), kind), 16 * weights)


@pytest.mark.parametrize("kind", BLOCK_SIZES)
def test_any_bytes_decode_as_gguf_does(kind):
    blocks = Draw("bytes", 0, "float32").random_bytes(2, 512, 3 * BLOCK_SIZES[kind].bytes)
    with np.errstate(all="ignore"):
        assert np.array_equal(decode(blocks, kind), dequantise(blocks, kind), equal_nan=True)


@pytest.mark.parametrize("kind", TYPES)
def test_generated_experts_share_their_weights_within_a_seed_only(kind):
    def matrices(option, seed):
        call = load_op("moe").case_named(f"x-{kind.lower()}+{option}").build("float32", seed)
        weights = np.concatenate([dequantise(call[name], kind) for name in ("w_gate", "w_up", "w_down")])
        assert weights.std() == pytest.approx(weights.shape[-1] ** -0.5, rel=0.25)
        return [w.tobytes() for w in weights]

    assert matrices("gelu", 0) == matrices("sigmoid", 0)
    assert len(set(both := matrices("gelu", 0) + matrices("gelu", 1))) == len(both)


def test_there_are_cases_for_every_type_that_gguf_decodes():
    decoded = set()
    for kind, (_, size) in gguf.GGML_QUANT_SIZES.items():
        with suppress(NotImplementedError):
            gguf.dequantize(np.zeros((1, size), np.uint8), kind)
            decoded.add(kind.name)
    assert decoded == set(TYPES) == set(BLOCK_SIZES)


@pytest.mark.parametrize("kind", ["TQ1_0", "TQ2_0"])
def test_ternary_blocks_are_those_that_a_quantiser_writes(kind):
    blocks = random_blocks(Draw("blocks", 0, "float32"), kind, (8, 512), 0.25)
    assert np.array_equal(gguf.quantize(dequantise(blocks, kind), gguf.GGMLQuantizationType[kind]), blocks)


@pytest.mark.parametrize("kind", BLOCK_SIZES)
def test_blocks_are_finite_at_any_size_and_zero_at_none(kind):
    tiny, huge, none = (
        dequantise(random_blocks(Draw("blocks", 0, "float32"), kind, (8, 512), size), kind) for size in (2**-13, 1e9, 0)
    )
    assert tiny.any()
    assert np.isfinite(huge).all()
    assert np.abs(none).max() < 1e-37


# Each way takes float32 activations [..., M, K], blocks [..., N, bytes], their type and the input dtype.
def to_float32(a, w, kind, dtype):
    return a @ dequantise(w, kind).mT


def to_input_dtype(a, w, kind, dtype):
    return rounded(a, dtype) @ rounded(dequantise(w, kind), dtype).mT


def factors(w, kind):
    """Unsigned or signed integer levels, and a scale and an offset for every 16: weight = scale * level - offset."""
    weights, blocks = dequantise(w, kind), blocks_of(w, kind)
    if kind == "Q4_K":
        offsets = -edited(w, kind, lambda b: b[..., 16:].fill(0))
        scales = edited(w, kind, lambda b: (b[..., 2:4].fill(0), b[..., 16:].fill(0x11)))
    elif kind == "Q6_K":
        offsets = -edited(w, kind, lambda b: b[..., :192].fill(0))
        scales = offsets / 32
    elif kind == "Q4_0":
        offsets = -edited(w, kind, lambda b: b[..., 2:].fill(0))
        scales = offsets / 8
    else:
        scales = edited(w, kind, lambda b: b[..., blocks.shape[-1] - (32 if kind == "Q8_0" else 16) :].fill(1))
        scales = np.repeat(scales[..., ::32], 32, -1)
        offsets = np.zeros_like(scales)
    levels = np.rint(np.divide(weights + offsets, scales, where=scales != 0, out=np.zeros_like(scales)))
    return levels, scales[..., ::16], offsets[..., ::16]


def sixteens(x):
    return x.reshape(*x.shape[:-1], -1, 16)


def scales_after_sums(a, w, kind, dtype):
    levels, scales, offsets = factors(w, kind)
    sums = np.einsum("...mgk,...ngk->...mng", sixteens(a), sixteens(levels))
    return (sums * scales[..., None, :, :] - sixteens(a).sum(-1)[..., None, :] * offsets[..., None, :, :]).sum(-1)


def in_input_arithmetic(a, w, kind, dtype):
    """Each step of the dequantisation is rounded, as in a shader that works on half types."""
    levels, scales, offsets = factors(w, kind)
    scales, offsets = (rounded(x, dtype)[..., None] for x in (scales, offsets))
    weights = rounded(scales * sixteens(levels) - offsets, dtype) if kind == "Q4_K" else dequantise(w, kind)
    return rounded(a, dtype) @ rounded(weights, dtype).reshape(levels.shape).mT


def q8_activations(a, w, kind, dtype):
    """As ggml does: one scale for as many activations as a block has weights."""
    runs = a.reshape(*a.shape[:-1], -1, BLOCK_SIZES[kind].weights)
    step = np.abs(runs).max(-1, keepdims=True) / 127
    return scales_after_sums(np.where(step > 0, np.rint(runs / step) * step, 0).reshape(a.shape), w, kind, dtype)


def matmul_by(way):
    def kernel(a, b, *, quantization):
        return way(a.astype(np.float32), b, quantization, a.dtype).astype(a.dtype)

    return kernel


def moe_by(way):
    class Quantised(Experts):
        def __call__(self, x, router_logits, w_gate, w_up, w_down, *, top_k, renormalize=True, quantization=None):
            self.kinds = quantization
            return super().__call__(x, router_logits, w_gate, w_up, w_down, top_k=top_k, renormalize=renormalize)

        def load(self, x):
            return x if x.dtype == np.uint8 else super().load(x)

        def expert(self, x, *weights):
            gate, up = (way(x, w, kind, self.dtype) for w, kind in zip(weights[:2], self.kinds, strict=False))
            return way(self.hidden(gate, up), weights[2], self.kinds[2], self.dtype)

    return Quantised()


def patterns(kinds=CORE_TYPES):
    return [f"{kind.lower()}-*" for kind in kinds]


HONEST = [
    (to_float32, "float16", None),
    (to_input_dtype, "float16", None),
    (to_input_dtype, "bfloat16", None),
    (in_input_arithmetic, "float16", None),
    (in_input_arithmetic, "bfloat16", None),
    (scales_after_sums, "float32", None),
    (q8_activations, "float32", "q8-activations"),
]


@pytest.mark.parametrize(("way", "dtype", "precision"), HONEST)
@pytest.mark.parametrize("op", ["matmul", "moe"])
def test_honest_ways_pass(op, way, dtype, precision):
    kernel, cases = (
        (matmul_by(way), patterns()) if op == "matmul" else (moe_by(way), [*patterns(), "q*_m-*", "mixed-*"])
    )
    report = goldref.check(op, kernel, dtype=dtype, precision=precision, cases=cases)
    assert report.passed, str(report)
    assert not report.counts[goldref.Verdict.INCONCLUSIVE]


def swapped_nibbles(blocks):
    last = blocks[..., 127 if blocks.shape[-1] == 210 else -1]
    last[...] = last << 4 | last >> 4


def neighbours_scale(blocks):
    last = 207 if blocks.shape[-1] == 210 else 15
    blocks[..., last] = blocks[..., last - 1]


def dropped_minimum(blocks):
    blocks[..., 2:4] = 0


def dropped_high_scale_bits(blocks):
    blocks[..., 7] &= 63


def flushed_subnormal_scale(blocks):
    scale = blocks[..., 208:].view(np.float16)
    scale[np.abs(scale) < 2**-14] = 0


def first_blocks_scale(blocks):
    blocks[..., -1, :2] = blocks[..., 0, :2]


SLIPS = [
    *((swapped_nibbles, kind) for kind in ("Q4_0", "Q4_K", "Q6_K", "MXFP4")),
    (neighbours_scale, "Q4_K"),
    (neighbours_scale, "Q6_K"),
    (dropped_minimum, "Q4_K"),
    (dropped_high_scale_bits, "Q4_K"),
    (flushed_subnormal_scale, "Q6_K"),
]


def slipping(edit):
    return lambda a, w, kind, dtype: a @ edited(w, kind, edit).mT


@pytest.mark.parametrize(("edit", "kind"), [*SLIPS, (first_blocks_scale, "Q8_0")])
def test_matmul_slips_fail_under_the_widest_budget(edit, kind):
    kernel, case = matmul_by(slipping(edit)), f"{kind.lower()}-each-weight"
    assert fails("matmul", kernel, case, "bfloat16", precision="q8-activations")


@pytest.mark.parametrize(("edit", "kind"), SLIPS)
def test_moe_slips_fail(edit, kind):
    assert fails("moe", moe_by(slipping(edit)), f"{kind.lower()}-normal", "float16")


def test_undeclared_q8_activations_fail():
    report = goldref.check("matmul", matmul_by(q8_activations), dtype="float16", cases="q4_k-normal")
    assert report.failures


@pytest.mark.parametrize(
    ("b", "kind", "complaint"),
    [
        (np.zeros((4, 34), np.uint8), "Q9_0", "choose from Q8_0"),
        (np.zeros((4, 35), np.uint8), "Q8_0", "34 bytes a block"),
        (np.zeros((4, 34), np.float32), "Q8_0", "give uint8"),
        (np.zeros((4, 68), np.uint8), "Q8_0", "expected"),
    ],
)
def test_the_cpu_matmul_names_what_is_wrong_with_its_blocks(b, kind, complaint):
    with pytest.raises(ValueError, match=complaint):
        matmul(np.zeros((2, 32), np.float32), b, quantization=kind)


def test_the_cpu_moe_wants_three_types():
    w = np.zeros((2, 32, 34), np.uint8)
    with pytest.raises(ValueError, match="three types"):
        moe(np.zeros((1, 32), np.float32), np.zeros((1, 2), np.float32), w, w, w, top_k=1, quantization="Q8_0")
