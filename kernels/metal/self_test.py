"""Checks the primitives that the kernels rely on, on the GPU or in the emulator, with probe.metal."""

import math

import ml_dtypes
import mlx.core as mx
import numpy as np

from goldref.kernels.backend import SelfTestError
from goldref.kernels.metal.launch import Launcher, Output

_ITERATIONS = 70_001

# Ties that round down and up in each half type, float16's subnormals and the edge of its range.
_HARD_CASTS = (1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 2**-24, 2**-25, -3 * 2**-25, 3e-5, 65519, 0)


def check_primitives(launch: Launcher) -> None:
    """Raise SelfTestError, naming each primitive that gives a wrong answer."""
    constants = launch.shader("probe").constants
    threads, lanes = constants["THREADS"], constants["LANES"]
    rng = np.random.default_rng(0)
    reals = np.concatenate([_HARD_CASTS, rng.standard_normal(threads - len(_HARD_CASTS))]).astype(np.float32)
    # Wider than a half type, and narrow enough that every sum of products is exact in float32.
    integers = np.concatenate([rng.integers(-(2**13), 2**13, 64), rng.integers(-128, 128, 64)]).astype(np.float32)
    by_simdgroup = integers.reshape(-1, lanes)
    a, b = integers.reshape(2, 8, 8)

    # In the order of the probe's rows.
    expected = {
        "a threadgroup barrier": integers[::-1],
        "a cast to float16": reals.astype(np.float16)[::-1],
        "a cast to bfloat16": reals.astype(ml_dtypes.bfloat16)[::-1],
        "simd_sum": by_simdgroup.sum(axis=1).repeat(lanes),
        "simd_max": by_simdgroup.max(axis=1).repeat(lanes),
        "simd_min": by_simdgroup.min(axis=1).repeat(lanes),
        "simd_shuffle_xor": integers[np.arange(threads) ^ 8],
        "a simdgroup matrix product": np.tile((a @ b + a).ravel(), 2),
        "a long loop": _ITERATIONS,
        "exp of -inf and of 0": 1,
        "inf - inf": math.nan,
        "tanh of a tiny number": 1,
    }
    tolerance = {"tanh of a tiny number": 5 * 2**-23}  # What Metal's specification allows. The rest are exact.
    try:
        results, _, _ = launch(
            "probe",
            (1, 1, 1),
            reals=mx.array(reals),
            integers=mx.array(integers),
            iterations=_ITERATIONS,
            tiny=2.0**-40,
            infinite=math.inf,
            results=Output((len(expected), threads)),
            halves=Output((threads,), mx.float16),
            brains=Output((threads,), mx.bfloat16),
        )
        mx.eval(results)
    except RuntimeError as error:
        raise SelfTestError(f"The Metal self-test did not build or run: {error}") from error
    wrong = [
        name
        for (name, answer), row in zip(expected.items(), np.array(results), strict=True)
        if not np.allclose(row, np.asarray(answer, np.float32), rtol=tolerance.get(name, 0), atol=0, equal_nan=True)
    ]
    if wrong:
        raise SelfTestError(f"The Metal self-test got wrong answers from: {'; '.join(wrong)}")
