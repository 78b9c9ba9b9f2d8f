"""Each adapter really runs its library, and declares its conventions rightly."""

import re
from functools import cache

import pytest

import goldref
from goldref.kernels.adapters.libraries import LIBRARIES
from goldref.kernels.adapters.place import Place
from goldref.ops.registry import SMALL_OPS, load_op
from goldref.run.known_failures import SHIPPED
from tests.adapters.installed import require

#: Between them these use every convention, and each option that is more than passed along.
CASES = {
    "matmul": ["normal", "q4_k-normal", "iq2_xs-normal"],
    "sdpa": ["causal-grouped", "window-softcap", "additive-mask", "lse-causal", "lse-empty-rows"],
    "delta_rule": ["state-grouped", "l2norm-norm-0.001", "packed-decode"],
    "kda": ["state-grouped", "graded-channels-square", "packed-decode"],
    "moe": ["top-1-unnormalised", "ties", "mixed-types-odd-blocks", "gelu-decode", "gelu-tanh-decode"],
    "polar_express": ["classic-muon-tall", "classic-muon-batch-of-mixed-scales", "norm-scale-eps"],
    "scaled_matmul": ["tensor-e4m3fnuz-bias", "row-e5m2-normal", "*fp?-normal", "nvfp4-global-alpha"],
    "gdn_layer": ["normal", "*conv*state*", "padding-left"],
    "paged_attention": ["x-narrow-window+softcap+fp8"],
    **{op: ["ordinary"] for op in SMALL_OPS},
}
#: They take seconds to compile for each case, so only nightly tests run them.
SLOW = ("torch-flex-compiled", "torch-compiled")


@cache
def kernels_of(name):
    return require(name).kernels(Place())


def assert_passes(kernel):
    chosen = {"dtype": kernel.dtypes[0], "cases": CASES[kernel.op]}
    report = goldref.check(kernel.op, kernel, **chosen, diagnose=False, known_failures=SHIPPED)
    assert not report.failures, str(report)
    assert report.counts[goldref.Verdict.PASS], str(report)


@pytest.mark.parametrize("name", LIBRARIES)
def test_every_kernel_passes_where_its_conventions_matter(name):
    kernels = [kernel for kernel in kernels_of(name) if kernel.name not in SLOW]
    assert len({(kernel.name, kernel.op) for kernel in kernels}) == len(kernels) > 0
    for kernel in kernels:
        assert_passes(kernel)
        assert any(re.fullmatch(kernel.quick_cases, case.name) for case in load_op(kernel.op).cases())


@pytest.mark.nightly
def test_compiled_flex_attention_passes():
    assert_passes(next(kernel for kernel in kernels_of("torch") if kernel.name == SLOW[0]))


def test_torch_takes_the_backends_device_and_its_implementations():
    kernels = require("torch").kernels(Place("cuda"))
    assert {kernel.device for kernel in kernels} == {"cuda"}
    assert {"torch-cudnn-cuda", "torch-efficient-cuda"} <= {kernel.name for kernel in kernels}
    assert not require("torch").kernels(Place("vulkan"))


def test_emulating_a_backend_runs_only_kernels_that_were_written_for_it():
    kernels = require("jax").kernels(Place("tpu", emulate=True))
    assert {kernel.name for kernel in kernels} == {f"pallas-tpu-{x}-emulated" for x in ("flash", "splash", "ragged")}


def test_ggml_raises_rather_than_aborts_on_shapes_that_disagree():
    kernel = next(kernel for kernel in kernels_of("ggml") if kernel.op == "sdpa")
    report = goldref.check("sdpa", kernel, conventions={"layout": "BLHD"}, cases="normal", diagnose=False)
    assert "ValueError" in report.failures[0].message
