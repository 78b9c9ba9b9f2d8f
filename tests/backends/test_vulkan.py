"""The vulkan backend's choice of device, its self-test, its shaders under the driver, and the platform's limits."""

import re
from collections import ChainMap
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from goldref.kernels.backend import DTYPES, BackendUnavailableError, Kernel, SelfTestError
from goldref.kernels.vulkan import attention, backend, gpu
from goldref.kernels.vulkan.backend import VulkanBackend, choose_adapter
from goldref.kernels.vulkan.delta_rule import WORKGROUPS
from goldref.kernels.vulkan.product import SIDES, tile_side
from goldref.kernels.vulkan.source import SHADERS
from tests.backends.edited_shaders import edited_copy
from tests.backends.vulkan_emulation import emulated

TEXTS = {path.stem: path.read_text(encoding="utf-8") for path in sorted(SHADERS.glob("*.wgsl"))}
CHOICES = {"weights": ("dense", "blocks"), "plane": ("float32", "float16")}
PARTS = [f"{constant}_{choice}" for constant, choices in CHOICES.items() for choice in choices]
ENTRY_POINTS = [name for name in TEXTS if not any(f'#include "{name}.wgsl"' in text for text in TEXTS.values())]
ENTRY_POINTS = [name for name in ENTRY_POINTS if name not in PARTS]


def edited_shaders(folder, name, old, new):
    return edited_copy(SHADERS, folder / "shaders", f"{name}.wgsl", old, new)


@pytest.fixture(scope="module")
def vulkan():
    return emulated()


@pytest.fixture(scope="module")
def ops(vulkan):
    return SimpleNamespace(**{kernel.op: kernel.function for kernel in vulkan.kernels() if kernel.name == "wgsl"})


def adapter(name, kind, slot=0):
    return SimpleNamespace(info={"device": name, "adapter_type": kind}, slot=slot)


def ones(*shape):
    return np.ones(shape, np.float32)


LAVAPIPE = adapter("llvmpipe", "CPU")
MIXED = [
    adapter("small", "IntegratedGPU"),
    LAVAPIPE,
    adapter("big", "DiscreteGPU", 1),
    adapter("big", "DiscreteGPU", 2),
]


def test_workers_take_turns_over_the_gpus_that_the_header_names():
    assert [choose_adapter(MIXED, emulate=False, worker=worker).slot for worker in range(4)] == [1, 2, 1, 2]
    assert choose_adapter(MIXED[:2], emulate=False, worker=1).info["device"] == "small"


def test_workers_are_limited_by_the_number_of_those_gpus(monkeypatch):
    monkeypatch.setattr(backend, "vulkan_adapters", lambda: MIXED)
    assert (VulkanBackend().max_workers(emulate=False), VulkanBackend().max_workers(emulate=True)) == (16, None)


def test_a_users_kernel_gets_the_adapter_that_was_opened(vulkan, monkeypatch):
    import wgpu

    def theirs():
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")

    monkeypatch.setattr(wgpu.gpu, "request_adapter_sync", lambda **preferences: MIXED[2])
    assert vulkan.host(Kernel("theirs", "matmul", theirs)).function().info["adapter_type"] == "CPU"
    assert theirs() is MIXED[2]


def test_emulation_uses_software_even_beside_hardware():
    assert choose_adapter(MIXED, emulate=True, worker=1) is LAVAPIPE


@pytest.mark.parametrize(
    ("adapters", "emulate", "message"),
    [
        ([], False, "no Vulkan GPU was found: install .* --emulate"),
        ([LAVAPIPE], False, "llvmpipe is software, not hardware.* --emulate"),
        ([adapter("first", "DiscreteGPU")], True, "install lavapipe .*mesa-vulkan-drivers"),
    ],
)
def test_a_missing_device_is_named_with_its_remedy(monkeypatch, adapters, emulate, message):
    monkeypatch.setattr(backend, "vulkan_adapters", lambda: adapters)
    with pytest.raises(BackendUnavailableError, match=message):
        VulkanBackend().open(emulate=emulate)


def test_a_gpu_that_cannot_be_opened_is_named(monkeypatch):
    def refuse():
        raise RuntimeError("out of memory")

    full = adapter("big", "DiscreteGPU")
    full.request_device_sync = refuse
    monkeypatch.setattr(backend, "vulkan_adapters", lambda: [full])
    with pytest.raises(BackendUnavailableError, match=r"cannot open big \(out of memory\)"):
        VulkanBackend().open(emulate=False)


def test_the_self_test_passes(vulkan):
    vulkan.self_test()


@pytest.mark.parametrize(
    ("name", "old", "new", "primitive"),
    [
        ("probe_control", "index < arrayLength(&steps)", "index < 30000u", "a loop of"),
        ("probe_control", "= sum;\n    workgroupBarrier();", "= sum;", "across a barrier"),
        ("formats", " + odd)", " + 1u)", "rounding to float16"),
        ("formats", "vec4f(magnitude) * 0x1p-24f", "vec4f()", "widening float16"),
        ("formats", "round_off(bitcast<vec4u>(x), 16u)", "bitcast<vec4u>(x) >> vec4u(16u)", "rounding to bfloat16"),
        ("functions", "doubled > vec4f(-0.34)", "vec4<bool>()", "tanh"),
        ("probe_control", "arrayLength(&steps)", "no_such_function()", "cannot build or run"),
    ],
)
def test_the_self_test_names_a_broken_primitive(tmp_path, name, old, new, primitive):
    with pytest.raises(SelfTestError, match=primitive):
        emulated(edited_shaders(tmp_path, name, old, new)).self_test()


