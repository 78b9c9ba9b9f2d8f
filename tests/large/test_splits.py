"""The blocks of a call, put together, are the call."""

import numpy as np
import pytest

from goldref.declare import declare
from goldref.judge.parts import Cut
from goldref.judge.tiling import Tiling, starts
from goldref.ops.call import Call, runs
from goldref.ops.registry import load_op
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.precision import Precision
from goldref.reference.rounded import RoundedArithmetic

from .forcing import in_blocks

SPLIT_OPS = ("matmul", "sdpa", "delta_rule", "moe", "polar_express", "gdn_layer", "kda", "scaled_matmul")


def varied_calls(op):
    """Of the small cases, the largest with each set of options and of batch axes."""
    chosen = {}
    for case in sorted(op.cases(), key=lambda case: case.sizes.work):
        if case.sizes.work < 1e6 and case.repeats == 1:
            batches = tuple(x for x in case.sizes if isinstance(x, tuple))
            chosen[frozenset(case.options), batches, case.kind in ("routing", "mapping")] = case
    calls = [case.build(case.dtypes[0], 0) for case in chosen.values()]
    assert {name for call in calls for name in call.options} >= set(op.features)
    return calls


def every_convention(op):
    return [{}, *({name: x} for name in op.formula_conventions for x in op.conventions[name][1:])]


def assert_blocks_make_the_whole(op, call, conventions):
    whole, tiling = op.reference(Arithmetic(), call, conventions), Tiling(op, call, conventions)
    split, visits = tiling.split, [np.zeros(x.shape, int) for x in whole]
    for box in tiling.blocks():
        found = zip(whole, visits, split.regions(box), split.exact(box, split.cut(box)), strict=True)
        for expected, seen, region, x in found:
            size = np.max(np.abs(expected), where=np.isfinite(expected), initial=0)
            np.testing.assert_allclose(x, expected[region], rtol=1e-7, atol=1e-9 * size, err_msg=f"{call} {box}")
            seen[region] += 1
    assert all((seen == 1).all() for seen in visits)
    return len(tiling.blocks())


@pytest.mark.parametrize("name", SPLIT_OPS)
def test_every_option_and_convention_survives_the_split(name):
    op = load_op(name)
    conventions = every_convention(op)
    counts = []
    for index, call in enumerate(varied_calls(op)):
        with in_blocks(held=Tiling(op, call, {}).cost.held / 6):
            turn = conventions[1:][index % (len(conventions) - 1)] if conventions[1:] else {}
            counts += [assert_blocks_make_the_whole(op, call, x) for x in ({}, turn)]
    assert max(counts) > 2


@pytest.mark.parametrize("conventions", every_convention(load_op("sdpa")), ids=str)
@pytest.mark.parametrize(("queries", "keys"), [(70, 37), (37, 70)])
@pytest.mark.parametrize("band", [{"causal": True}, {"window": (9, 3)}, {"causal": True, "window": (5, 2)}], ids=str)
def test_a_block_of_queries_keeps_its_band_and_its_key_head(conventions, queries, keys, band):
    random = np.random.default_rng(0)
    q, (k, v) = random.normal(size=(2, 6, queries, 4)), random.normal(size=(2, 2, 2, keys, 4))
    call = Call("float32", {"q": q, "k": k, "v": v}, {"scale": 0.5, **band})
    for held in (2**13, 2**17):
        with in_blocks(held):
            assert assert_blocks_make_the_whole(load_op("sdpa"), call, conventions) > 1


@pytest.mark.parametrize("quantization", [None, "Q4_K"])
def test_a_long_inner_dimension_is_taken_a_piece_at_a_time(quantization):
    op = load_op("matmul")
    case = next(x for x in op.cases() if x.options.get("quantization") == quantization and x.kind == "ordinary")
    with in_blocks():
        assert_blocks_make_the_whole(op, case.resized(M=3, N=5, K=4864).build("float32", 0), {})


@pytest.mark.parametrize("offsets", [(0, 700), (0, 0, 3, 3, 600, 640, 700, 700)], ids=str)
def test_a_draw_on_late_tokens_has_the_errors_of_those_before(offsets):
    op = load_op("delta_rule")
    call = op.cases()[0].resized(B=1, T=700, Hk=1, Hv=1, K=8, V=8).build("bfloat16", 0)
    states = np.random.default_rng(0).normal(size=(len(offsets) - 1, 1, 8, 8)).astype(np.float32)
    call = call.with_(cu_seqlens=np.array(offsets), initial_state=states)
    split = op.split(call, {})
    whole = op.reference(RoundedArithmetic(Precision(), "bfloat16", 0), call, form="chunked-64")
    for box in ((slice(0, 1), span) for span in (slice(0, 600), slice(530, 700), slice(600, 700))):
        drawn = split.reference(RoundedArithmetic(Precision(), "bfloat16", 0), box, split.cut(box), "chunked-64")
        for x, expected, region in zip(drawn, whole, split.regions(box), strict=True):
            np.testing.assert_allclose(x, expected[region], rtol=1e-6, atol=1e-9)
    with in_blocks():
        assert assert_blocks_make_the_whole(op, call, {}) > 2


@pytest.mark.parametrize("name", SPLIT_OPS)
def test_each_element_lies_in_the_part_that_is_drawn_for_it(name):
    subject, random = declare(name, lambda *arrays, **options: None), np.random.default_rng(0)
    for call in varied_calls(subject.op)[::4]:
        outputs = tuple(np.zeros(spec.shape) for spec in subject.op.outputs(call))
        with in_blocks(held=Tiling(subject.op, call, {}).cost.held / 3, work=1):
            tiling = Tiling(subject.op, call, {})
            block = Cut(subject, tiling, tiling.blocks()[-1], outputs)
            for index, x in enumerate(block.outputs):
                places = block.places(index, np.arange(x.size))
                for place in random.choice(places, 3) if x.size else ():
                    element = tuple(map(int, np.unravel_index(place, outputs[index].shape)))
                    part = Cut(subject, tiling, tiling.part_at(index, element, block.box), outputs)
                    assert place in (inside := set(part.places(index, np.arange(part.outputs[index].size))))
                    assert inside <= set(places)


def test_finer_tiles_nest_in_coarser_ones():
    for size in range(1, 700):
        for step in (2, 8, 64, 128):
            assert set(starts(size, 2 * step)) <= set(starts(size, step))


def test_runs_are_short_and_in_order():
    x = np.arange(2 * 3 * 700_001, dtype=np.int32).reshape(3, 2, -1).swapaxes(0, 1)
    assert max(run.size for run in runs(x)) <= 1 << 20
    assert np.array_equal(np.concatenate(list(runs(x))), x.ravel())


@pytest.mark.parametrize("name", SPLIT_OPS)
def test_quick_cases_are_judged_whole(name):
    op = load_op(name)
    for case in sorted(op.cases(), key=lambda case: -case.sizes.work)[:5]:
        assert not Tiling(op, case.build(case.dtypes[0], 0), {}).is_large
