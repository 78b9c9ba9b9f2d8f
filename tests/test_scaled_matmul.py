"""scaled_matmul: its reference, its declarations, their diagnoses, and users' own tensors."""

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.conformance.scaled_matmul.conventions import CONVENTIONS
from goldref.kernels.cpu.scaled_matmul import scaled_matmul
from goldref.ops.registry import load_op
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import SCHEMES, pack, quantise
from goldref.reference.formats import E2M1, cast

from .subjects.faults import scaled_matmul as faults
from .subjects.honest.scaled_matmul import OnFp8Cores

OP = load_op("scaled_matmul")
E2M1_VALUES = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
SUMS = ["normal", "*e4m3-positive-long", "positive-long", "small-beside-large", "every-element-a"]


def built(name, dtype="float32"):
    return OP.case_named(name).build(dtype, 0)


def exact(call):
    return OP.reference(Arithmetic(), call)[0]


def assert_near(x, expected):
    assert np.linalg.norm(np.asarray(x) - expected) < 1e-6 * np.linalg.norm(expected)


def check(kernel, cases, **keywords):
    return goldref.check("scaled_matmul", kernel, cases=cases, **keywords)


def blackwell(packed=True, transposed=True, swizzled=True, reciprocal=True):
    """An NVFP4 kernel that finds each nibble and scale by its address, as CUTLASS documents them."""

    def nibbles(x):
        return E2M1_VALUES[np.stack([x & 15, x >> 4], -1).reshape(len(x), -1)] if packed else x.astype(np.float32)

    def dequantised(x, scales):
        x = nibbles(x)
        row, block = np.arange(len(x))[:, None], np.arange(x.shape[1]) // 16
        if swizzled:
            tile = row // 128 * -(-x.shape[1] // 64) + block // 4
            return x * scales.ravel()[512 * tile + row % 32 * 16 + row % 128 // 32 * 4 + block % 4].astype(np.float32)
        return x * scales[row, block].astype(np.float32)

    def kernel(a, b, a_scale, b_scale, *, block, out_dtype, alpha=1.0):
        b, b_scale = (b if transposed else b.T), (b_scale if transposed or swizzled else b_scale.T)
        c = dequantised(a, a_scale) @ dequantised(b, b_scale).T
        return (c / np.float32(alpha) if reciprocal else c * np.float32(alpha)).astype(out_dtype)

    return kernel


@pytest.mark.parametrize("scheme", ["tensor-e4m3", "tensor-e5m2", "row-e4m3", "row-e4m3fnuz"])
def test_the_reference_agrees_with_torch(scheme):
    torch = pytest.importorskip("torch")
    call = built(f"{scheme}-bias")
    a, b, *scales, bias = (
        torch.from_numpy(x.astype(np.float32)).to(getattr(torch, x.dtype.name)) for x in call.tensors.values()
    )
    assert_near(torch._scaled_mm(a, b, *scales, bias=bias, out_dtype=torch.float32), exact(call))


@pytest.mark.nightly
def test_the_reference_agrees_with_transformers_on_deepseeks_blocks():
    torch = pytest.importorskip("torch")
    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    call = built("square-scales")

    def dequantised(x, scale):
        x, scale = torch.from_numpy(x.astype(np.float32)).to(torch.float8_e4m3fn), torch.from_numpy(scale)
        return fp8.Fp8Dequantize(None)._dequantize_one(x, scale, torch.float32).double()

    assert_near(dequantised(call["a"], call["a_scale"]) @ dequantised(call["b"], call["b_scale"]), exact(call))


@pytest.mark.parametrize("scheme", ["mxfp8", "mxfp4", "nvfp4"])
def test_the_reference_reads_what_mlx_quantises_as_mlx_does(scheme):
    mx = pytest.importorskip("mlx.core")
    weights = [mx.quantize(mx.random.normal((n, 96), key=mx.random.key(n)), mode=scheme) for n in (6, 10)]
    x = mx.dequantize(*weights[0], mode=scheme, dtype=mx.float32)
    (a, a_scale), (b, b_scale) = ((q.view(mx.uint8), scales) for q, scales in weights)
    conventions = {"b_layout": "NK", "as_bytes": "all", "packing": "none" if scheme == "mxfp8" else "low-first"}
    options = {"block": SCHEMES[scheme].block, "out_dtype": "float32", "conventions": conventions}
    c = mx.quantized_matmul(x, *weights[1], mode=scheme)
    assert goldref.assert_conforms("scaled_matmul", (a, b, a_scale, b_scale), c, **options).nmse < 1e-12


def test_a_kernel_gets_only_the_schemes_that_it_lists():
    seen = set()

    def kernel(a, b, a_scale, b_scale, **options):
        seen.add((a.dtype.name, a_scale.dtype.name, options["block"], *options))
        return scaled_matmul(a, b, a_scale, b_scale, **options)

    assert check(kernel, "*-normal", limits={"scheme": "mxfp4"}).counts["pass"] == 2
    assert seen == {(E2M1, "float8_e8m0fnu", (1, 32, 1), "block", "out_dtype")}
    with pytest.raises(goldref.UsageError, match="Did you mean 'nvfp4'"):
        check(kernel, "normal", limits={"scheme": "nvf4"})


def test_a_kernel_of_one_scheme_is_told_to_list_it():
    report = check(blackwell(False, False, False, False), "*-normal")
    assert "limits={'scheme': ['nvfp4']}" in str(report.diagnoses)


def test_torch_says_that_it_cannot_hold_unpacked_fp4():
    pytest.importorskip("torch")
    (result,) = check(scaled_matmul, "mxfp4-normal", framework="torch").results
    assert (result.verdict, "no float4_e2m1fn arrays" in result.message) == ("unsupported", True)


BLACKWELL = {"packing": "low-first", "b_layout": "NK", "scale_layout": "swizzled", "alpha": "reciprocal"}


def test_a_kernel_in_every_convention_passes_once_it_declares_them():
    cases = ["nvfp4-edge-*", "nvfp4-global-alpha", "nvfp4-views-*", "nvfp4-golden-normal"]
    report = check(blackwell(), cases, conventions=BLACKWELL, dtype="bfloat16")
    assert report.counts == {"pass": len(report.results)}


@pytest.mark.parametrize("names", [*([x] for x in BLACKWELL), list(BLACKWELL)], ids="+".join)
def test_undeclared_conventions_are_diagnosed(names):
    kernel = blackwell(*(x in names for x in BLACKWELL))
    report = check(kernel, ["nvfp4-normal", "nvfp4-global-alpha"], limits={"scheme": "nvfp4"})
    assert {x.kind for x in report.diagnoses} == {"convention"}
    assert {name for x in report.diagnoses for name in x.evidence} == set(names)


def test_packing_is_diagnosed_although_the_other_schemes_pass():
    def kernel(a, b, a_scale, b_scale, *, block, out_dtype):
        fp4 = blackwell(True, False, False, False)
        return (fp4 if block[1] == 16 else scaled_matmul)(a, b, a_scale, b_scale, block=block, out_dtype=out_dtype)

    assert "packing = low-first" in check(kernel, ["row-*8-normal", "*4m3-normal", "nvfp4-normal"]).diagnoses[0].text


@pytest.mark.parametrize(("name", "choice"), [(name, x) for name, every in CONVENTIONS.items() for x in every[1:]])
def test_fp4_tensors_are_read_in_each_convention(name, choice):
    call = OP.case_named("nvfp4-global-alpha").resized(M=130, K=80).build("bfloat16", 0)
    conventions = {"packing": "low-first", name: choice}
    given = OP.to_kernel(call, conventions)
    c = cast(exact(call), "bfloat16")
    goldref.assert_conforms("scaled_matmul", given.arrays, c, **given.options, conventions=conventions)


@pytest.mark.parametrize(
    ("kernel", "words", "precision"),
    [
        (OnFp8Cores("h100"), "never promoted to float32: a model of Hopper's", "fp8-fast-accum"),
        (OnFp8Cores("ada", 128), "every 128 products: a model of Ada's", "fp8-promoted"),
    ],
)
def test_sums_of_13_bits_fail_are_diagnosed_and_pass_once_declared(kernel, words, precision):
    (found,) = check(kernel, SUMS, dtype="bfloat16").diagnoses
    assert (found.kind, words in found.text, f'precision="{precision}"' in found.text) == ("precision", True, True)
    assert check(kernel, SUMS, dtype="bfloat16", precision=precision).passed


def test_a_promotion_that_is_declared_is_held_to_and_excuses_no_other_format():
    assert check(OnFp8Cores(), "row-e4m3-positive-long", precision="fp8_promotion=128", diagnose=False).failures
    assert check(OnFp8Cores("h100", 64), SUMS, precision="fp8_promotion=128").passed
    assert check(faults.ScalesInBfloat16(), "row-int8-normal", precision="fp8-fast-accum", diagnose=False).failures
    with pytest.raises(goldref.UsageError, match="fp8_promotion is 0"):
        check(scaled_matmul, "normal", precision="fp8_promotion=0")


def test_products_that_cancel_exactly_may_leave_what_an_fma_does():
    a, b, scale = cast([[3, 3]] * 2, E2M1), cast([[1.5], [-1.5]], E2M1), np.float32([[0.1]])
    a[1, 1] = 0
    term = float(np.float32(3) * scale[0, 0]) * float(np.float32(1.5) * scale[0, 0])
    c = np.float32([[float(np.float32(term)) - term], [term]])
    assert c[0, 0]
    goldref.assert_conforms("scaled_matmul", (a, b, scale, scale), c, block=(2, 2, 1), out_dtype="float32")


@pytest.fixture(scope="module")
def per_token():
    random = np.random.default_rng(0)
    a, a_scale = quantise(random.random((6, 512)), (1, 512), "float8_e4m3fn")
    b, b_scale = quantise(random.random((512, 20)), (512, 20), "float8_e5m2")
    return (a, b, a_scale, b_scale), {"block": (1, 512, 20), "out_dtype": "float32"}


def test_a_users_torch_tensors_may_mix_formats_and_have_flat_scales(per_token):
    torch = pytest.importorskip("torch")
    arrays, options = per_token
    a, b, a_scale, b_scale = (torch.tensor(x.astype(np.float32)).to(getattr(torch, x.dtype.name)) for x in arrays)
    c = (a.float() * a_scale) @ (b.float() * b_scale)
    goldref.assert_conforms("scaled_matmul", (a, b, a_scale[:, 0], b_scale[0, 0]), c, **options)
    with pytest.raises(AssertionError, match="misreads a_scale: the first row's"):
        goldref.assert_conforms("scaled_matmul", (a, b, a_scale, b_scale), c / a_scale * a_scale[0], **options)


def test_torchs_packed_fp4_is_read():
    torch = pytest.importorskip("torch")
    if not hasattr(torch, "float4_e2m1fn_x2"):
        pytest.skip("this torch has no FP4")
    call = built("mxfp4-normal")
    a, b = (torch.from_numpy(pack(call[x], axis)).view(torch.float4_e2m1fn_x2) for x, axis in (("a", 1), ("b", 0)))
    inputs, c = (a, b, call["a_scale"], call["b_scale"]), cast(exact(call), "float32")
    options = {"block": (1, 32, 1), "out_dtype": "float32"}
    goldref.assert_conforms("scaled_matmul", inputs, c, **options, conventions={"packing": "low-first"})
    with pytest.raises(goldref.UsageError, match="a is uint8, which needs `packing`"):
        goldref.assert_conforms("scaled_matmul", inputs, c, **options)


def test_one_output_shows_sums_of_13_bits(per_token):
    arrays, options = per_token
    arrays = (arrays[0], cast(arrays[1].astype(float) / 128, "float8_e4m3fn"), *arrays[2:])
    with pytest.raises(AssertionError, match="diagnosis: precision: its FP8 sums keep 13 bits"):
        goldref.assert_conforms("scaled_matmul", arrays, OnFp8Cores()(*arrays, **options), **options)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"block": (1, 128, 128)}, r"a_scale has shape \(6, 1\); expected \(6, 4\)"),
        ({"block": (1, 0, 1)}, "three positive lengths"),
        ({"out_dtype": "float8_e4m3fn"}, "unknown out_dtype"),
        ({"bias": np.ones(3, np.float32)}, r"bias has shape \(3,\)"),
        ({"a": np.ones((6, 512), np.float32)}, "a is float32; with out_dtype in float32 it must be float8_e4m3fn"),
        ({"alpha": 0.0, "conventions": {"alpha": "reciprocal"}}, "division by zero"),
    ],
)
def test_bad_input_is_named(per_token, changes, cause):
    arguments = dict(zip(OP.arrays, per_token[0], strict=True)) | per_token[1] | changes
    conventions = arguments.pop("conventions", None)
    with pytest.raises(goldref.UsageError, match=cause):
        goldref.assert_conforms("scaled_matmul", arguments, np.ones((6, 20), np.float32), conventions=conventions)


