"""Matrix products of float32 arrays, which differ in the order of their sums and in what the multiplier keeps."""

from functools import partial

import numpy as np

from goldref.reference import tensor_cores

from .formats import as_bf16, as_scaled_f16, keep_bits, truncated


def partial_products(a, b, block):
    """Yield the products over successive blocks of the inner dimension."""
    for start in range(0, max(a.shape[-1], 1), block):
        yield a[..., start : start + block] @ b[..., start : start + block, :]


def terms(a, b):
    """Every scalar product, as [..., M, K, N]."""
    return a[..., None] * b[..., None, :, :]


def sequential(a, b, accumulator=np.float32):
    total = (a[..., :0] @ b[..., :0, :]).astype(accumulator)
    # The two branches add in the same order; which is quicker depends on the shape.
    if a.shape[-1] > total.size:
        total = np.add.accumulate(terms(a, b).astype(accumulator), axis=-2, dtype=accumulator)[..., -1, :]
    else:
        for i in range(a.shape[-1]):
            total += (a[..., i, None] * b[..., i, None, :]).astype(accumulator, copy=False)
    return total.astype(np.float32)


def backwards(a, b):
    return sequential(a[..., ::-1], b[..., ::-1, :])


def pairwise(a, b):
    if a.shape[-1] <= 16:
        return a @ b
    half = a.shape[-1] // 2
    return pairwise(a[..., :half], b[..., :half, :]) + pairwise(a[..., half:], b[..., half:, :])


def blocked(a, b, block=32):
    return sum(partial_products(a, b, block))


def split_k(a, b, splits=4):
    """Interleaved sequential sums, as the lanes of a vector unit make them, added at the end."""
    return sum(sequential(a[..., lane::splits], b[..., lane::splits, :]) for lane in range(splits))


def kahan(a, b):
    total = lost = np.float32(0)
    for part in partial_products(a, b, 8):
        part = part - lost
        total, before = total + part, total
        lost = np.where(np.isfinite(total), (total - before) - part, 0)
    return total


def tensor_core(a, b, block=8):
    """Add each block of products exactly, then truncate the accumulator to float32."""
    total = np.float32(0)
    for part in partial_products(a.astype(np.float64), b.astype(np.float64), block):
        total = truncated(total + part, np.float32)
    return total


def tf32(a, b):
    return keep_bits(a, 11) @ keep_bits(b, 11)


def planes(x, count, narrow):
    """Split `x` into narrow values, largest first, that add up to nearly `x`."""
    parts = []
    for _ in range(count):
        parts.append(narrow(x))
        x = x - parts[-1]
    return parts


def multipass(a, b, count, narrow=as_bf16):
    """Multiply `count` planes of each operand, less the smallest cross terms: 1, 3 or 6 passes for 1, 2 or 3 planes."""
    left, right = planes(a, count, narrow), planes(b, count, narrow)
    return sum(left[i] @ right[order - i] for order in reversed(range(count)) for i in range(order + 1))


def scaled_f16(a, b):
    """Only the activations, on the left, are planes. Rounding the weights too would need operands="float16"."""
    return as_scaled_f16(a, -1) @ b


def on_gpu(gpu, dtype):
    """c + a @ b with that GPU's bits."""
    return partial(tensor_cores.matmul, gpu=gpu, dtype=str(dtype))


def tf32x3(a, b):
    """CUTLASS's fast float32 on an A100: each step of 8 adds two cross terms, and then the large one, to one sum."""

    def split(x):
        large = (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
        return large, keep_bits(x - large, 11)

    def in_turns(*planes):
        padded = [np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 8)]) for x in planes]
        return np.concatenate([x.reshape(*x.shape[:-1], -1, 8) for x in padded], -1).reshape(*planes[0].shape[:-1], -1)

    (a_large, a_small), (b_large, b_small) = split(a), split(b.mT)
    return on_gpu("a100", "tf32")(in_turns(a_small, a_large, a_large), in_turns(b_large, b_small, b_large).mT)
