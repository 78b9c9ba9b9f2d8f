"""Inputs that no model has. FlashAttention's own loop is wrong on them, so a failure that needs one only advises."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from goldref.conformance.sdpa.invariants import visible_keys
from goldref.judge.constants import LARGEST_REAL_SCORE
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Tamed
from goldref.reference.heads import share_heads

#: The calls of sdpa that a call is made of.
Parts = Callable[[Call, Conventions], Iterable[Call]]


def tamed(call: Call, conventions: Conventions, parts: Parts = lambda call, _: [call], keys: str = "k") -> Tamed | None:
    """For any op that is made of sdpa. `keys` is its name for k."""
    scale, causes = call["scale"], []
    if scale <= 0:
        causes.append("a scale of 0 or less")
        call = call.with_(q=call.wide("q") * np.sign(scale), scale=-scale or 1.0)
    if (
        peak := max((_leading_score(x, conventions) for x in parts(call, conventions)), default=0)
    ) > LARGEST_REAL_SCORE:
        causes.append("scores beyond 2^24")
        shift = math.ceil(math.log2(peak / LARGEST_REAL_SCORE))
        shares = {"q": shift // 2, keys: shift - shift // 2}
        call = call.with_(**{name: np.ldexp(call.wide(name), -share) for name, share in shares.items()})
    return Tamed(" and ".join(causes), call) if causes else None


def _leading_score(call: Call, conventions: Conventions) -> float:
    """The largest magnitude of a score that wins its row. A mask's own numbers, and keys that it hides, are real."""
    q, k = call.wide("q"), call.wide("k")
    with np.errstate(all="ignore"):
        if not call["scale"] * np.abs(q).sum(axis=-1).max() * np.abs(k).max() > LARGEST_REAL_SCORE:
            return 0.0  # Most calls end here, without a product that may be large.
        scores = call["scale"] * (q @ share_heads(k, q.shape[1], conventions.get("heads", "grouped")).mT)
        is_additive = "mask" in call.options and call["mask"].dtype != bool
        logits = np.where(visible_keys(call, conventions), scores + (call.wide("mask") if is_additive else 0), -np.inf)
    leading = np.take_along_axis(scores, logits.argmax(axis=-1, keepdims=True), axis=-1)
    return float(np.max(np.abs(leading), where=np.isfinite(logits.max(axis=-1, keepdims=True)), initial=0.0))
