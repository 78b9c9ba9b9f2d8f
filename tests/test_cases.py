"""The cases themselves: their ids, their coverage and their inputs."""

import re

import pytest

from goldref.ops.case import KINDS
from goldref.ops.draw import Draw
from goldref.registry import OPS, load_op

from .subjects.faults import FAULTS


@pytest.mark.parametrize("op", OPS)
def test_ids_are_unique_and_safe_in_a_shell_a_glob_and_a_file_name(op):
    names = [case.name for case in load_op(op).cases("huge")]
    assert len({name.lower() for name in names}) == len(names)
    assert [name for name in names if not re.fullmatch(r"[\w.+-]+", name)] == []


def test_the_quick_tier_hunts_every_kind_and_every_kind_has_planted_faults():
    assert {case.kind for op in OPS for case in load_op(op).cases()} == set(KINDS)
    assert {fault.kind for fault in FAULTS} == {*KINDS, "cheat"} - {"ordinary"}


@pytest.mark.parametrize("op", OPS)
def test_the_full_tier_adds_to_the_quick_one(op):
    assert set(load_op(op).cases("quick")) < set(load_op(op).cases("full"))


@pytest.mark.parametrize("op", OPS)
def test_inputs_depend_on_the_id_and_the_seed(op):
    (case,) = (case for case in load_op(op).cases() if case.name in ("normal", "ordinary"))
    (twin,) = (case for case in load_op(op).cases("full") if case.name in ("normal-draw2", "ordinary-draw2"))
    first, again, reseeded, renamed = (
        x.build("float16", seed).fingerprint for x, seed in ((case, 1), (case, 1), (case, 2), (twin, 1))
    )
    assert first == again
    assert len({first, reseeded, renamed}) == 3


def test_the_random_stream_never_changes():
    """Stored goldens and exports were made from it."""
    draw = Draw("sdpa/normal", 7, "float32")
    found = [*draw.normal(2).tolist(), *draw.uniform(1).tolist(), *draw.permutation(4).tolist()]
    assert found == [-0.9948858027891233, 1.7197403068861068, 0.8540473683530497, 2, 3, 1, 0]


def test_the_quick_ways_to_draw_leave_the_stream_as_it_was():
    quick, slow = (Draw("moe/normal", 7, "float32") for _ in range(2))
    quick.skip_normal(3, 5)
    slow.normal(3, 5)
    assert quick.random_bytes(4, 9).tolist() == slow.integers(4, 9, low=0, high=255).tolist()
