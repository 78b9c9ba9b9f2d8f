"""A diagnosis claims only what an experiment confirmed, where a simpler story would mislead."""

import itertools
import re
from contextlib import nullcontext

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.declare import declare
from goldref.diagnosis import time_limit
from goldref.diagnosis.context import DiagnosisContext
from goldref.judge.trial import examine_call
from goldref.kernels.cpu.gdn_layer import fused
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.sdpa import sdpa

from ..large.forcing import in_blocks
from ..subjects.faults import crossed as crossed_faults
from ..subjects.faults import delta_rule as delta_rule_faults
from ..subjects.faults import features as feature_faults
from ..subjects.faults import gated_activation as gated_faults
from ..subjects.faults import kda as kda_faults
from ..subjects.faults import matmul as matmul_faults
from ..subjects.faults import moe as moe_faults
from ..subjects.faults import norms as norm_faults
from ..subjects.faults import polar_express as polar_faults
from ..subjects.faults import rope as rope_faults
from ..subjects.faults import scaled_matmul as scaled_faults
from ..subjects.faults import sdpa as sdpa_faults
from ..subjects.faults import softmax as softmax_faults
from ..subjects.plain.small_ops import Rope
from ..subjects.reported import REPORTED
from . import kernels

LONG = ["normal", "long-keys*", "x-*long-decode", "x-sinks+Lq4+Lk2309"]


def failing(report):
    return {x.case_id for x in report.failures}


def test_a_sink_in_every_split_is_a_rule_and_no_precision():
    report = goldref.check("sdpa", kernels.SinkInEverySplit(), cases=[*LONG, "sinks"])
    (found,) = report.diagnoses
    assert "with sinks, when Lq <= 8 and Lk > 512" in found.text
    assert "Declaring" not in found.text


def test_a_rule_names_the_option_that_leads_round_the_fault():
    cases = [f"x-{x}narrow-window{y}" for x in ("", "causal+") for y in ("", "+B3", "+grouped", "+D64")]
    report = goldref.check("sdpa", sdpa_faults.IgnoresWindowUnlessCausal(), cases=cases)
    assert "with window, without causal" in report.diagnoses[0].text


def test_a_pass_among_many_rows_bounds_a_rule():
    """At T = 32768 the draws stop at 0.74 of the budget, which is no sign of the fault."""
    report = goldref.check("moe", crossed_faults.CountsQuantisedRowsIn16Bits(), cases="x-q8_0+T65539*")
    assert "when T * top_k > 32768; look for a signed 16-bit index" in report.diagnoses[0].text


def test_an_option_that_nearly_always_works_is_not_called_ignored():
    (found,) = goldref.check("gdn_layer", feature_faults.TakesPadsToBeOnTheLeft(), cases="*pad*").diagnoses
    assert (found.kind, found.evidence) == ("unknown", ("padding_mask",))


def test_a_saturated_softmax_is_no_ignored_scale():
    kernel, cases = sdpa_faults.SharesMaximumAcrossRows(), ["normal", "x-late-spike+causal"]
    assert [x.kind for x in goldref.check("sdpa", kernel, dtype="bfloat16", cases=cases).diagnoses] == ["range"]


def test_the_sizes_that_a_probe_names_are_evidence():
    report = goldref.check("matmul", matmul_faults.Tf32FromTwoRows(), cases="normal*")
    assert report.diagnoses[0].evidence == ("M",)


def test_an_epsilon_outside_the_root_is_no_floor():
    report = goldref.check("rms_norm", norm_faults.EpsOutsideRoot(), cases=["golden-normal", "*tiny*"])
    assert report.diagnoses[0].claim == "it applies eps in another way"


def test_one_choice_taken_for_another_is_named():
    report = goldref.check("gated_activation", gated_faults.TanhForExactGelu(), dtype="float16", cases="gelu-*")
    assert report.diagnoses[0].claim == "it takes gate_function = gelu for gelu-tanh"


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (rope_faults.Int16Positions, "up to 32767, and wrong at 32768: look for a signed 16-bit index"),
        (rope_faults.TableEndsAt131072, "up to 131071, and wrong at 131072"),
    ],
)
def test_the_largest_index_that_works_is_named(fault, text):
    (found,) = goldref.check("rope", fault(), cases=["golden-normal", "near-a-million"]).diagnoses
    assert (found.kind, found.evidence) == ("range", ("positions",))
    assert text in found.text


def test_indices_that_a_half_type_rounds_are_a_matter_of_precision():
    cases = ["golden-normal", "near-a-million"]
    (found,) = goldref.check("rope", rope_faults.PositionsInInputType(), dtype="bfloat16", cases=cases).diagnoses
    assert found.kind == "precision"
    assert "up to 256, and wrong at 257: look for a cast to bfloat16" in found.text


