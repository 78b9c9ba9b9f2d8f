"""Asking for gradients passes only a kernel whose backward pass was judged."""

import pytest

import goldref
from tests.greens.attentions import flash
from tests.greens.commands import in_process, json_in, named, results_in

torch = pytest.importorskip("torch")

CASES = ["golden-normal", "gradients-normal"]
FLAGS = ["--op=sdpa", "--framework=torch", "--gradients"]


class ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()


class Declining(ForwardOnly):
    @staticmethod
    def backward(context, gradient):
        raise NotImplementedError("inference only")


class Empty(ForwardOnly):
    @staticmethod
    def backward(context, gradient):
        return None


def differentiable(q, k, v, *, scale):
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
    return (torch.softmax(q.double() @ k.mT * scale, dim=-1) @ v).to(q.dtype)


def detached(q, k, v, *, scale):
    return differentiable(q, k, v, scale=scale).detach()


def half_detached(q, k, v, *, scale):
    return differentiable(q, k.detach(), v, scale=scale)


def forward_only(q, k, v, *, scale):
    return ForwardOnly.apply(differentiable(q, k, v, scale=scale))


def declining_backward(q, k, v, *, scale):
    return Declining.apply(differentiable(q, k, v, scale=scale))


def empty_backward(q, k, v, *, scale):
    return Empty.apply(differentiable(q, k, v, scale=scale))


def checked(kernel, **keywords):
    return goldref.check("sdpa", kernel, framework="torch", gradients=True, diagnose=False, **keywords)


def test_a_backward_pass_that_is_right_passes():
    assert [(x.backward, x.verdict) for x in checked(differentiable, cases=CASES).results] == [
        (False, "pass"),
        (True, "pass"),
    ]


@pytest.mark.parametrize("kernel", [detached, half_detached, forward_only, declining_backward, empty_backward])
def test_a_kernel_without_one_does_not_pass(kernel):
    report = checked(kernel, cases=CASES)
    assert [x.verdict == "pass" for x in report.results] == [True, False]
    assert not report.passed
    assert not str(report).startswith("PASSED")


def test_a_framework_that_cannot_differentiate_is_refused():
    with pytest.raises(goldref.UsageError, match="numpy cannot differentiate"):
        goldref.check("sdpa", flash, gradients=True)


def test_patterns_that_leave_out_every_gradient_case_are_refused():
    with pytest.raises(goldref.UsageError, match="gradients-"):
        checked(detached, cases="golden-normal")


@pytest.mark.parametrize(("kernel", "status"), [(differentiable, 0), (half_detached, 1), (declining_backward, 1)])
def test_diff_compares_the_gradients(kernel, status):
    flags = [*FLAGS, *(f"--case={name}" for name in CASES), "--json=diff.json"]
    assert in_process("diff", named(differentiable), named(kernel), *flags).status == status
    assert len(json_in("diff.json")["outcomes"]) == 4


@pytest.mark.parametrize(("kernel", "status"), [(differentiable, 0), (half_detached, 1), (declining_backward, 1)])
def test_fuzz_searches_the_gradients(kernel, status):
    flags = [*FLAGS, "--seed=0", "--cases=40", "--seconds=3600", "--report=fuzz.json"]
    assert in_process("fuzz", named(kernel), *flags).status == status
    assert any(x["backward"] for x in results_in("fuzz.json"))


@pytest.mark.parametrize("seed", range(4))
def test_a_short_search_does_not_pass_on_forward_cases_alone(seed):
    assert not goldref.fuzz("sdpa", declining_backward, framework="torch", gradients=True, seed=seed, cases=2).passed
