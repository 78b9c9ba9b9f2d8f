"""Confirming a gross error late in a recurrence, without running every form through every earlier token."""

from collections.abc import Iterable

import numpy as np

from goldref.judge.budget import Budget
from goldref.judge.constants import FIRST_DRAWS, FORGOTTEN, HOPELESS
from goldref.judge.parts import Parts
from goldref.reference.formats import Array

#: No error within this many times its limit fails before it has had every draw.
GROSS = HOPELESS[-1][1]


def hopeless_limits(
    whole: Parts, recents: Iterable[Parts], name: str, errors: Array, least: Array, most_draws: int
) -> Array | None:
    """The limits of these rows if one is hopelessly over, and None if only full draws on `whole` can tell.

    `recents` are the same rows, from ever more of the latest tokens alone. All that earlier tokens add to a row is
    taken off its error, since rounding them should cost no more. But rounding may outlast what was rounded, as when a
    huge value is overwritten, so the first draws are made on every token too.
    """
    position, worst = whole.position(name), np.argmax(errors / least)
    for recent in recents:
        left_out = recent.targets[position].errors(whole.targets[position].exact).rows
        if left_out[worst] <= FORGOTTEN * errors[worst]:
            break
    else:
        return None
    least = np.maximum(least, whole.budgets(FIRST_DRAWS, later_draws=0)[position].rows)

    def against(budgets: list[Budget]) -> tuple[Array | None, float]:
        limits = np.maximum(budgets[position].rows, least)
        ratio = float(np.max((errors - left_out) / limits))
        return limits if ratio > GROSS else None, ratio

    return recent.settle(against, most_draws, enough=GROSS)