def test_an_error_that_grows_with_an_index_is_no_limit():
    class DriftsLate(Rope):
        def angles(self, positions, frequencies):
            return super().angles(positions + np.maximum(positions - 5000, 0) / 1e5, frequencies)

    report = goldref.check("rope", DriftsLate(), cases=["golden-normal", "near-a-million"])
    assert [x.kind for x in report.diagnoses] == ["unknown"]


def test_an_index_that_other_cases_pass_is_no_limit():
    cases = ["ordinary", "vocabulary", "masked", "padded", "confident"]
    report = goldref.check("cross_entropy", softmax_faults.MaskedFirstChunkGivesNan(), cases=cases)
    assert [x.kind for x in report.diagnoses] == ["mask-sentinel"]


def test_a_mishandled_negative_index_is_named_with_its_option():
    cases = ["golden-normal", "padded"]
    (found,) = goldref.check("cross_entropy", softmax_faults.ClampsLabelsBeforeMasking(), cases=cases).diagnoses
    assert (found.kind, found.evidence) == ("ignored-option", ("labels", "ignore_index"))


def test_a_limit_that_few_tokens_reach_is_found_at_its_true_size():
    cases = ["normal", "small-chosen-share"]
    (found,) = goldref.check("moe", moe_faults.Int8ExpertIndex(), dtype="bfloat16", cases=cases).diagnoses
    assert "when E > 128;" in found.text


def first_diagnosis(reported, *cases):
    fault = next(x for x in REPORTED if x.name == reported)
    return goldref.check(fault.op, fault.build(), dtype=fault.dtype, cases=cases, **fault.declarations).diagnoses[0]


def test_nan_from_a_masked_logit_is_put_down_to_its_minus_infinity():
    found = first_diagnosis("softmax-lane-starts-on-masked-element", "golden-normal", "x-masked+N65539")
    assert (found.kind, found.claim) == ("mask-sentinel", "it is wrong where x holds -inf")
    assert "N > 32768" in found.text


def test_cancellation_is_no_narrow_site():
    found = first_diagnosis("layer_norm-variance-from-raw-moments", "golden-normal", "*offset*")
    assert (found.kind, found.evidence) == ("precision", ())
    assert "cancellation" in found.text


def test_rounding_is_no_ceiling_where_two_outputs_take_turns_at_being_the_worse():
    cases = ["normal", "moderate-decay-on-whole-chunks", "decay-by-head"]
    report = goldref.check("kda", kda_faults.GateSumsInInputType(), dtype="bfloat16", cases=cases)
    assert [x.kind for x in report.diagnoses] == ["precision"]


def test_one_lucky_pass_does_not_hide_a_pattern():
    found = first_diagnosis("delta_rule-last-gate-read-from-padding", "normal")
    assert "when T is not a multiple of 32" in found.text


def test_an_option_that_a_floor_hides_is_not_ignored():
    assert first_diagnosis("polar_express-divisor-has-a-floor", "normal", "scale-1e-15").kind == "range"


def test_a_rule_says_that_a_switch_is_off():
    assert (
        "renormalize = False"
        in first_diagnosis("moe-scale-only-when-renormalising", "normal", "x-unnormalised+deepseek").text
    )


def test_a_rule_asks_for_no_more_memory_than_a_case_takes():
    context = DiagnosisContext(declare("moe", "numpy"), "float32", 0)
    assert context.build(context.plain.resized(T=65539, E=3, H=2, I=2))
    assert context.build(context.plain.resized(T=65539, E=65539, H=2, I=2)) is None


def test_a_fault_in_a_quantised_path_is_tried_on_ordinary_blocks():
    found = first_diagnosis("matmul-batched-vector-output-stride", "q4_k-normal", "q4_k-batched")
    assert (found.kind, {*found.evidence}) == ("shape", {"quantization", "M", "b_batch"})


def test_no_experiment_gives_one_sequence_the_states_of_three():
    class Watched(delta_rule_faults.IgnoresInitialStateWhenPacked):
        def replaced_options(self, cu_seqlens, initial_state, **options):
            if initial_state is not None and cu_seqlens is None:
                states.add(len(initial_state))
            return super().replaced_options(cu_seqlens, **options)

    states = set()
    (found,) = goldref.check("delta_rule", Watched(), cases=["normal", "state-packed"]).diagnoses
    assert {*found.evidence} == {"initial_state", "cu_seqlens"}
    assert states == {1}


def test_a_misreading_on_one_path_is_named_although_plain_cases_pass():
    cases = ["normal", "tensor-e4m3-normal"]
    report = goldref.check("scaled_matmul", scaled_faults.TensorScalesDropped(), dtype="bfloat16", cases=cases)
    assert "they are not applied. It happens only with scheme = tensor-e4m3" in report.diagnoses[0].text


