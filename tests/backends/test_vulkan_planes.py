"""The WGSL moe kernels with float16 planes give out where their scales say, and not before."""

from functools import partial

import pytest

import goldref
from goldref.kernels.vulkan.moe import moe
from goldref.kernels.vulkan.planes import Planes
from tests.backends.vulkan_emulation import emulated
from tests.one_case import verdict


@pytest.fixture(scope="module")
def vulkan():
    return emulated()


def shipped(vulkan, name):
    return next(kernel for kernel in vulkan.kernels() if kernel.name == name)


def test_unscaled_planes_fail_where_fixed_ones_pass(vulkan):
    unscaled = partial(moe, vulkan.gpu, planes=Planes("float16", 1.0))
    assert verdict("moe", unscaled, "scale-300", "float32", precision="f16-planes") == "fail"
    assert verdict("moe", shipped(vulkan, "wgsl-f16-fixed"), "scale-300", "float32") == "pass"


def test_the_declared_ceiling_of_fixed_planes_is_their_true_one(vulkan):
    kernel = shipped(vulkan, "wgsl-f16-fixed")
    found = goldref.measure_range("moe", kernel, dials=["up", "down-averaged"], scales=[1])
    assert found.passed, found
    for sweep, site in zip(found.sweeps, ("hidden", "down"), strict=True):
        assert sweep.ceiling.site == site
        assert sweep.ceiling.suspects[0].holds == pytest.approx(found.subject.precision.ceilings[site], rel=0.01)


def test_dynamic_planes_have_no_ceiling(vulkan):
    found = goldref.measure_range("moe", shipped(vulkan, "wgsl-f16-dynamic"), dials="x")
    assert (found.ceiling, found.floor) == (None, None), found
    assert found.sweeps[0].ceiling.within.peaks["hidden"] > 1e36


def test_a_scale_is_a_power_of_two():
    with pytest.raises(ValueError, match="power of two"):
        Planes("float16", 0.01)
