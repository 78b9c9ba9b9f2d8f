"""Every public name, flag, JSON key and case id of the first release is still there."""

import pytest

from tests.released.interface import PARTS, listed, recorded

SLOW = ("bench_keys",)


@pytest.mark.parametrize("part", [pytest.param(x, marks=[pytest.mark.nightly] * (x in SLOW)) for x in PARTS])
def test_nothing_has_gone(part):
    released = set(recorded()[part])
    assert released
    assert sorted(released - set(listed(part))) == []