def test_a_failure_that_needs_the_call_before_it_is_state_and_no_race():
    lengths = []

    def with_the_last_length(a, b):
        k = lengths[-1] if lengths else a.shape[-1]
        lengths.append(a.shape[-1])
        return matmul(a[..., :k], b[..., :k, :])

    (found,) = goldref.check("matmul", with_the_last_length, cases=["edge-K511", "edge-K513"]).diagnoses
    assert (found.kind, found.case_ids) == ("state", ("matmul/edge-K513",))
    assert "fails each time after the cases before it" in found.text


def test_a_cache_that_keeps_its_first_entry_is_state_and_no_race():
    fault = next(x for x in REPORTED if x.name == "delta_rule-chunk-grid-cached-by-address")
    report = goldref.check(fault.op, fault.build(), dtype=fault.dtype, cases=["packed*", "*-packed"])
    assert [x.kind for x in report.diagnoses] == ["state"]


def test_two_faults_give_two_causes_and_the_advice_clears_just_its_own():
    cases = ["normal", "normal-square-16", "edge-K*"]
    report = goldref.check("matmul", kernels.Tf32AndDroppedTail(), cases=cases)
    by_kind = {x.kind: x for x in report.diagnoses}
    assert by_kind.keys() == {"precision", "shape"}
    assert 'precision="tf32"' in by_kind["precision"].text
    assert "K > 128 and K is not a multiple of 32" in by_kind["shape"].text
    declared = goldref.check("matmul", kernels.Tf32AndDroppedTail(), cases=cases, precision="tf32", diagnose=False)
    assert failing(declared) == set(by_kind["shape"].case_ids)


def test_narrow_partial_sums_get_their_own_declaration():
    cases = ["normal", "edge-K51*", "x-positive+K333"]
    found = goldref.check("matmul", kernels.Bfloat16PartialSums(), cases=cases).diagnoses[0]
    assert re.search("partial sums .* bfloat16.*K > 256.*partial_sums='bfloat16'", found.text)
    precision = goldref.Precision(partial_sums="bfloat16")
    assert set(goldref.check("matmul", kernels.Bfloat16PartialSums(), cases=cases, precision=precision).counts) == {
        "pass"
    }


def test_a_rule_names_the_mask_and_fits_every_failure():
    cases = ["normal", "first-blocks-masked", "last-blocks-masked", "x-empty-rows+one-head+Lq4+Lk2309"]
    report = goldref.check("sdpa", kernels.UnguardedSplit(), cases=cases)
    (found,) = report.diagnoses
    assert re.search("with mask, when Lq <= 8 and Lk > 512", found.text)
    assert set(found.case_ids) == failing(report)


def test_narrow_scores_on_one_path_are_named_with_that_path():
    cases = ["normal", "scale-decode", "x-one-head+Lq1+Lk128+D64", "x-grouped+Lq1"]
    found = goldref.check("sdpa", kernels.HalfScoresInUngroupedDecode(), cases=cases).diagnoses[0]
    assert re.match("`scores` is held in 11 bits.*when Hq = Hkv and Lq = 1", found.text)


def test_an_exception_does_not_take_the_failures_of_another_fault():
    report = goldref.check("sdpa", kernels.TopLeftAndRaises(), cases=["normal", "causal-Lq*", "edge-D192-Dv128"])
    causal, raises = report.diagnoses
    assert "alignment = top-left" in causal.text
    assert "raises when Dv != D" in raises.text
    assert set(raises.case_ids) == {x.case_id for x in report.failures if x.check == "exception"}


def test_a_large_bias_is_not_put_down_to_rounding():
    report = goldref.check("matmul", lambda a, b: matmul(a, b) * np.float32(0.9), cases=["normal", "edge-K51?"])
    assert [x.kind for x in report.diagnoses] == ["unknown"]


def test_unknown_says_what_the_failures_share_and_where_they_are_wrong():
    def kernel(a, b):
        c = matmul(a, b)
        c[..., 2, :] += (a[..., 2, :1] > -100) * 3
        return c

    (found,) = goldref.check("matmul", kernel, cases=["normal", "normal-square-16"]).diagnoses
    assert found.kind == "unknown"
    assert "only within [2, :]" in found.text


def test_a_command_gives_its_advice_as_a_flag_that_works(capsys):
    command = ["check", "tests.subjects.products:tf32", "--op=matmul", "--case=normal", "--no-isolation"]
    assert main(command) == 1
    flag = re.search(r"--precision=\S+", capsys.readouterr().out)[0]
    assert main([*command, flag]) == 0


def test_time_can_run_out_between_two_draws(monkeypatch):
    monkeypatch.setattr(time_limit.time, "monotonic", itertools.count().__next__)
    context = DiagnosisContext(declare("matmul", lambda a, b: 1.001 * matmul(a, b)), "float32", 0).within(2)
    with pytest.raises(time_limit.OutOfTimeError):
        context.judge(context.plain, most_draws=48)


