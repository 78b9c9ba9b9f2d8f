"""libdevice and inline PTX, which the stock interpreter lacks altogether."""

import math
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from goldref.kernels.cuda.emulator import approximations
from goldref.kernels.cuda.emulator.approximations import INSTRUCTIONS
from goldref.kernels.cuda.emulator.handles import handle_of, numbers

_SAME_IN_NUMPY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint", "fabs", "fmod", "copysign"),
    *("isnan", "isinf", "signbit"),
)
_erfc = np.vectorize(math.erfc, otypes=[float])

#: By their names in C, functions that are computed in float64 and rounded once.
_EXACT: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "abs": np.abs,
    "pow": np.power,
    "powi": np.power,
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": _erfc,
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "nearbyint": np.rint,
    "llrint": np.rint,
    "float2int_rn": np.rint,
    "finite": np.isfinite,
    "ldexp": lambda x, exponent: np.ldexp(x, exponent.astype(np.int32)),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fma": lambda x, y, z: x * y + z,
    "fmaf_rn": lambda x, y, z: x * y + z,
    "fadd_rn": np.add,
    "fsub_rn": np.subtract,
    "fmul_rn": np.multiply,
    "fdiv_rn": np.divide,
    "frcp_rn": np.reciprocal,
    "fsqrt_rn": np.sqrt,
}

_lg2 = INSTRUCTIONS["lg2.approx.ftz.f32"]
#: Those that are one approximate instruction, and at most a change of base.
_APPROXIMATE: dict[str, Callable[..., np.ndarray]] = {
    "exp2f": INSTRUCTIONS["ex2.approx.ftz.f32"],
    "rsqrtf": INSTRUCTIONS["rsqrt.approx.ftz.f32"],
    "sqrtf": INSTRUCTIONS["sqrt.approx.ftz.f32"],
    "fast_fdividef": INSTRUCTIONS["div.approx.ftz.f32"],
    "fast_expf": approximations.flushing(approximations.exp),
    "fast_tanhf": approximations.tanh,
    "fast_log2f": _lg2,
    "fast_logf": lambda x: _lg2(x) * np.float32(math.log(2)),
}

_ONE_INSTRUCTION = re.compile(r"[\s{]*([\w.]+)\s+\$0((?:\s*,\s*\$\d+)+)\s*;[\s}]*")


def _call_libdevice(
    builder: InterpreterBuilder, library: str, path: str, symbol: str, operands: Any, result: tl.dtype, is_pure: bool
) -> TensorHandle:
    name, arrays = symbol.removeprefix("__nv_"), [numbers(x) for x in operands]
    if name in _APPROXIMATE:
        return handle_of(_APPROXIMATE[name](*arrays), result.scalar)
    # A last letter f or d names the precision.
    if function := _EXACT.get(name) or _EXACT.get(re.sub("[fd]$", "", name)):
        return handle_of(function(*(x.astype(np.float64) for x in arrays)), result.scalar)
    raise NotImplementedError(f"the emulator lacks libdevice's {name}; run this kernel on a GPU")


def _run_ptx(
    builder: InterpreterBuilder, text: str, constraints: str, operands: Any, results: Any, is_pure: bool, pack: int
) -> SimpleNamespace:
    match = _ONE_INSTRUCTION.fullmatch(text)
    if not (match and match[1] in INSTRUCTIONS and pack == 1):
        raise NotImplementedError(
            f"the emulator cannot run the inline PTX {text.strip()!r}; it knows one at a time of "
            + ", ".join(name for name in INSTRUCTIONS if ".ftz" not in name)
        )
    arrays = [operands[int(number) - 1].data.view(np.float32) for number in re.findall(r"\d+", match[2])]
    result = builder.create_bitcast(handle_of(INSTRUCTIONS[match[1]](*arrays), tl.float32), results[0])
    return SimpleNamespace(get_result=lambda index: result)


METHODS = {"create_extern_elementwise": _call_libdevice, "create_inline_asm": _run_ptx}
