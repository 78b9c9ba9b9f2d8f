"""Small NumPy matmuls, right and wrong."""

import os
from pathlib import Path

import numpy as np


def right(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)


def wrong_at_three_rows(a, b):
    return right(a, b) * (2 if a.shape[-2] == 3 else 1)


def raising_at_three_rows(a, b):
    if a.shape[-2] == 3:
        raise RuntimeError("three rows")
    return right(a, b)


def through_half(a, b):
    return right(a.astype(np.float16).astype(a.dtype), b.astype(np.float16).astype(b.dtype))


def declining(a, b):
    raise NotImplementedError("not today")


def declining_three_rows(a, b):
    return (declining if a.shape[-2] == 3 else right)(a, b)


def taking_one_shape(a, b):
    return (right if a.shape[-2:] == (2, 64) else declining)(a, b)


def wandering(a, b):
    Path("elsewhere").mkdir(exist_ok=True)
    os.chdir("elsewhere")
    return right(a, b)
