"""`goldref.assert_conforms`."""

import numpy as np
import pytest

from goldref import Precision, UsageError, assert_conforms
from goldref.judge.frameworks import load_framework
from goldref.kernels.cpu.delta_rule import recurrent
from goldref.kernels.cpu.moe import moe
from goldref.kernels.cpu.sdpa import sdpa
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import FORMATS, cast
from goldref.registry import OPS, load_op


def normal(*shape, dtype="float32"):
    return cast(np.random.default_rng(shape).normal(size=shape), dtype)


A, B = normal(8, 32), normal(32, 12)
Q, K, V = normal(1, 4, 5, 8), normal(1, 2, 9, 8), normal(1, 2, 9, 6)
OUT = sdpa(Q, K, V, scale=0.25, causal=True)


def test_inputs_by_name_or_by_position():
    by_name = assert_conforms("sdpa", {"v": V, "k": K, "q": Q, "scale": 0.25, "causal": True, "mask": None}, OUT)
    assert by_name == assert_conforms("sdpa", (Q, K, V), OUT, scale=np.float32(0.25), causal=True)
    assert 0 < by_name.ratio < 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "mlx"])
def test_the_framework_is_found_from_the_arrays(framework, dtype):
    pytest.importorskip(framework)
    a, b = normal(8, 32, dtype=dtype), normal(32, 12, dtype=dtype)
    a, b, c = map(load_framework(framework).put, (a, b, cast(a.astype(float) @ b.astype(float), dtype)))
    assert_conforms("matmul", (a, b), c)
    with pytest.raises(AssertionError, match="over its budget"):
        assert_conforms("matmul", (a, b), c + c, diagnose=False)


def test_torch_tensors_that_are_views_and_need_gradients():
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(A.T.copy(), requires_grad=True).T, torch.tensor(B)
    assert assert_conforms("matmul", (a, b), a @ b).verdict == "pass"


def test_a_failure_gives_the_error_the_budget_and_the_place():
    c = A @ B
    c[5, 7] += 1e-3
    with pytest.raises(AssertionError, match=r"(?s)times over its budget.*NMSE.*limit.*worst at c\[5, 7\]"):
        assert_conforms("matmul", (A, B), c)


def test_nan_fails():
    with pytest.raises(AssertionError, match="c is not finite"):
        assert_conforms("matmul", (A, B), np.full((8, 12), np.nan, np.float32))


def test_an_inconclusive_comparison_is_no_pass():
    a, b = np.float32([[1e8, 1, -1e8]]), np.ones((3, 1), np.float32)
    with pytest.raises(AssertionError, match="inconclusive, which is no pass"):
        assert_conforms("matmul", (a, b), np.float32([[1]]))


def test_inputs_beyond_a_declared_ceiling_are_no_pass():
    with pytest.raises(AssertionError, match=r"unsupported, which is no pass.*ceiling"):
        assert_conforms("sdpa", (Q, K, V), -OUT, scale=0.25, precision=Precision(ceilings={"scores": 0.1}))


def test_a_precision_is_diagnosed_and_declared():
    c = (FORMATS["tf32"].round(A) @ FORMATS["tf32"].round(B)).astype(np.float32)
    with pytest.raises(AssertionError, match=r"diagnosis: precision: .*tf32"):
        assert_conforms("matmul", (A, B), c)
    assert_conforms("matmul", (A, B), c, precision="tf32")


def test_a_convention_is_diagnosed_and_declared():
    out = sdpa(Q, K, V, scale=0.25, mask=np.tri(5, 9, dtype=bool))
    with pytest.raises(AssertionError, match=r"diagnosis: convention: .*top-left"):
        assert_conforms("sdpa", (Q, K, V), out, scale=0.25, causal=True)
    assert_conforms("sdpa", (Q, K, V), out, scale=0.25, causal=True, conventions={"alignment": "top-left"})


def test_a_stray_factor_is_not_put_down_to_precision():
    call = load_op("moe").cases()[0].build("float32", 0)
    out = moe(*call.arrays.values(), **call.options) * np.float32(1.01)
    with pytest.raises(AssertionError, match=r"bias +1.00e-02") as failure:
        assert_conforms("moe", {**call.arrays, **call.options}, out)
    assert "diagnosis" not in str(failure.value)


def test_an_ignored_option_is_diagnosed():
    with pytest.raises(AssertionError, match="diagnosis: ignored-option: window is ignored"):
        assert_conforms("sdpa", (Q, K, V), OUT, scale=0.25, causal=True, window=[2, 0])


