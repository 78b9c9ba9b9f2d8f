"""The shortcuts for small experts and for many preferences change no bit of a draw, and no choice."""

import numpy as np
import pytest

from goldref.kernels.cpu.moe import moe as kernel
from goldref.reference import visits
from goldref.reference.admitted import admitted
from goldref.reference.arithmetic import Arithmetic, PeakArithmetic, TroughArithmetic
from goldref.reference.precision import Precision
from goldref.reference.routing import top_experts
from goldref.registry import load_op

OP = load_op("moe")


def built(name, dtype="bfloat16"):
    return next(case for case in OP.cases() if case.name == name).build(dtype, 0)


def with_repeated_and_remote_experts(dtype):
    call = built("given-routing-with-gpt-oss", dtype)
    ids = np.random.default_rng(0).integers(-1, 4, call["topk_ids"].shape, np.int32)
    ids[0], ids[1] = -1, 2
    return call.with_(topk_ids=ids)


def all_that_is_drawn(call):
    draws = [
        OP.reference(series.arithmetic(series.precision, call.dtype, draw), call, None, form)[0].tobytes()
        for series in admitted(Precision(), call.dtype)
        for draw, form in enumerate(OP.forms)
    ]
    peaks, troughs = PeakArithmetic(), TroughArithmetic()
    for ar in (peaks, troughs):
        OP.reference(ar, call)
    return draws, [*peaks.peaks.values(), *troughs.troughs.values()]


@pytest.mark.parametrize("name", ["normal-many-experts", "positive-many-chosen", "mxfp4-with-gpt-oss", None])
def test_experts_at_once_draw_what_they_draw_one_at_a_time(monkeypatch, name):
    call = built(name) if name else with_repeated_and_remote_experts("bfloat16")
    assert len(list(visits.visits(np.array([[0, 1]]), (1, 1)))) == 1
    draws, extremes = all_that_is_drawn(call)
    monkeypatch.setattr(visits, "_MOST_EACH", 0)
    assert len(list(visits.visits(np.array([[0, 1]]), (1, 1)))) == 2
    assert all_that_is_drawn(call) == (draws, pytest.approx(extremes))


@pytest.mark.parametrize("name", ["normal-aligned", None])
def test_an_experts_tokens_in_several_visits_draw_what_they_draw_in_one(monkeypatch, name):
    call = built(name) if name else with_repeated_and_remote_experts("bfloat16")
    monkeypatch.setattr(visits, "_MOST_EACH", 0)
    draws, extremes = all_that_is_drawn(call)
    monkeypatch.setattr(visits, "_MOST_AT_A_TIME", 3 * (call["x"].shape[1] + 2 * call["w_up"].shape[1]))
    monkeypatch.setattr(visits, "_REUSE", 0)
    assert len(list(visits.visits(np.zeros((7, 1)), (1, visits._MOST_AT_A_TIME // 3)))) == 3
    assert all_that_is_drawn(call) == (draws, pytest.approx(extremes))


@pytest.mark.parametrize("is_all_remote", [False, True])
def test_a_slot_counts_each_time_that_it_names_an_expert(is_all_remote):
    call = with_repeated_and_remote_experts("float32")
    call = call.with_(topk_ids=np.full_like(call["topk_ids"], -1)) if is_all_remote else call
    one_rank = (
        call.with_(top_k=1, **{name: call[name][:, [rank]] for name in ("topk_ids", "topk_weights")})
        for rank in range(call["top_k"])
    )
    expected = sum(OP.reference(Arithmetic(), x)[0] for x in one_rank)
    assert not expected[0].any()
    assert expected[1].all() != is_all_remote
    assert np.allclose(OP.reference(Arithmetic(), call)[0], expected, 1e-12, 1e-12)
    assert np.allclose(kernel(*call.arrays.values(), **call.options), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("top_k", [1, 8])
@pytest.mark.parametrize("odd", [0.0, np.inf, -np.inf, np.nan])
def test_many_preferences_are_ranked_as_a_stable_sort_ranks_them(top_k, odd):
    preferences = np.random.default_rng(0).integers(5, size=(300, 16)).astype(np.float32)
    preferences[7, :12] = odd
    before = preferences.tobytes()
    assert np.array_equal(top_experts(preferences, top_k), np.argsort(-preferences, kind="stable")[:, :top_k])
    assert preferences.tobytes() == before
