"""The log-sum-exp that attention kernels return beside their output, and the ways in which libraries write it."""

import math
from types import MappingProxyType

import numpy as np

from goldref.ops.op import Conventions
from goldref.reference.formats import Array, widen

#: `lse_empty` is what a row holds that sees no key and has no sink.
CONVENTIONS = MappingProxyType({"lse_base": ("e", "2"), "lse_empty": ("-inf", "+inf", "unspecified")})


def canonical_lse(lse: Array, conventions: Conventions) -> Array:
    """In base e, and with minus infinity where the kernel has the infinity that it declares."""
    if conventions.get("lse_base") == "2":
        lse = widen(lse) * math.log(2)
    return np.where(np.isinf(lse), -lse, lse) if conventions.get("lse_empty") == "+inf" else lse


def excusing_empty_rows(lse: Array, empty: Array, sinks: Array | None, conventions: Conventions) -> Array:
    """With the right answer in the `empty` rows, if the kernel promises nothing there. `sinks` broadcasts to `lse`.

    A kernel that gives the mean of V has a finite stand-in for minus infinity, and its LSE shows that.
    """
    if conventions.get("empty_rows") == "unspecified":
        return np.where(empty, -np.inf if sinks is None else sinks, lse)
    is_free = conventions.get("lse_empty") == "unspecified" or conventions.get("empty_rows") == "mean"
    return np.where(empty, -np.inf, lse) if is_free and sinks is None else lse