@pytest.mark.parametrize("way", [nullcontext, in_blocks])
def test_the_time_limit_reaches_the_draws_on_many_rows_and_on_blocks(way):
    context = DiagnosisContext(declare("matmul", matmul), "float32", 0).within(1e-9)
    call = context.plain.resized(M=9000, N=2, K=3).build("float32", 0)
    with way(), pytest.raises(time_limit.OutOfTimeError):
        examine_call(context.subject, call, (matmul(*call.arrays.values()),))


def test_a_norm_that_ends_early_is_not_taken_for_a_sum_that_stalls():
    """Any wrong norm gives errors of the same pattern, and float16 stalls at much the same length."""
    first = goldref.check("polar_express", polar_faults.NormStopsAt4096Elements()).diagnoses[0]
    assert (first.kind, "M * N > 4096" in first.text) == ("shape", True)


@pytest.mark.parametrize(
    ("name", "cases", "saying"),
    [
        ("rope-frequencies-in-input-type", "ordinary", "precision: `power@.* as in bfloat16"),
        ("moe-negative-logits-misordered", None, "routing: it is wrong on negative logits"),
    ],
)
def test_one_fault_gets_one_cause(name, cases, saying):
    fault = next(x for x in REPORTED if x.name == name)
    report = goldref.check(fault.op, fault.build(), dtype=fault.dtype, cases=cases)
    (found,) = (x for x in report.diagnoses if x.kind != "unknown")
    assert re.match(saying, str(found))


def test_scores_that_all_round_alike_are_no_ignored_scale():
    def kernel(q, k, v, *, scale):
        scores = (q.astype(np.float32) @ k.astype(np.float32).mT * np.float32(scale)).astype(q.dtype).astype(np.float32)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights @ v.astype(np.float32) / weights.sum(-1, keepdims=True)).astype(q.dtype)

    report = goldref.check("sdpa", kernel, dtype="bfloat16", cases="scores-below-minus-5e4-on-one-token")
    assert report.failures
    assert "ignored-option" not in {x.kind for x in report.diagnoses}


def test_two_ignored_options_explain_the_cases_that_have_both():
    def kernel(q, k, v, *, scale, causal=False, window=None, softcap=None):
        return sdpa(q, k, v, scale=scale, causal=causal)

    report = goldref.check("sdpa", kernel, cases=["normal", "window", "softcap", "window-softcap"])
    assert {x.evidence: x.case_ids for x in report.diagnoses if x.kind == "ignored-option"} == {
        ("window",): ("sdpa/window",),
        ("softcap",): ("sdpa/softcap",),
        ("window", "softcap"): ("sdpa/window-softcap",),
    }


def test_options_without_effect_are_not_blamed_for_an_output_that_is_wrong_without_them():
    def kernel(q, k, v, *, scale, causal=False, window=None, softcap=None):
        return sdpa(q, k, v, scale=scale, causal=causal) + 1

    report = goldref.check("sdpa", kernel, cases="window-softcap")
    assert [x.kind for x in report.diagnoses] == ["unknown"]


def test_states_that_only_prefill_ignores_are_named_with_its_length():
    def kernel(x, *weights, key_heads, eps, conv_state=None, recurrent_state=None):
        states = {"conv_state": conv_state, "recurrent_state": recurrent_state} if x.shape[1] == 1 else {}
        return fused(x, *weights, key_heads=key_heads, eps=eps, **states)

    found = goldref.check("gdn_layer", kernel, cases=["normal", "x-states+*"]).diagnoses[0]
    assert found.claim == "conv_state and recurrent_state are ignored"
    assert "T >= 2" in found.text


def test_weights_that_reach_the_wrong_experts_are_named():
    (found,) = goldref.check("moe", moe_faults.WeightsInExpertOrder(), cases="normal").diagnoses
    assert found.claim == "it sorts each token's experts, but not their weights"


def test_when_time_runs_out_every_failure_is_still_put_down(monkeypatch):
    monkeypatch.setattr(time_limit.time, "monotonic", itertools.count().__next__)
    report = goldref.check("matmul", lambda a, b: -matmul(a, b), cases="edge-K51?", diagnosis_seconds=5)
    (found,) = report.diagnoses
    assert (found.kind, found.claim, set(found.case_ids)) == ("unknown", "time ran out", failing(report))
    search = goldref.fuzz("matmul", lambda a, b: -matmul(a, b), seed=0, seconds=1e9, cases=3, diagnosis_seconds=1)
    assert [x.claim for x in search.diagnoses] == ["time ran out"]
    with pytest.raises(goldref.UsageError, match="0 for no limit"):
        goldref.check("matmul", matmul, diagnosis_seconds=-1)
