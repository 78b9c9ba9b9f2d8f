"""The emulator gives Triton's language the meaning that the compiler does."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda.libdevice import expm1
from triton.tools.tensor_descriptor import TensorDescriptor

from goldref.kernels.cuda.emulator import compiling, emulated

SIDE = tl.constexpr(16)


@triton.jit
def _welford(mean, count, other_mean, other_count):
    return mean + (other_mean - mean) * (other_count / (count + other_count)), count + other_count


@triton.jit
def _recurrence(decay, value, next_decay, next_value):
    return decay * next_decay, value * next_decay + next_value


@triton.jit
def _branching_max(a, b):
    if a > b:
        b = a
    return b


@triton.jit
def _apply(x, y, NAME: tl.constexpr):
    wide, ones = x.to(tl.float32), tl.full(x.shape, 1.0, tl.float32)
    if NAME == "negate":
        result = -x
    elif NAME == "abs":
        result = tl.abs(x)
    elif NAME == "where":
        result = tl.where(x < y, x, -2.0)
    elif NAME == "fma":
        result = tl.fma(x, y, x)
    elif NAME == "divide":
        result = x / 4
    elif NAME == "clamp":
        result = tl.clamp(x, -1.0, 2.0)
    elif NAME == "and-or-not":
        result = tl.where((x > 0 and y > 0) or not (x > -3), x, y)
    elif NAME == "max-ignores-nan":
        result = tl.maximum(wide, ones * float("nan"))
    elif NAME == "sum":
        result = tl.sum(x, 0, keep_dims=True)
    elif NAME == "min-of-all":
        result = ones * tl.min(x)
    elif NAME == "argmax":
        result = tl.argmax(x, 1)[:, None]
    elif NAME == "cumsum":
        result = tl.cumsum(x, 1, reverse=True)
    elif NAME == "welford":
        result = tl.reduce((wide, ones), 1, _welford, keep_dims=True)[0]
    elif NAME == "recurrence":
        result = tl.associative_scan((ones / 2, wide), 0, _recurrence)[1]
    elif NAME == "branching":
        result = tl.reduce(x, 0, _branching_max)[None, :]
    elif NAME == "sort":
        result = tl.sort(wide)
    elif NAME == "math":
        result = tl.math.erf(wide) + tl.math.sin(wide) + tl.sigmoid(wide) + tl.rsqrt(wide * wide + 1)
    elif NAME == "libdevice":
        result = libdevice.pow(2.0, wide) + expm1(wide) + tl.extra.cuda.libdevice.fast_expf(wide)
    elif NAME == "fp8":
        result = (wide * 100).to(tl.float8e4nv).to(tl.float32)
    elif NAME == "towards-zero":
        result = (wide * 1.003).to(tl.bfloat16, fp_downcast_rounding="rtz")
    elif NAME == "constant-first":
        result = tl.minimum(x.shape[0] - wide, SIDE - y)
    elif NAME == "ptx":
        result = tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=r,r", [wide], tl.float32, True, 1)
    elif NAME == "other-ptx":
        result = tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [wide], tl.float32, True, 1)
    elif NAME == "other-libdevice":
        result = libdevice.j0(wide)
    return result


@triton.jit
def expression_kernel(x, y, out, NAME: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(out + at, _apply(tl.load(x + at), tl.load(y + at), NAME))


STEPS = torch.arange(16.0)
EXPRESSIONS = {
    "negate": lambda x, y: -x,
    "abs": lambda x, y: x.abs(),
    "where": lambda x, y: torch.where(x < y, x, -2),
    "fma": lambda x, y: x * y + x,
    "divide": lambda x, y: x / 4,
    "clamp": lambda x, y: x.clamp(-1, 2),
    "and-or-not": lambda x, y: torch.where((x > 0) & (y > 0) | (x <= -3), x, y),
    "max-ignores-nan": lambda x, y: x,
    "sum": lambda x, y: x.sum(0, keepdim=True),
    "min-of-all": lambda x, y: x.min(),
    "argmax": lambda x, y: x.argmax(1, keepdim=True).float(),
    "cumsum": lambda x, y: x.flip(1).cumsum(1).flip(1),
    "welford": lambda x, y: x.mean(1, keepdim=True),
    "recurrence": lambda x, y: (0.5 ** (STEPS[:, None] - STEPS)).tril() @ x,
    "branching": lambda x, y: x.amax(0, keepdim=True),
    "sort": lambda x, y: x.sort().values,
    "math": lambda x, y: x.erf() + x.sin() + x.sigmoid() + (x * x + 1).rsqrt(),
    "libdevice": lambda x, y: 2**x + x.expm1() + x.exp(),
    "fp8": lambda x, y: (x * 100).clamp(-448, 448).to(torch.float8_e4m3fn).float(),
    "towards-zero": lambda x, y: x,
    "constant-first": lambda x, y: 16 - torch.maximum(x, y),
    "ptx": lambda x, y: 2**x,
}


def integers(*shape):
    """Small enough that bfloat16 holds their sums and products."""
    return torch.randint(-7, 8, shape, generator=torch.Generator().manual_seed(0)).bfloat16()


def launch(kernel, grid, *args, **kwargs):
    emulated(kernel[grid])(*args, **kwargs)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_on_bfloat16(name):
    (x, y), out = integers(2, 16, 16), torch.empty(16, 16)
    launch(expression_kernel, (1,), x, y, out, name)
    torch.testing.assert_close(out, EXPRESSIONS[name](x.float(), y.float()).expand(16, 16))


@pytest.mark.nightly
@pytest.mark.filterwarnings("ignore:Logical operators")
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_compiler_takes_each_expression(name):
    with compiling(90) as kernels:
        expression_kernel[(1,)](*integers(2, 16, 16), torch.empty(16, 16), name, enable_fp_fusion=False)
    assert kernels[0].asm["cubin"]


@pytest.mark.parametrize(("name", "lacking"), [("other-ptx", "brev.b32"), ("other-libdevice", "libdevice's j0f")])
def test_what_the_emulator_lacks_is_named(name, lacking):
    with pytest.raises(NotImplementedError, match=lacking):
        launch(expression_kernel, (1,), *integers(3, 16, 16), name)


@triton.jit
def histogram_kernel(values, bins, totals, peak):
    lanes = tl.program_id(0) * SIDE + tl.arange(0, SIDE)
    tl.atomic_add(totals + tl.load(bins + lanes), tl.load(values + lanes), mask=lanes != 3)
    tl.atomic_max(peak, tl.max(tl.load(values + lanes).to(tl.float32)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_atomics_add_every_lane_and_are_held_to_their_tensor(dtype):
    values, bins = integers(32).to(dtype), torch.arange(32) % 5
    totals, peak = torch.zeros(5, dtype=dtype), torch.zeros(1)
    launch(histogram_kernel, (2,), values, bins, totals, peak)
    assert peak == values.max()
    values[3] = 0
    assert torch.equal(totals, torch.zeros_like(totals).index_add(0, bins, values))
    with pytest.raises(IndexError, match="outside"):
        launch(histogram_kernel, (2,), values, bins, torch.zeros(4, dtype=dtype), peak)


@triton.jit
def block_pointer_kernel(x, out, rows):
    source = tl.make_block_ptr(x, (rows, SIDE), (SIDE, 1), (0, 0), (SIDE, SIDE), (1, 0))
    target = tl.make_block_ptr(out, (SIDE, SIDE), (SIDE, 1), (0, 0), (SIDE, SIDE), (1, 0))
    tl.store(target, 2 * tl.load(tl.advance(source, (SIDE, 0)), boundary_check=(0,), padding_option="zero"))


@triton.jit
def descriptor_kernel(source, out, rows):
    tl.make_tensor_descriptor(out, [SIDE, SIDE], [SIDE, 1], [SIDE, SIDE]).store([0, 0], 2 * source.load([SIDE, 0]))


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("kernel", [block_pointer_kernel, descriptor_kernel], ids=["pointer", "descriptor"])
def test_a_block_is_padded_past_the_end(kernel):
    if kernel is block_pointer_kernel and triton.__version__ >= "3.9":
        pytest.skip("Triton 3.9 removed block pointers")
    x, out = integers(20, 16), integers(16, 16)
    launch(kernel, (1,), TensorDescriptor.from_tensor(x, [16, 16]) if kernel is descriptor_kernel else x, out, 20)
    assert torch.equal(out, torch.cat([2 * x[16:], x.new_zeros(12, 16)]))


@triton.jit
def gather_kernel(table, out):
    pointers = tl.load(table + tl.arange(0, 2)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.arange(0, 2), tl.load(pointers))


def test_a_kernel_may_follow_addresses_that_its_host_code_took():
    parts, out = [torch.tensor([3.0]), torch.tensor([5.0])], torch.zeros(2)
    emulated(lambda: gather_kernel[(1,)](torch.tensor([x.data_ptr() for x in parts], device="cuda"), out))()
    assert out.tolist() == [3, 5]


def test_arguments_and_loop_indices_have_a_compiled_kernels_types():
    shift = tl.constexpr(30)

    @triton.jit(do_not_specialize=["one"])
    def kernel(out, one, flag, single, double: tl.float64, offset=7):
        tl.store(out, one.to(tl.float64) + flag.to(tl.float64) + offset)
        tl.store(out + 1, single)
        tl.store(out + 2, double)
        for index in range(2, 3):
            tl.store(out + 3, index << shift)
        for index in tl.static_range(2, 3):
            tl.store(out + 4, index << shift)

    out = torch.zeros(5, dtype=torch.float64)
    launch(kernel, (1,), out, 1, True, 0.1, 0.1, num_warps=2)
    assert out.tolist() == [9, torch.tensor(0.1).item(), 0.1, -(2**31), 2**31]
    with pytest.raises(TypeError, match="num_wraps"):
        launch(kernel, (1,), out, 1, True, 0.1, 0.1, num_wraps=2)


@triton.jit
def branch_kernel(x):
    if tl.load(x + tl.arange(0, SIDE)) > 0:
        tl.store(x, 1)


def test_a_branch_on_a_tile_is_refused_at_its_own_line():
    with pytest.raises(TypeError, match="scalar condition") as raised:
        launch(branch_kernel, (1,), torch.zeros(16))
    assert "if tl.load" in str(raised.traceback[-2].statement)
