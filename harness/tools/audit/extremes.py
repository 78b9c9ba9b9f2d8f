"""The largest numbers in a tensor, and which of them are only a mask."""

from typing import Any

import ml_dtypes
import numpy as np

from goldref.reference.formats import FLOAT_FORMATS, Array

#: Masks hold their dtype's lowest number, less what was added to it; or minus a billion.
_NEARLY, _CUSTOMARY_MASK = 0.99, -1e9


def _comparable(x: Array) -> Array:
    """NumPy's reductions are slow on narrower floats."""
    return x if x.itemsize >= 4 else x.astype(np.float32)


def is_mask(x: Any, dtype: str) -> Any:
    """Whether numbers of this dtype stand for minus infinity."""
    return x <= max(-_NEARLY * float(ml_dtypes.finfo(dtype).max), _CUSTOMARY_MASK)


def has_poison(x: Array) -> bool:
    """Whether it holds a NaN or plus infinity."""
    return x.dtype.name in FLOAT_FORMATS and not _comparable(x).max(initial=0) < np.inf


def lowest(x: Array) -> float:
    return float(_comparable(x).min(initial=0))


def peak(x: Array, dtype: str) -> float:
    """The largest finite magnitude that is no mask, in a model of this dtype."""
    wide = _comparable(x)
    low, high = float(wide.min(initial=0)), float(wide.max(initial=0))
    if high < np.inf and not is_mask(low, dtype):
        return max(-low, high)
    return float(np.abs(wide).max(initial=0, where=np.isfinite(wide) & ~is_mask(wide, dtype)))
