"""Each reported fault is real on its trigger, and is all that is wrong there."""

import numpy as np
import pytest

import goldref

from .subjects.reported import REPORTED

#: Judged against the twin, since a reference may lack them.
TWIN_ONLY = {"padding_mask", "gate_function"}

each = pytest.mark.parametrize("entry", REPORTED, ids=lambda entry: entry.name)


def judge(entry, kernel):
    if entry.earlier:
        arrays, options = entry.earlier()
        kernel(*arrays, **options)
    given, options = entry.trigger()
    result = kernel(*given, **options)
    arrays, options = entry.trigger()
    assert all(map(np.array_equal, given, arrays)), "an input changed"
    if TWIN_ONLY & options.keys():
        right = entry.twin()(*arrays, **options)
        got, right = (np.float32(x[0] if isinstance(x, tuple) else x) for x in (result, right))
        np.testing.assert_allclose(got, right, atol=2e-5, rtol=2e-5)
    else:
        goldref.assert_conforms(entry.op, arrays, result, diagnose=False, **options, **entry.declarations)


def test_names_and_reports_are_distinct():
    assert len({entry.name for entry in REPORTED}) == len({entry.report for entry in REPORTED}) == 120


@each
def test_the_fault_fails_on_its_trigger(entry):
    with pytest.raises(AssertionError):
        judge(entry, entry.build())


@each
def test_the_twin_passes_there(entry):
    # An inconclusive trigger fails here, so it cannot pass for a caught fault above.
    if TWIN_ONLY & entry.trigger()[1].keys():
        arrays, options = entry.trigger()
        options = {name: value for name, value in options.items() if name not in TWIN_ONLY}
        goldref.assert_conforms(entry.op, arrays, entry.twin()(*arrays, **options), **options)
    else:
        judge(entry, entry.twin())
