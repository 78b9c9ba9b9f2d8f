"""FP8, FP4 and int8 arguments, on each way between goldref and a kernel."""

from io import BytesIO

import numpy as np
import pytest

import goldref
from goldref.errors import UsageError
from goldref.golden.store import Golden, read
from goldref.judge.argument import Argument
from goldref.judge.frameworks import load_framework
from goldref.judge.layouts import place
from goldref.judge.verdict import UnsupportedError
from goldref.ops.draw import Draw
from goldref.reference.block_scaling import SCHEMES, dequantise, pack, quantise, scale_shape, unpack
from goldref.reference.formats import E2M1, E8M0, NARROW_FLOATS, cast, largest_of, widen
from goldref.run.files.tensor_files import CONTAINERS, Tensor, inspect_tensor, write_tensors
from goldref.run.process.wire import receive, send

each_dtype = pytest.mark.parametrize("dtype", [*NARROW_FLOATS, "int8"])


def every_value(dtype):
    return np.arange(16 if dtype == E2M1 else 256, dtype=np.uint8).view(dtype).reshape(4, -1)


def assert_same(x, y):
    assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


@each_dtype
def test_a_cast_keeps_each_value_and_saturates(dtype):
    values = widen(every_value(dtype))
    values = values[np.isfinite(values)]
    assert np.array_equal(widen(cast(values, dtype)), values)
    assert widen(cast([-1e60, 1e60], dtype)).tolist() == [values.min(), values.max()]
    assert largest_of(dtype) == values.max()


@each_dtype
@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "mlx"])
def test_a_framework_holds_every_value_or_says_that_it_cannot(name, dtype):
    pytest.importorskip(name)
    framework, x = load_framework(name), every_value(dtype)
    if (name == "mlx" and dtype != "int8") or (name == "torch" and not hasattr(pytest.importorskip(name), dtype)):
        with pytest.raises(UnsupportedError, match=f"has no {dtype} arrays"):
            Argument(framework, x, None)
        return
    for layout in (None, "transposed-padded") if framework.has_views else (None,):
        argument = Argument(framework, x, layout)
        assert str(argument.value.dtype).endswith(dtype)
        assert_same(framework.get(argument.value), x)
        assert argument.is_intact()


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_the_memory_around_a_view_is_poisoned(dtype):
    outside = widen(place(every_value(dtype), "guarded").buffer[:8])
    assert (outside == 6).all() if dtype == E2M1 else np.isnan(outside).all()


@each_dtype
def test_pipes_files_and_goldens_keep_every_bit(dtype, tmp_path):
    x, pipe = every_value(dtype).T, BytesIO()
    send(pipe, {"x": x})
    pipe.seek(0)
    assert_same(next(receive(pipe))["x"], x)
    for container in CONTAINERS:
        tensor = Tensor.planned(container, "call", "x", dtype, x.shape)
        write_tensors(tmp_path, [(tensor, x)])
        assert_same(inspect_tensor(tmp_path, tensor)(), x)
    (tmp_path / "golden").write_bytes(Golden({"x": x}, {}, {"y": np.ones(1)}, 50).to_bytes())
    assert_same(read(tmp_path / "golden").inputs["x"], x)


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        ("float8_e4m3fnuz", "a is float8_e4m3fnuz; goldref judges float32"),
        ("float8_e5m2fnuz", "a is float8_e5m2fnuz; goldref judges float32"),
        ("bits8", "cannot read a: goldref does not support the dtype torch.bits8"),
    ],
)
def test_a_dtype_that_an_op_does_not_take_is_named(dtype, message):
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 2, dtype=torch.uint8).view(getattr(torch, dtype))
    with pytest.raises(UsageError, match=message):
        goldref.assert_conforms("matmul", (x, x), torch.ones(2, 2))


@pytest.mark.parametrize("name", SCHEMES)
def test_quantising_loses_only_what_the_elements_cannot_hold(name):
    elements, scales, (_, k, n) = SCHEMES[name]
    x = Draw(name, 0, "float32").normal(2, 150, 131)
    x[0] = 0
    block = (k or 150, n or 131)
    narrow, stored = quantise(x, block, elements, scales, round_up=True)
    assert (narrow.dtype.name, stored.dtype.name, stored.shape) == (elements, scales, scale_shape(x.shape, block))
    bits = 7 if elements == "int8" else NARROW_FLOATS[elements].bits
    assert 0 < np.linalg.norm(dequantise(narrow, stored, block) - x) < 2.0 ** (1 - bits) * np.linalg.norm(x)


def test_an_mx_scale_lets_the_peak_saturate_unless_it_is_rounded_up():
    x = np.array([7.0, 6.0])
    assert dequantise(*quantise(x, (1,), E2M1, E8M0), (1,)).tolist() == [6, 6]
    assert widen(quantise(x, (1,), E2M1, E8M0, round_up=True)[1]).tolist() == [2, 1]


def test_the_even_element_is_packed_in_the_low_nibble():
    x = cast([[0.5], [-6], [1]], E2M1)
    assert pack(x, 0).tolist() == [[0xF1], [0x02]]
    assert pack(x, 0, high_first=True).tolist() == [[0x1F], [0x20]]
    for high_first in (False, True):
        assert_same(unpack(pack(x, 0, high_first=high_first), 0, high_first=high_first)[:3], x)
