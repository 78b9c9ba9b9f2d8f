"""Every public name, flag, JSON key and case id of the first release is still there."""

import pytest

from tests.released.interface import PARTS, listed, recorded


@pytest.mark.parametrize("part", PARTS)
def test_nothing_has_gone(part):
    released = set(recorded()[part])
    assert released
    assert sorted(released - set(listed(part))) == []