def conventions():
    for op in map(load_op, OPS):
        yield pytest.param(op, {}, id=op.name)
        for name, choices in op.conventions.items():
            yield from (pytest.param(op, {name: x}, id=f"{op.name}-{name}-{x}") for x in choices[1:])
        yield pytest.param(op, {name: x[1] for name, x in op.conventions.items()}, id=f"{op.name}-all")


@pytest.mark.parametrize(("op", "declared"), list(conventions()))
def test_tensors_are_taken_in_the_kernels_own_conventions(op, declared):
    name = next(filter(op.case_named, ("golden-packed-state", "golden-packed-states", "golden-normal")))
    name = "golden-mla" if declared.get("values") == "latent" else name
    call = next(case for case in op.cases() if case.name == name).build("float32", 0)
    outputs = op.from_kernel(tuple(cast(x, "float32") for x in op.reference(Arithmetic(), call, declared)), declared)
    given = op.to_kernel(call, declared)
    assert_conforms(op.name, {**given.arrays, **given.options}, outputs, conventions=declared)


def test_a_decay_of_zero_and_a_wrong_second_output():
    q, v, beta = normal(1, 6, 1, 4) / 2, normal(1, 6, 1, 3), np.full((1, 6, 1), 0.5, np.float32)
    g = np.float32([0, -1, -200, -1, 0, -2]).reshape(1, 6, 1)
    out, state = recurrent(q, q, v, g, beta, scale=1.0)
    inputs, keywords = (q, q, v, np.exp(g), beta), {"scale": 1, "conventions": {"gate": "decay"}}
    assert_conforms("delta_rule", inputs, (out, state), cu_seqlens=[0, 6], **keywords)
    with pytest.raises(AssertionError, match="final_state is"):
        assert_conforms("delta_rule", inputs, (out, -state), diagnose=False, **keywords)
    with pytest.raises(UsageError, match=r"returns \(out, final_state\)"):
        assert_conforms("delta_rule", inputs, out, **keywords)


@pytest.mark.parametrize(
    ("output", "cause"),
    [(OUT[0], r"out has shape \[4, 5, 6\], not \[1, 4, 5, 6\]"), (OUT.astype(float), "out is float64; cast it")],
)
def test_an_output_of_the_wrong_shape_or_dtype_fails(output, cause):
    with pytest.raises(AssertionError, match=cause):
        assert_conforms("sdpa", (Q, K, V), output, scale=0.25, causal=True)


@pytest.mark.parametrize(
    ("changes", "keywords", "cause"),
    [
        ({"scale": None}, {}, "scale must be given"),
        ({"query": Q}, {}, "unknown sdpa argument 'query'"),
        ({}, {"is_causal": True}, "Did you mean 'causal'"),
        ({}, {"scale": 1.0}, "scale is given twice"),
        ({}, {"precision": "tf33"}, "unknown precision"),
        ({"scale": "0.25"}, {}, "scale is '0.25'; give one number"),
        ({"window": 3}, {}, "give a pair of integers"),
        ({"q": Q.tolist()}, {}, "q is a list"),
        ({"q": Q.astype(float)}, {}, "q is float64; goldref judges"),
        ({"k": K.astype(np.float16)}, {}, "k is float16; with q in float32 it must be float32"),
        ({"mask": np.ones((5, 9), int)}, {}, "mask is int64.*float32 or bool"),
        ({"mask": np.ones((5, 8), bool)}, {}, "do not fit sdpa"),
        ({"k": K[..., :7]}, {}, r"k has shape \(1, 2, 9, 7\); expected \[B, Hkv, Lk, D\]"),
        ({"q": Q[0]}, {}, "q has shape"),
        ({"q": Q[:, :, :0]}, {}, "nothing to judge"),
    ],
)
def test_unfit_inputs_are_a_usage_error(changes, keywords, cause):
    with pytest.raises(UsageError, match=cause):
        assert_conforms("sdpa", {"q": Q, "k": K, "v": V, "scale": 0.25} | changes, OUT, **keywords)


@pytest.mark.parametrize(("inputs", "output"), [((A,), A @ B), (A, A @ B), ((A, B), None), ((A, B), (A @ B).tolist())])
def test_what_is_no_call_at_all(inputs, output):
    with pytest.raises(UsageError, match="give "):
        assert_conforms("matmul", inputs, output)


@pytest.mark.parametrize("option", [{"scoring": "sigmod"}, {"activation": "gelu"}, {"top_k": 99}, {"groups": (5, 1)}])
def test_unfit_moe_options(option):
    call = load_op("moe").cases()[0].build("float32", 0)
    with pytest.raises(UsageError):
        assert_conforms("moe", {**call.arrays, **call.options, **option}, call["x"])