def variants(name):
    """Every set of constants that the host can give a shader."""
    files = [name]
    for file in files:
        files += re.findall(r'#include "(\w+)\.wgsl"', TEXTS[file])
    axes = [
        [{"dtype": dtype} for dtype in DTYPES] if "formats" in files else [{}],
        [{"side": side} for side in SIDES] if "tile" in files else [{}],
        [{"lanes": lanes, "columns": columns} for lanes, columns in WORKGROUPS] if name == "delta_rule" else [{}],
        *([{constant: x} for x in choices] for constant, choices in CHOICES.items() if f"${constant}" in TEXTS[name]),
    ]
    return [dict(ChainMap(*constants)) for constants in product(*axes)]


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_variant_of_every_shader_compiles(vulkan, name):
    for constants in variants(name):
        shader = vulkan.gpu.shader(name, **constants)
        assert len(shader.interface.buffers) <= 8, "the storage buffers that WebGPU guarantees"


def test_a_shader_that_does_not_compile_raises(tmp_path):
    broken = emulated(edited_shaders(tmp_path, "narrow", "encode(x[index])", "x[index]"))
    with pytest.raises(pytest.importorskip("wgpu").GPUError):
        broken.gpu.shader("narrow", dtype="float16")


@pytest.mark.parametrize(("memory", "threads", "side"), [(32768, 256, 16), (16384, 256, 8), (49152, 128, 8)])
def test_tiles_fit_the_device(memory, threads, side):
    limits = {"max-compute-workgroup-storage-size": memory, "max-compute-invocations-per-workgroup": threads}
    assert tile_side(SimpleNamespace(limits=limits), 4096) == side


def test_matmul_outlasts_the_loop_limit(ops):
    assert ops.matmul(ones(1, 300_001), ones(300_001, 1)).item() == 300_001


def test_moe_outlasts_the_loop_limit(ops):
    width = 300_001
    weights = ones(1, 1, width)
    out = ops.moe(ones(1, width), ones(1, 1), weights, weights, weights.mT, top_k=1)
    np.testing.assert_array_equal(out, np.float32(width**2))


def test_attention_outlasts_the_loop_limit(ops, monkeypatch):
    monkeypatch.setattr(attention, "BUSY_GROUPS", 1)  # As with many queries: only the loop budget cuts the keys.
    keys = 2**18
    v = (np.arange(keys) % 2**16 < np.arange(keys) // 2**16).astype(np.float32).reshape(1, 1, keys, 1)
    assert ops.sdpa(ones(1, 1, 1, 1), ones(1, 1, keys, 1), v, scale=1.0).item() == v.mean()


@pytest.mark.parametrize("key_dim", [16 * lanes for lanes, _ in WORKGROUPS])
def test_delta_rule_outlasts_the_loop_limit(ops, key_dim):
    """With one unit key and beta = 1 the state holds the last value, so every token's output is its own value."""
    tokens = 70_001 * 16 // key_dim
    key = np.broadcast_to(np.eye(key_dim, dtype=np.float32)[-1], (1, tokens, 1, key_dim))
    v = np.arange(tokens, dtype=np.float32).reshape(1, tokens, 1, 1)
    out, state = ops.delta_rule(key, key, v, 0 * ones(1, tokens, 1), ones(1, tokens, 1), scale=1.0)
    np.testing.assert_array_equal(out, v)
    assert state[0, 0, -1, 0] == tokens - 1


def test_folding_the_grid_changes_no_bit(ops, monkeypatch):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 1, 7, 37, 37), np.float32)

    def run_every_op():
        return [
            ops.matmul(x, w),
            ops.sdpa(x, w, w, scale=0.2, causal=True),
            *ops.delta_rule(x, w, x, -np.abs(w[..., 0]), ones(1, 7, 37), scale=1.0, l2norm=True),
            ops.moe(x[0, 0], x[0, 1, :, :7], w[0], x[0], w[0], top_k=3),
            ops.polar_express(x, coefficients=[(1.5, -0.5, 0.1)], norm_scale=1.0, eps=0.0),
        ]

    flat = run_every_op()
    monkeypatch.setattr(gpu, "GRID_AXIS", 5)
    for folded, expected in zip(run_every_op(), flat, strict=True):
        np.testing.assert_array_equal(folded, expected)


def test_empty_dimensions_give_empty_sums(ops):
    np.testing.assert_array_equal(ops.matmul(ones(2, 0), ones(0, 3)), np.zeros((2, 3)))
    assert ops.matmul(ones(0, 2), ones(2, 3)).shape == (0, 3)
    assert not ops.sdpa(ones(1, 1, 2, 4), ones(1, 1, 0, 4), ones(1, 1, 0, 4), scale=1.0).any()


def test_an_array_too_large_to_bind_is_unsupported(ops):
    with pytest.raises(NotImplementedError, match="this device binds"):
        ops.matmul(ones(40_000, 1), ones(1, 40_000))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": np.ones((3, 5), bool)}, ValueError, "does not broadcast"),
        ({"mask": np.ones((2, 2), np.float16)}, TypeError, "mask is float16"),
        ({"sinks": ones(2)}, ValueError, "sinks has shape"),
        ({"window": (-1, 0)}, ValueError, "non-negative"),
    ],
)
def test_bad_attention_options_are_named(ops, options, error, message):
    with pytest.raises(error, match=message):
        ops.sdpa(*[ones(1, 1, 2, 4)] * 3, scale=1.0, **options)


def test_mixed_dtypes_are_named(ops):
    with pytest.raises(TypeError, match="a is float32, b is float64"):
        ops.matmul(ones(2, 2), np.ones((2, 2)))
