"""Triton kernels as other people write them. Import this with the emulator on: it asks for the GPU as it loads."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

DEVICE = triton.runtime.driver.active.get_active_torch_device()
PROCESSORS = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)["multiprocessor_count"]
IS_HOPPER = torch.cuda.get_device_capability()[0] == 9
exp2 = tl.math.exp2


@triton.autotune(
    [triton.Config({"BM": side, "BN": side, "BK": 32}, num_warps=4, num_stages=2) for side in (32, 64)],
    key=["M", "N", "K"],
)
@triton.heuristics({"EVEN_K": lambda args: args["K"] % args["BK"] == 0})
@triton.jit
def gemm_kernel(
    a, b, c, M, N, K, am, ak, bk, bn,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EVEN_K: tl.constexpr, GROUP: tl.constexpr = 4,
):  # fmt: skip
    pid, tiles_m, tiles_n = tl.program_id(axis=0), tl.cdiv(M, BM), tl.cdiv(N, BN)
    first = pid // (GROUP * tiles_n) * GROUP
    height = min(tiles_m - first, GROUP)
    rows = (first + pid % (GROUP * tiles_n) % height) * BM + tl.arange(0, BM)
    columns = pid % (GROUP * tiles_n) // height * BN + tl.arange(0, BN)
    tl.assume(am >= 0)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in tl.range(0, tl.cdiv(K, BK), num_stages=2):
        terms = step.to(tl.int64) * BK + tl.arange(0, BK)
        left = a + (rows % M)[:, None] * am + terms[None, :] * ak
        right = b + terms[:, None] * bk + (columns % N)[None, :] * bn
        if EVEN_K:
            acc += tl.dot(tl.load(left), tl.load(right))
        else:
            acc += tl.dot(tl.load(left, terms[None, :] < K, 0.0), tl.load(right, terms[:, None] < K, 0.0))
    tl.store(c + rows[:, None] * N + columns[None, :], acc, mask=rows[:, None] < M and columns[None, :] < N)


def gemm(a, b):
    assert a.is_cuda
    if a.ndim != 2 or b.ndim != 2:
        raise NotImplementedError("no batches")
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty((m, n), dtype=a.dtype, device="cuda")
    with torch.cuda.device(a.device):
        gemm_kernel[lambda meta: (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)](
            a, b, c, m, n, k, *a.stride(), *b.stride()
        )
    torch.cuda.synchronize()
    return c


class Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return gemm(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return gemm(grad, b.T), gemm(a.T, grad)


@triton.jit
def softmax_kernel(x, out, rows, width, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        values = tl.load(x + row * width + lanes, lanes < width, -float("inf"))
        weights = tl.exp(values - tl.max(values, axis=0))
        tl.store(out + row * width + lanes, weights / tl.sum(weights, axis=0), lanes < width)


def softmax(x):
    """Persistent: it compiles first, to learn how many programs fit on the GPU."""
    out = torch.empty_like(x).to("cuda:0")
    block = triton.next_power_of_2(x.shape[1])
    kernel = softmax_kernel.warmup(x, out, *x.shape, BLOCK=block, num_warps=8, grid=(1,))
    kernel._init_handles()
    programs = PROCESSORS * min(65536 // (kernel.n_regs * 32 * 8), 65536 // kernel.metadata.shared)
    kernel[(min(programs, len(x)), 1, 1)](x.cuda(), out, *x.shape, block)
    return out


@triton.jit
def flash_kernel(q, k, v, out, scale, length, softcap, D: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(1) * length * D
    rows, dims = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, D)
    query = tl.load(q + base + rows[:, None] * D + dims[None, :], rows[:, None] < length, 0.0)
    peak, mass = tl.zeros([BLOCK], tl.float32) - float("inf"), tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        start = tl.multiple_of(start, BLOCK)
        keys = start + tl.arange(0, BLOCK)
        tile = base + keys[:, None] * D + dims[None, :]
        scores = tl.dot(query, tl.load(k + tile, keys[:, None] < length, 0.0).T) * scale
        if softcap is not None:
            scores = softcap * libdevice.tanh(scores / softcap)
        scores = tl.where(rows[:, None] >= keys[None, :], scores * 1.44269504, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = exp2(scores - new_peak[:, None]), exp2(peak - new_peak)
        mass, peak = mass * shrink + tl.sum(weights, 1), new_peak
        value = tl.load(v + tile, keys[:, None] < length, 0.0)
        acc = tl.dot(weights.to(value.dtype), value, acc=acc * shrink[:, None], out_dtype=tl.float32)
    tl.store(out + base + rows[:, None] * D + dims[None, :], acc / mass[:, None], rows[:, None] < length)


def causal_attention(q, k, v, *, scale, softcap=None):
    batch, heads, length, dim = q.shape
    out = torch.empty_like(q)
    grid = triton.cdiv(length, 32), batch * heads
    flash_kernel[grid](q, k, v, out, scale, length, softcap, dim, 32, num_warps=8 if IS_HOPPER else 4, num_stages=3)
    return out
