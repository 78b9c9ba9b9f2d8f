"""How many bits does it really keep?

A float32 matmul was reported to be off by 1.7e-3 on `ones @ v`. Broadcasting was blamed first, then float16. This
imitates that kernel, and attention that goes through it at large head dims, and probes both from the outside.

    python examples/hidden_precision.py
"""

from typing import Any

import numpy as np

import goldref


def top_11_bits(x: Any) -> Any:
    return (x.view(np.uint32) & np.uint32(0xFFFF_E000)).view(np.float32)


def matmul(a: Any, b: Any) -> Any:
    """One row goes to a float32 matrix-vector kernel, and more rows to a matrix unit."""
    return a @ b if a.shape[-2] == 1 else top_11_bits(a) @ top_11_bits(b)


def attention(q: Any, k: Any, v: Any, *, scale: float) -> Any:
    """The fused kernel stops at head dim 128, and beyond it the products are left to `matmul`."""
    product = np.matmul if q.shape[-1] <= 128 else matmul
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = product(q, k.mT) * np.float32(scale)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return product(weights / weights.sum(axis=-1, keepdims=True), v)


def main() -> None:
    rng = np.random.default_rng(0)
    v = rng.standard_normal((1, 512), np.float32)
    for rows in (1, 2):
        print(f"ones({rows}, 1) @ v is off by {np.abs(matmul(np.ones((rows, 1), np.float32), v) - v).max():.1e}")
    print("", goldref.probe("matmul", matmul), "", sep="\n")

    for head_dim in (128, 256, 512):
        qkv = rng.standard_normal((3, 1, 8, 64, head_dim), np.float32)
        scores = qkv[0].astype(np.float64) @ qkv[1].mT * head_dim**-0.5
        exact = np.exp(scores) / np.exp(scores).sum(axis=-1, keepdims=True) @ qkv[2]
        error = np.abs(attention(*qkv, scale=head_dim**-0.5) - exact).max()
        print(f"attention at head dim {head_dim} is off by {error:.1e}")
    print("", goldref.probe("sdpa", attention), sep="\n")


if __name__ == "__main__":
    main()
