"""Checks of what the kernels take from the driver: casts, elementary functions, long loops and barriers."""

import ml_dtypes
import numpy as np

from goldref.kernels.backend import SelfTestError
from goldref.kernels.vulkan.gpu import LOOP_BUDGET, THREADS, Array, Gpu

#: The relative error allowed to exp, tanh and silu: 8 ulp, of which Vulkan lets one division take 2.5.
FUNCTION_ERROR = 8 * 2.0**-23


def _require(primitive: str, inputs: Array, got: Array, expected: Array, error: float = 0.0) -> None:
    wrong = np.flatnonzero(~np.isclose(got, expected, rtol=error, atol=0, equal_nan=True))
    if wrong.size:
        first = wrong[0]
        raise SelfTestError(
            f"the Vulkan driver fails its self-test: {primitive} gave {got[first]} for {inputs[first]}, "
            f"not {expected[first]}"
        )


def _evaluate(gpu: Gpu, x: Array) -> Array:
    """Rows of x as decoded, exp(-|x|), tanh(x) and silu(x)."""
    inputs = gpu.upload(x)
    out = gpu.zeros((inputs.quads, 4, 4))
    gpu.shader("probe_functions", dtype=x.dtype.name).launch_threads(inputs.quads, x=inputs, out=out)
    return gpu.download(out).swapaxes(0, 1).reshape(4, -1)[:, : x.size]


def _check_casts(gpu: Gpu, dtype: np.dtype[np.generic]) -> None:
    """Every number of a half type widens exactly; every tie, and its two neighbours, narrows to nearest even."""
    infinity = int(np.array(np.inf, dtype).view(np.uint16))
    finite = np.arange(infinity, dtype=np.uint16).view(dtype).astype(np.float32)
    finite = finite[finite >= np.finfo(np.float32).tiny]  # Vulkan may flush the rest.
    exact = np.concatenate([finite, -finite, [0, np.inf, -np.inf, np.nan]], dtype=np.float32)
    _require(f"widening {dtype.name}", exact, _evaluate(gpu, exact.astype(dtype))[0], exact)

    ties = ((finite[:-1].astype(np.float64) + finite[1:]) / 2).astype(np.float32)
    x = np.concatenate([exact, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    out = gpu.zeros(x.shape, dtype)
    gpu.shader("narrow", dtype=dtype.name).launch_threads(out.quads, x=gpu.upload(x), out=out)
    _require(f"rounding to {dtype.name}", x, gpu.download(out).astype(np.float32), x.astype(dtype).astype(np.float32))


def _check_functions(gpu: Gpu) -> None:
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e-3, 100), np.geomspace(1e-3, 80, 2000)])
    x = np.concatenate([magnitudes, -magnitudes, [0, np.nan]], dtype=np.float32)
    _, exp, tanh, silu = _evaluate(gpu, x)
    wide = x.astype(np.float64)
    _require("exp(-|x|)", x, exp, np.exp(-np.abs(wide)), FUNCTION_ERROR)
    _require("tanh", x, tanh, np.tanh(wide), FUNCTION_ERROR)
    _require("silu", x, silu, wide / (1 + np.exp(-wide)), FUNCTION_ERROR)


def _check_control(gpu: Gpu) -> None:
    iterations = LOOP_BUDGET + 1024  # The budget leaves out the short loops before and after a kernel's main one.
    out = gpu.zeros((THREADS, 2), np.uint32, padded=False)
    gpu.shader("probe_control").launch(1, steps=gpu.upload(np.ones(iterations, np.uint32)), out=out)
    own, opposite = gpu.download(out).T
    threads = np.arange(THREADS)
    _require(f"a loop of {iterations} iterations", threads, own, threads + iterations)
    _require("an exchange across a barrier", threads, opposite, own[::-1])


def self_test(gpu: Gpu) -> None:
    import wgpu

    try:
        _check_control(gpu)
        _check_casts(gpu, np.dtype(np.float16))
        _check_casts(gpu, np.dtype(ml_dtypes.bfloat16))
        _check_functions(gpu)
    except wgpu.GPUError as error:
        raise SelfTestError(f"the Vulkan driver cannot build or run the self-test: {error}") from error
