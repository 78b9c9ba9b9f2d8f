"""What each adapter declares on devices that are not here."""

import pytest

from goldref import Precision
from goldref.kernels.adapters.declarations import of_mlx_float32_products
from goldref.kernels.adapters.place import Place
from tests.adapters.installed import require


def declared(library, backend):
    suffix = f"-{backend}"
    return {(x.name.removesuffix(suffix), x.op): x for x in require(library).kernels(Place(backend))}


@pytest.fixture
def mlx_gpu(monkeypatch):
    """MLX reports both kinds of GPU, and the Apple one is an M5."""
    require("mlx")
    import mlx.core as mx

    for module in (mx.cuda, mx.metal):
        monkeypatch.setattr(module, "is_available", lambda: True)
    monkeypatch.setattr(mx, "device_info", lambda: {"architecture": "applegpu_g17s"})
    monkeypatch.delenv("MLX_ENABLE_TF32", raising=False)


def test_torch_on_cuda():
    kernels = declared("torch", "cuda")
    assert kernels["torch", "matmul"].precision == ("reduced-split-k",)
    assert kernels["torch", "sdpa"].precision == kernels["torch-efficient", "sdpa"].precision == ("tf32x3",)
    assert not any(kernels[f"torch-{name}", "sdpa"].precision for name in ("math", "flash", "cudnn"))


def test_transformers_declares_split_k_only_where_it_multiplies_half_types():
    kernels = declared("transformers", "cuda").values()
    assert {x.op for x in kernels if "reduced-split-k" in x.precision} == {"moe", "gdn_layer"}


@pytest.mark.parametrize("library", ["torch", "transformers", "mlx"])
def test_apple_gpus_flush_subnormals_and_cpus_do_nothing_of_the_kind(library, request):
    if library == "mlx":
        request.getfixturevalue("mlx_gpu")
    assert {Precision.of(x.precision).flush_subnormals for x in declared(library, "metal").values()} == {True}
    for kernel in declared(library, "cpu").values():
        precision = Precision.of(kernel.precision)
        assert (precision.flush_subnormals, precision.operands, precision.partial_sums) == (False, None, None)


@pytest.mark.usefixtures("mlx_gpu")
@pytest.mark.parametrize("backend", ["cuda", "metal"])
def test_mlx_follows_its_tf32_switch_in_float32_only(backend, monkeypatch):
    kernels = declared("mlx", backend)
    assert {x.dtypes for x in kernels.values() if "tf32" in x.precision} == {("float32",)}
    assert "tf32" in kernels["mlx", "matmul"].precision
    assert kernels["mlx-half", "matmul"].dtypes == ("float16", "bfloat16")
    monkeypatch.setenv("MLX_ENABLE_TF32", "0")
    kernels = declared("mlx", backend)
    assert not any("tf32" in x.precision for x in kernels.values())
    assert kernels["mlx", "matmul"].dtypes == ("float32", "float16", "bfloat16")


@pytest.mark.parametrize(
    ("backend", "architecture", "expected"),
    [
        ("cpu", "", ()),
        ("cuda", "", ("tf32", "tensor-core")),
        ("metal", "applegpu_g16s", ()),
        ("metal", "applegpu_g17s", ("tf32",)),
        ("metal", "", ("tf32",)),
    ],
)
def test_mlx_has_tf32_only_on_gpus_with_matrix_units(backend, architecture, expected, monkeypatch):
    monkeypatch.setenv("MLX_ENABLE_TF32", "1")
    assert of_mlx_float32_products(backend, architecture) == expected


@pytest.mark.parametrize(("version", "has_flex"), [("2.5.1+cu124", False), ("2.6.0", False), ("2.7.0a0+git1", True)])
def test_flex_attention_is_absent_from_an_old_torch(version, has_flex, monkeypatch):
    torch = pytest.importorskip("torch", minversion="2.7")
    declared("torch", "cpu")  # torch's own modules are to be imported under its true version.
    monkeypatch.setattr(torch, "__version__", version)
    kernels = declared("torch", "cpu")
    assert (("torch-flex", "sdpa") in kernels, ("torch", "sdpa") in kernels) == (has_flex, True)
