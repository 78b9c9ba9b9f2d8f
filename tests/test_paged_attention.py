"""paged_attention: its reference, its inputs, its conventions, and calls of a user's own."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

import goldref
from goldref.conformance.paged_attention.op import OP
from goldref.conformance.paged_attention.sequences import as_sdpa, live_entries, live_slots
from goldref.declare import declare
from goldref.judge import constants
from goldref.judge.trial import examine
from goldref.kernels.cpu.paged_attention import paged_attention
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import widen

from .subjects.faults import paged_attention as faults
from .subjects.plain.paged_attention import PagedAttention
from .subjects.reported.serving import paged_attention as reported


def built(name, dtype="float32"):
    return OP.case_named(name).build(dtype, 0)


def answered(call):
    return paged_attention(*call.arrays.values(), **call.options)


class TestReference:
    @pytest.mark.parametrize(
        "name",
        [
            "x-causal+left-window+softcap+fp8+grouped+shared-pages",
            pytest.param("normal-causal", marks=pytest.mark.nightly),
        ],
    )
    def test_it_is_that_of_jaxs_ragged_paged_attention(self, name):
        theirs = pytest.importorskip("jax.experimental.pallas.ops.tpu.ragged_paged_attention")
        call = built(name)
        q, k, v, table, lengths, offsets = call.arrays.values()
        cache = np.stack([k, v], axis=3).reshape(*k.shape[:2], -1, k.shape[3])
        options = {"sm_scale": call["scale"], "soft_cap": call.options.get("softcap")}
        options |= {x: call.options.get(x) for x in ("k_scale", "v_scale")}
        options["sliding_window"] = call["window"][0] + 1 if "window" in call.options else None
        expected = partial(
            theirs.ref_ragged_paged_attention, q, cache, lengths, table, offsets, np.int32([len(table)]), **options
        )
        np.testing.assert_allclose(
            OP.reference(Arithmetic(), call)[0], pytest.importorskip("jax").jit(expected)(), atol=3e-6
        )

    def test_the_output_and_the_lse_are_torchs_on_each_sequence(self):
        torch = pytest.importorskip("torch")
        call = built("golden-idle-lse")
        q, k, v, table, lengths, offsets = call.arrays.values()
        out, lse = OP.reference(Arithmetic(), call)
        for pages, length, rows in zip(table, lengths, map(slice, offsets, offsets[1:]), strict=False):
            if rows.stop > rows.start:
                keys, values = (np.stack([x[pages[t // 4], t % 4] for t in range(length)]) for x in (k, v))
                dense = (torch.from_numpy(widen(x)).transpose(0, 1)[None] for x in (q[rows], keys, values))
                theirs = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*dense, scale=call["scale"])
                for x, y in zip((out, lse), theirs, strict=True):
                    np.testing.assert_allclose(x[rows], y[0].transpose(0, 1), atol=1e-13)

    def test_a_row_that_sees_no_key_is_zero_and_has_no_weight(self):
        call = built("empty-rows-lse-decode")
        (out, lse), is_empty = OP.reference(Arithmetic(), call), call["seq_lens"] == 0
        assert is_empty.any()
        assert not out[is_empty].any()
        assert np.array_equal(lse == -np.inf, np.broadcast_to(is_empty[:, None], lse.shape))


class TestInputs:
    def test_every_unused_slot_is_nan_and_every_entry_of_the_table_is_a_page(self):
        for case in [x for x in OP.cases() if x.work < 3e5][::3]:
            call = case.build("bfloat16", 1)
            OP.validate(call)
            assert 0 <= call["block_table"].min() <= call["block_table"].max() < len(call["k_cache"])
            for name in ("k_cache", "v_cache"):
                assert np.array_equal(np.isnan(call.wide(name)).all(axis=(2, 3)), ~live_slots(call)), case.name

    def test_cases_have_what_their_names_say(self):
        assert not (built("P16-full-last-pages")["seq_lens"] % 16).any()
        assert (built("P256-one-token-last-pages")["seq_lens"] % 256 == 1).all()
        assert {*np.diff(built("idle-sequences-decode")["cu_seqlens_q"])} == {0, 1}
        assert len(built("as-many-queries-as-sequences")["q"]) == 6
        for name, has in {
            "pages-65579": lambda x: x.max() > 2**16,
            "shared-pages-mixed": lambda x: len({*x}) < len(x),
        }.items():
            assert has(built(name)["block_table"][live_entries(built(name))]), name

    def test_a_kernel_that_only_decodes_gets_one_query_for_every_sequence(self):
        def decode(q, k_cache, v_cache, block_table, seq_lens, cu_seqlens_q, *, scale):
            assert k_cache.shape[1] == 16
            return paged_attention(q, k_cache, v_cache, block_table, seq_lens, np.arange(len(q) + 1), scale=scale)

        cases = ["normal", "idle-sequences-[dm]*", "as-many-*", "padded-batch", "P3-*", "empty-rows-mixed"]
        report = goldref.check("paged_attention", decode, cases=cases, limits={"Lq": 1, "P": 16})
        assert report.counts == {"pass": 9}


def csr(q, k_cache, v_cache, qo_indptr, kv_indptr, kv_indices, last_page_len, *, scale, return_lse=False):
    pages = [kv_indices[start:stop] for start, stop in pairwise(kv_indptr)]
    lengths = (np.diff(kv_indptr) - 1) * k_cache.shape[1] + last_page_len
    table = np.stack([np.resize(x, len(kv_indices)) for x in pages])
    return paged_attention(q, k_cache, v_cache, table, lengths, qo_indptr, scale=scale, return_lse=return_lse)


def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, *, scale):
    table = cu_seqlens_k[:-1, None] + np.arange(len(k))
    return paged_attention(q, k[:, None], v[:, None], table, np.diff(cu_seqlens_k), cu_seqlens_q, scale=scale)


def heads_first(kernel):
    return lambda q, k, v, *index, scale: kernel(q, k.swapaxes(1, 2), v.swapaxes(1, 2), *index, scale=scale)


def key_slice(q, k_cache, v_cache, *index, scale):
    return paged_attention(q, k_cache, k_cache[..., : v_cache.shape[-1]], *index, scale=scale)


def latent(q, cache, block_table, seq_lens, cu_seqlens_q, *, scale):
    return paged_attention(q, cache, cache[..., :512], block_table, seq_lens, cu_seqlens_q, scale=scale)


def always_causal(*arrays, scale):
    return paged_attention(*arrays, scale=scale, causal=True)


def only_causal(*arrays, scale, causal=False):
    assert causal
    return always_causal(*arrays, scale=scale)


def with_lse(change):
    def kernel(*arrays, scale, return_lse=False):
        out, lse = paged_attention(*arrays, scale=scale, return_lse=True)
        return (out, change(lse)) if return_lse else out

    return kernel


KERNELS = [
    (csr, {"index": "csr"}),
    (varlen, {"index": "varlen"}),
    (heads_first(paged_attention), {"cache": "HND"}),
    (heads_first(csr), {"index": "csr", "cache": "HND"}),
    (key_slice, {"values": "key-slice"}),
    (latent, {"values": "latent"}),
    (always_causal, {"causality": "built-in"}),
    (only_causal, {"causality": "required"}),
    (with_lse(lambda x: x / math.log(2)), {"lse_base": "2"}),
    (with_lse(lambda x: x.T), {"lse_layout": "HT"}),
    (with_lse(lambda x: x.T / math.log(2)), {"lse_layout": "HT", "lse_base": "2"}),
    (with_lse(lambda x: np.where(np.isinf(x), np.inf, x).T), {"lse_layout": "HT", "lse_empty": "+inf"}),
]
each_convention = pytest.mark.parametrize(
    ("kernel", "conventions"), KERNELS, ids=["+".join(x.values()) for _, x in KERNELS]
)
FEW = ["golden-normal", "normal", "lse", "empty-rows-lse-mixed", "empty-rows-decode", "P8-full-last-pages"]


class TestConventions:
    @each_convention
    def test_a_declared_one_passes(self, kernel, conventions):
        cases = [*FEW, "merged-halves-decode", "views-permuted", "each-sequence-is-sdpa"]
        report = goldref.check("paged_attention", kernel, cases=cases, conventions=conventions, diagnose=False)
        assert report.passed, report

    @each_convention
    def test_an_undeclared_one_is_diagnosed(self, kernel, conventions):
        report = goldref.check("paged_attention", kernel, cases=FEW)
        assert {x.kind for x in report.diagnoses} == {"convention"}, report
        assert any(f"conventions={conventions!r}" in str(x) for x in report.diagnoses), report

    @pytest.mark.parametrize(("kernel", "conventions"), KERNELS[:6])
    def test_tensors_are_taken_by_position(self, kernel, conventions):
        call = OP.to_kernel(built("mla-causal").without("causal"), conventions)
        arrays, out = tuple(call.arrays.values()), kernel(*call.arrays.values(), **call.options)
        goldref.assert_conforms("paged_attention", arrays, out, conventions=conventions, **call.options)
        with pytest.raises(AssertionError, match="over its budget"):
            goldref.assert_conforms(
                "paged_attention", arrays, -out, conventions=conventions, diagnose=False, **call.options
            )

    @pytest.mark.nightly
    def test_a_kernel_that_needs_finite_slots_may_say_so(self):
        check = {"op": "paged_attention", "kernel": faults.UnusedSlotsTimesZero(), "cases": ["normal", "fp8"]}
        assert "unused_slots = finite" in str(goldref.check(**check).diagnoses[0])
        assert goldref.check(**check, conventions={"unused_slots": "finite"}).passed

    @pytest.mark.nightly
    def test_that_excuses_no_slot_with_a_weight(self):
        kernel, conventions = faults.LongestLengthForEverySequence(), {"unused_slots": "finite"}
        report = goldref.check("paged_attention", kernel, cases="normal-decode", conventions=conventions)
        assert "takes the longest of seq_lens" in str(report.diagnoses[0])


def test_a_nan_in_an_empty_row_is_no_advisory():
    cases = ["empty-rows-decode", "empty-rows-lse-decode"]
    report = goldref.check("paged_attention", faults.MergeOfEmptySplitsIsNan(), cases=cases, diagnose=False)
    assert [(x.verdict, bool(x.advisory)) for x in report.results] == [("fail", False)] * 2


@pytest.mark.parametrize(
    ("limits", "case", "why"),
    [
        ({"D": 128, "P": "multiple of 256"}, "pages-65579", "cannot keep its limit"),
        ({"D": 576, "Dv": 512}, "edge-Lk4097", "too large to judge"),
    ],
)
def test_a_case_that_limits_make_too_large_is_unsupported(limits, case, why, monkeypatch):
    for name in ("WHOLE_HELD", "MOST_HELD"):
        monkeypatch.setattr(constants, name, 2.0**22)
    report = goldref.check("paged_attention", paged_attention, limits=limits, cases=["normal", case])
    assert [x.verdict for x in report.results] == ["pass", "unsupported"]
    assert why in report.results[1].message


def test_real_pages_still_meet_page_numbers_beyond_16_bits():
    subject = declare("paged_attention", paged_attention, limits={"D": 128, "P": 16})
    assert subject.fitted(OP.case_named("pages-65579")).sizes.D == 128


def test_a_nan_from_an_unused_slot_is_not_called_an_empty_split():
    report = goldref.check("paged_attention", reported.OffsetsIgnorePagePadding(), cases="normal-decode")
    assert "right on each of its sequences alone" in str(report.diagnoses[0])


def test_a_fault_without_causal_is_not_put_down_to_requiring_it():
    cases = ["normal", "normal-decode", "window-both-ways-many-tiles"]
    report = goldref.check("paged_attention", reported.SplitsSizedForCausalWindow(), cases=cases)
    assert [x.kind for x in report.diagnoses] == ["shape"]


def test_an_epsilon_in_the_denominator_is_measured():
    class Padded(PagedAttention):
        def average(self, weights, v, total):
            return super().average(weights, v, total + np.float32(1e-5))

    report = goldref.check("paged_attention", Padded(), cases=["normal", "normal-decode"])
    assert [x.claim for x in report.diagnoses] == ["it adds about 1e-05 to the softmax's denominator"]


class TestInvariants:
    @pytest.mark.parametrize(("kernel", "passes"), [(reported.Serving, True), (reported.LoadsExpiredValues, False)])
    def test_expired_pages_hold_nan_only_if_declared(self, kernel, passes):
        check = partial(goldref.check, "paged_attention", kernel(), cases="pages-behind-window-*", diagnose=False)
        assert check().passed
        assert check(conventions={"expired_pages": "any"}).passed == passes

    def test_bits_that_depend_on_where_pages_lie_fail(self):
        class InOrderOfAddress(PagedAttention):
            def slots(self, pages, length):
                pages, slots = super().slots(pages, length)
                return pages[order := np.argsort(pages, kind="stable")], slots[order]

        report = goldref.check(
            "paged_attention", InOrderOfAddress(), cases=["normal", "moved-pages-mixed"], diagnose=False
        )
        assert [x.check for x in report.results] == [None, "relation"]

    def test_halves_are_merged_and_each_sequence_is_judged(self):
        subject = declare("paged_attention", paged_attention)
        *halves, whole = examine(subject, OP.case_named("merged-halves"), "float32", 0).checks
        assert np.array_equal(sum(x.call["seq_lens"] for x in halves), whole.call["seq_lens"])
        assert all(x.call["seq_lens"].all() for x in halves)
        assert [x.output for x in whole.results if 0 < x.ratio < 1] == ["out", "lse"]
        _, *alone = examine(subject, OP.case_named("each-sequence-is-sdpa"), "float32", 0).checks
        assert len(alone) == 8
        for check in alone:
            (dense,) = as_sdpa(check.call, {})
            arrays = [x.astype(np.float32) for x in (*dense.arrays.values(), check.outputs[0].swapaxes(0, 1)[None])]
            goldref.assert_conforms("sdpa", arrays[:3], arrays[3], scale=dense["scale"])


class TestOwnCalls:
    @pytest.mark.parametrize(
        ("change", "words"),
        [
            (lambda x: {"seq_lens": x["seq_lens"] + 99}, "all that block_table has room for"),
            (lambda x: {"block_table": x["block_table"] - 1}, "a sequence has page -1"),
            (lambda x: {"cu_seqlens_q": x["cu_seqlens_q"][::-1]}, "cu_seqlens_q must rise from 0"),
            (lambda x: {"cu_seqlens_q": x["cu_seqlens_q"][1:]}, r"expected \[B \+ 1\]"),
        ],
    )
    def test_an_index_that_does_not_fit_is_named(self, change, words):
        call = built("normal")
        with pytest.raises(goldref.UsageError, match=words):
            goldref.assert_conforms("paged_attention", call.arrays | change(call), answered(call), **call.options)

    def test_a_table_may_be_padded_with_minus_one_and_pages_behind_the_window_may_hold_nan(self):
        call = built("pages-behind-window-decode")
        out, table = answered(call), np.where(live_entries(call), call["block_table"], -1)
        call["v_cache"][table[:, :3]] = call["k_cache"][table[:, :3]] = np.nan
        goldref.assert_conforms("paged_attention", {**call.arrays, "block_table": table}, out, **call.options)

    def test_torchs_fp8_caches_and_tensor_scales_are_read(self):
        torch = pytest.importorskip("torch")
        call = built("fp8")
        given = {name: torch.from_numpy(x) for name, x in call.arrays.items() if x.itemsize > 1}
        given |= {x: torch.from_numpy(call[x].view(np.uint8)).view(torch.float8_e4m3fn) for x in ("k_cache", "v_cache")}
        given |= {name: torch.tensor(x) for name, x in call.options.items()}
        goldref.assert_conforms("paged_attention", given, torch.from_numpy(answered(call)))
        with pytest.raises(AssertionError, match="v_scale is ignored"):
            goldref.assert_conforms("paged_attention", given, torch.from_numpy(answered(call.with_(v_scale=1.0))))

    @pytest.mark.parametrize("conventions", [{}, {"alignment": "top-left", "heads": "tiled", "values": "key-slice"}])
    def test_a_block_is_that_part_of_the_whole(self, conventions):
        call = built("x-causal+left-window+sinks+fp8+lse+B9+grouped+idle-sequences")
        split, whole = OP.split(call, conventions), OP.reference(Arithmetic(), call, conventions)
        for box in [(slice(*rows), slice(1, 5)) for rows in ((0, 1), (2, 4), (3, len(call["q"])))]:
            for part, x in zip(OP.reference(Arithmetic(), split.cut(box), conventions), whole, strict=True):
                np.testing.assert_allclose(part, x[box], atol=1e-13)

    def test_a_large_call_is_judged_in_blocks(self, monkeypatch):
        for name, limit in {"WHOLE_WORK": 1e4, "BLOCK_HELD": 3e4, "ROOMY_HELD": 3e4, "PART_WORK": 1e5}.items():
            monkeypatch.setattr(constants, name, limit)
        call = built("normal-causal").with_(return_lse=True)
        out, lse = answered(call)
        goldref.assert_conforms("paged_attention", call.arrays, (out, lse), **call.options)
        out[30, 2, 5] += 0.01
        with pytest.raises(AssertionError, match=r"out\[30, 2, 5\]"):
            goldref.assert_conforms("paged_attention", call.arrays, (out, lse), **call.options)