@pytest.mark.parametrize(
    ("fault", "dtype", "cases", "words"),
    [
        (faults.ReadsFnuzAsFn, "bfloat16", "row-e4m3*-normal", "convention: it reads float8_e4m3fnuz as e4m3fn"),
        (faults.ShiftsE8m0IntoTheExponent, "bfloat16", "mxfp4-least-scales-a", "only with scheme = mxfp4"),
        (faults.Int8PairsSaturate, "float16", "row-int8-normal", "unknown: it is wrong with scheme = row-int8;"),
        (faults.StoredBeforeAlpha, "float16", ["global-alpha", "mxfp8-global-alpha"], "range: "),
        (faults.AlphaMultipliesTheBias, "bfloat16", "alpha-bias-decode", "the bias: it is multiplied by alpha"),
    ],
)
def test_a_fault_is_diagnosed(fault, dtype, cases, words, caplog):
    assert words in str(check(fault(), cases, dtype=dtype).diagnoses[0])
    assert not caplog.records


def test_a_reproducer_holds_narrow_arrays():
    script = {}
    exec(check(faults.TileSpansTwoBlocks(), "mxfp4-normal").reproducer(), script)
    script["reproduce"](scaled_matmul)
    with pytest.raises(AssertionError):
        script["reproduce"](faults.TileSpansTwoBlocks())


def test_the_command_sends_every_scheme_to_a_child_process(capsys):
    kernel = "goldref.kernels.cpu.scaled_matmul:scaled_matmul"
    assert main(["check", kernel, "--op=scaled_matmul", "--case=*golden-normal", "--dtype=bfloat16"]) == 0
    assert f"{len(SCHEMES)} pass" in capsys.readouterr().out
