"""Compares the bits of `tl.dot` with goldref's model of the GPU's tensor cores."""

from collections.abc import Iterator

import numpy as np
import torch
import triton
import triton.language as tl

from goldref.kernels.backend import ModelCheck
from goldref.kernels.cuda.gpus import nearest_gpu
from goldref.kernels.cuda.tiles import launch_options
from goldref.reference.tensor_cores import TENSOR_CORES

#: By the model's name for a type, the tensors that hold it.
OPERANDS = {"float16": torch.float16, "bfloat16": torch.bfloat16, "tf32": torch.float32}
#: Hopper multiplies the larger tile with `wgmma` and the smaller with `mma`, which need not round alike.
TILES = (64, 16)
SIDE, STEP, LONG = 64, 32, 1024


@triton.jit
def accumulate_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    depth: tl.tensor,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """c [SIDE, SIDE] += a [SIDE, depth] @ b [depth, SIDE]."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.load(c + rows * SIDE + columns)
    for start in range(0, depth, STEP):
        terms = start + tl.arange(0, STEP)
        left, right = tl.load(a + rows * depth + terms[None, :]), tl.load(b + terms[:, None] * SIDE + columns)
        total = tl.dot(left, right, total, input_precision="tf32")
    tl.store(c + rows * SIDE + columns, total)


def _inputs(dtype: torch.dtype) -> Iterator[tuple[str, torch.Tensor, torch.Tensor, torch.Tensor]]:
    """(What they try, a, b, c)."""
    random = np.random.default_rng(0)

    def draw(rows: int, columns: int, spread: int = 0) -> torch.Tensor:
        shape = rows, columns
        return torch.tensor(random.standard_normal(shape) * 2.0 ** random.integers(-spread, spread + 1, shape)).float()

    def operands(depth: int, spread: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
        return draw(SIDE, depth, spread), draw(depth, SIDE, spread)

    zeros = torch.zeros(SIDE, SIDE)
    yield "a short sum", *operands(STEP), zeros
    yield "a long sum", *operands(LONG), draw(SIDE, SIDE)
    a, b = operands(LONG)
    yield "a long positive sum", a.abs(), b.abs(), zeros
    yield "mixed exponents", *operands(4 * STEP, spread=10), draw(SIDE, SIDE, spread=20)
    yield "a large accumulator", *operands(STEP), draw(SIDE, SIDE) * 2**20
    a, b = (x.to(dtype) for x in operands(STEP))
    yield "an accumulator that cancels", a, b, -(a.double() @ b.double()).float()
    a, b = operands(STEP, spread=3)
    yield "subnormal operands", a * (torch.finfo(dtype).smallest_normal / 8), b * 2**8, zeros
    a, b = operands(STEP, spread=6)
    yield "zeros among the operands", a * (draw(SIDE, STEP) > 0), b, zeros


def _check(device: str, gpu: str, dtype: str, note: str) -> ModelCheck:
    compared, differing, example = 0, 0, ""
    for name, a, b, c in _inputs(OPERANDS[dtype]):
        a, b = a.to(OPERANDS[dtype]), b.to(OPERANDS[dtype])
        modelled = TENSOR_CORES[gpu][dtype].matmul(a.float().numpy(), b.float().numpy(), c.numpy())
        for tile in TILES:
            total = c.to(device, copy=True)
            accumulate_kernel[(SIDE // tile, SIDE // tile)](
                a.to(device), b.to(device), total, a.shape[1], SIDE, tile, STEP, **launch_options()
            )
            measured = total.cpu().numpy()
            wrong = np.argwhere(measured != modelled)  # Equal numbers have equal bits, but for the sign of a zero.
            compared, differing = compared + measured.size, differing + len(wrong)
            if len(wrong) and not example:
                row, column = wrong[0]
                example = (
                    f"{name} (K = {a.shape[1]}, tiles of {tile}), element [{row}, {column}]: "
                    f"got {float(measured[row, column]).hex()}, modelled {float(modelled[row, column]).hex()}"
                )
    return ModelCheck(gpu, dtype, compared, differing, example, note)


def compare(device: str, gpu: str | None = None) -> list[ModelCheck]:
    """For each type, how `device` compares with the model of `gpu`: by default, that of its compute capability."""
    arch = triton.runtime.driver.active.get_current_target().arch
    nearest = nearest_gpu(arch)
    is_guess = gpu is None and nearest.arch != arch
    note = f"sm_{arch} has no model of its own; the nearest is sm_{nearest.arch}'s" if is_guess else ""
    gpu = gpu or nearest.model
    shared = [dtype for dtype in OPERANDS if dtype in TENSOR_CORES[gpu] and dtype in TENSOR_CORES[nearest.model]]
    return [_check(device, gpu, dtype, note) for dtype in shared]
