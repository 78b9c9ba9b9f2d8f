"""Probes of the primitives that the kernels rely on, for a GPU and for the emulator alike."""

from collections.abc import Iterator

import torch
import triton
import triton.language as tl

from goldref.kernels.backend import SelfTestError
from goldref.kernels.cuda.gpus import nearest_gpu
from goldref.kernels.cuda.tiles import launch_options

SIZE = tl.constexpr(16)


@triton.jit
def cast_and_add_kernel(x: tl.tensor, rounded: tl.tensor, sums: tl.tensor) -> None:
    lanes = tl.arange(0, SIZE)
    narrow = tl.load(x + lanes).to(rounded.dtype.element_ty)
    tl.store(rounded + lanes, narrow)
    tl.debug_barrier()
    tl.store(sums + lanes, narrow + tl.load(rounded + (SIZE - 1 - lanes)))


@triton.jit
def square_kernel(x: tl.tensor, out: tl.tensor, PRECISION: tl.constexpr) -> None:
    offsets = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    matrix = tl.load(x + offsets)
    tl.store(out + offsets, tl.dot(matrix, matrix, input_precision=PRECISION))


@triton.jit
def last_index_kernel(out: tl.tensor, count: tl.tensor) -> None:
    last = 0
    for index in range(count):
        last = index
    tl.store(out, last)


def _square(x: torch.Tensor, precision: str, device: str) -> torch.Tensor:
    out = torch.zeros(x.shape, device=device)
    square_kernel[(1,)](x.to(device), out, PRECISION=precision, **launch_options())
    return out.cpu()


def _probes(device: str) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    """(What was tried, the result, the right result), the last computed by torch on the host."""
    size = SIZE.value
    has_bfloat16 = nearest_gpu(triton.runtime.driver.active.get_current_target().arch).has_bfloat16
    for dtype in (torch.bfloat16, torch.float16) if has_bfloat16 else (torch.float16,):
        # Quarter steps from 1 reach ties in both directions; the last value is a float16 subnormal.
        x = 1 + torch.arange(size) * torch.finfo(dtype).eps / 4
        x[-1] = 3 * 2.0**-24
        rounded, sums = torch.zeros((2, size), dtype=dtype, device=device)
        cast_and_add_kernel[(1,)](x.to(device), rounded, sums, **launch_options())
        yield f"a cast to {dtype}", rounded.cpu(), x.to(dtype)
        yield f"a {dtype} sum across a barrier", sums.cpu(), x.to(dtype) + x.to(dtype).flip(0)
        integers = torch.arange(size * size).view(size, size) % 61
        yield f"a {dtype} dot", _square(integers.to(dtype), "ieee", device), (integers @ integers).float()

    fine = torch.eye(size) * (1 + 2.0**-20)
    yield "a float32 dot", _square(fine, "ieee", device), fine * fine
    if has_bfloat16:
        yield "a tf32 dot", _square(fine, "tf32", device), torch.eye(size)

    last = torch.zeros(1, dtype=torch.int32, device=device)
    last_index_kernel[(1,)](last, 70_001, **launch_options())
    yield "a long loop", last.cpu(), torch.tensor([70_000], dtype=torch.int32)


def check_primitives(device: str) -> None:
    wrong = [name for name, result, expected in _probes(device) if not torch.equal(result, expected)]
    if wrong:
        raise SelfTestError(f"Triton {triton.__version__} on {device} gets these wrong: {'; '.join(wrong)}")
