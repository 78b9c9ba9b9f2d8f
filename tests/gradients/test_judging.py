"""Honest backward passes pass, faulty ones fail, and forward-only kernels are left alone."""

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.kernels.cpu.sdpa import sdpa as numpy_sdpa
from goldref.ops.registry import load_gradients

torch = pytest.importorskip("torch")

from . import delta_rules, flash, mixtures  # noqa: E402
from .subjects import FAULTS, HONEST  # noqa: E402

#: The delta rule's budgets are the slowest to draw; these are its cases where honest kernels differ most.
HARDEST = ["gradients-strong-decay", "gradients-repeated-keys", "gradients-packed"]


def check(op, kernel, cases, **keywords):
    return goldref.check(op, kernel, **{"framework": "torch", "gradients": True, "cases": cases} | keywords)


@pytest.mark.parametrize(
    ("op", "dtype", "seed"),
    [
        (op, dtype, seed)
        for op in ("sdpa", "moe", "delta_rule")
        for seed, dtype in enumerate(("float32", "float16", "bfloat16"))
    ],
)
def test_honest_backward_passes_pass(op, dtype, seed):
    kernels = [kernel for its_op, kernel in HONEST.values() if its_op == op]
    every = [case.name for case in load_gradients(op).cases() if dtype in case.dtypes]
    # The dtypes take the cases in turn, to keep this quick.
    for case in (HARDEST if op == "delta_rule" else every)[seed::3]:
        reports = [check(op, kernel, case, dtype=dtype, seed=seed) for kernel in kernels]
        assert any(reports), case
        for report in reports:
            assert report.results[0].verdict in ("pass", "unsupported"), str(report)


@pytest.mark.parametrize(("op", "kernel", "dtype", "case"), FAULTS, ids=[type(fault[1]).__name__ for fault in FAULTS])
def test_planted_faults_fail_in_the_backward_pass_alone(op, kernel, dtype, case):
    report = check(op, kernel, f"gradients-{case}", dtype=dtype)
    assert report.failures
    assert report.diagnoses[0].kind == "gradient"
    assert "within budget: the forward pass" in report.diagnoses[0].text


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (flash.UnscaledKeyGradient(), "d_k is 5.657 times the right one; within budget: the forward pass, d_q, d_v"),
        (flash.CapHasNoSlope(), "every gradient case that fails has softcap"),
        (flash.FrozenSinks(), "d_sinks is all zeros"),
        (lambda q, k, v, *, scale: flash.Flash()(q, k, v, scale=1.0), "the forward pass is wrong already"),
        (lambda q, k, v, *, scale: flash.Flash()(q, k, v, scale=scale).detach(), "no grad_fn"),
    ],
)
def test_the_diagnosis_says_what_is_wrong(kernel, words):
    report = check("sdpa", kernel, ["gradients-normal", "gradients-softcap", "gradients-sinks"])
    assert words in report.diagnoses[0].text
    assert "gradients=True" in report.failures[0].message


def test_gradients_are_opt_in():
    assert goldref.check("sdpa", flash.NoRowSum(), framework="torch", cases="*normal").passed
    assert [x.case_id for x in check("sdpa", flash.NoRowSum(), "*normal").failures] == ["sdpa/gradients-normal"]


def test_a_feature_that_the_kernel_lacks_is_unsupported():
    report = check("sdpa", lambda q, k, v, *, scale: flash.Flash()(q, k, v, scale=scale), "gradients-sinks")
    assert [result.verdict for result in report.results] == ["unsupported"]


def test_gradients_are_taken_although_the_caller_switched_them_off():
    with torch.no_grad():
        assert check("sdpa", flash.Flash(), "gradients-normal").passed


def in_blhd(q, k, v, *, scale):
    return flash.Flash()(*(x.transpose(1, 2) for x in (q, k, v)), scale=scale).transpose(1, 2)


def with_decays_and_transposed_state(q, k, v, decay, beta, *, scale, initial_state=None):
    out, state = delta_rules.Chunked()(q, k, v, decay.log(), beta, scale=scale, initial_state=initial_state.mT)
    return out, state.mT


def with_swapped_weights(x, logits, w_up, w_gate, w_down, *, top_k):
    return mixtures.Mixture()(x, logits, w_gate.mT, w_up.mT, w_down.mT, top_k=top_k)


@pytest.mark.parametrize(
    ("op", "kernel", "case", "conventions"),
    [
        ("sdpa", in_blhd, "normal", {"layout": "BLHD"}),
        ("delta_rule", with_decays_and_transposed_state, "grouped-square", {"gate": "decay", "state": "VK"}),
        ("moe", with_swapped_weights, "square", {"activated": "up", "weights": "in-out"}),
    ],
)
def test_conventions_carry_over_to_the_gradients(op, kernel, case, conventions):
    assert check(op, kernel, f"gradients-{case}", conventions=conventions).passed
    assert check(op, kernel, f"gradients-{case}").failures


@pytest.mark.parametrize("framework", ["jax", "mlx"])
def test_other_frameworks_differentiate_two_outputs(framework):
    xp = pytest.importorskip({"jax": "jax.numpy", "mlx": "mlx.core"}[framework])

    def one_token(q, k, v, g, beta, *, scale, initial_state=None):
        state = initial_state * xp.exp(g[:, 0, :, None, None])
        key, query = k[:, 0, :, :, None], q[:, 0, :, :, None]
        state = state + key * (beta[:, 0, :, None] * (v[:, 0] - (key * state).sum(2)))[:, :, None]
        return (scale * (query * state).sum(2))[:, None], state

    def forgetful(*arrays, scale, initial_state=None):
        stop = pytest.importorskip("jax.lax").stop_gradient if framework == "jax" else xp.stop_gradient
        out, state = one_token(*arrays, scale=scale, initial_state=initial_state)
        return out, stop(state)

    assert check("delta_rule", one_token, "gradients-decode", framework=framework, tier="full").passed
    assert check("delta_rule", forgetful, "gradients-decode", framework=framework, tier="full").failures


@pytest.mark.parametrize(
    ("op", "kernel", "words"),
    [("sdpa", numpy_sdpa, "numpy cannot differentiate"), ("matmul", np.matmul, "matmul has no gradient cases")],
)
def test_what_has_no_gradients_is_a_usage_error(op, kernel, words):
    with pytest.raises(goldref.UsageError, match=words):
        goldref.check(op, kernel, gradients=True)


def test_the_command_line(capsys):
    assert main(["check", "torch", "--op", "sdpa", "--gradients", "--case", "gradients-normal"]) == 0
    assert "1 pass" in capsys.readouterr().out
    assert main(["cases", "moe", "--gradients"]) == 0
    assert "gradients-unnormalised" in capsys.readouterr().out
