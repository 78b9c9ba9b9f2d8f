"""Shape limits: cases are fitted to them, and the kernel is never called outside them."""

import re

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.declare import declare
from goldref.kernels.cpu import matmul, sdpa
from goldref.registry import OPS, load_op

from .subjects.honest import HONEST

TILED = {"D": [16, 32], "Lq": "multiple of 16", "Lk": "multiple of 16"}
LIMITS = {
    "matmul": {"M": "multiple of 8", "N": "power of two", "K": range(16, 4097, 16), "a_batch": "none"},
    "sdpa": TILED | {"Hkv": "Hq"},
    "delta_rule": {"T": "multiple of 16", "K": 16, "V": "K", "Hk": 2},
    "kda": {"T": "multiple of 16", "K": 16, "V": "K", "Hk": "Hv"},
    "moe": {"E": 8, "H": "multiple of 32 and at most 64", "top_k": "1 or 2"},
    "polar_express": {"M": "at least 8", "N": "M", "steps": 5, "batch": [(), (3,)]},
    "gdn_layer": {"K": 8, "V": 8, "W": 4, "Hv": 4},
    "scaled_matmul": {"N": "multiple of 16", "K": "multiple of 128"},
    "rope": {"D": [64, 128]},
    "cross_entropy": {"V": "multiple of 128"},
}


def tiled_attention(q, k, v, *, scale, causal=False, mask=None):
    assert q.shape[-1] == v.shape[-1] in (16, 32)
    assert q.shape[2] % 16 == k.shape[2] % 16 == 0
    return sdpa.sdpa(q, k, v, scale=scale, causal=causal, mask=mask)


@pytest.mark.parametrize("op", OPS)
def test_sizes_are_read_back_from_a_call(op):
    definition = load_op(op)
    for case in definition.cases()[::7]:
        found = definition.sizes_of(case.build(case.dtypes[0], 0))
        wanted = case.sizes._replace(Dv=case.sizes.Dv or case.sizes.D) if op == "sdpa" else case.sizes
        if op == "paged_attention":  # Its cache has the pages that the batch needs.
            wanted = wanted._replace(Dv=wanted.Dv or wanted.D, pages=wanted.cache_pages)
        assert found == wanted, case.id


@pytest.mark.parametrize("op", LIMITS)
def test_an_honest_kernel_passes_its_fitted_cases_and_few_are_lost(op):
    kernel = next(x.function for x in HONEST if x.op == op)
    subject = declare(op, kernel, limits=LIMITS[op])
    cheap = [x for x in subject.op.cases() if "bfloat16" in x.dtypes and subject.fitted(x).work < 3e5]
    names = [x.name for x in cheap if subject.takes_on(x)]
    report = goldref.check(op, kernel, dtype="bfloat16", limits=LIMITS[op], cases=names, diagnose=False)
    assert report.passed, report
    assert sum("its limit" in x.message for x in report.results) < len(names) / 6


def test_the_kernel_is_never_called_outside_its_limits():
    cases = ["edge-Lq*-Lk*", "edge-D1*", "one-key-D64-*", "after-poison", "golden-normal"]
    assert goldref.check("sdpa", tiled_attention, cases=cases, diagnose=False).failures
    report = goldref.check("sdpa", tiled_attention, cases=cases, limits=TILED)
    assert report.counts == {"pass": len(report.results)}
    assert "Lq multiple of 16" in str(report)


def test_a_fault_is_still_caught_and_diagnosed():
    def top_left(q, k, v, *, scale, causal=False):
        mask = np.tri(q.shape[2], k.shape[2], dtype=bool) if causal else None
        return tiled_attention(q, k, v, scale=scale, mask=mask)

    report = goldref.check("sdpa", top_left, cases="causal*", limits=TILED)
    assert report.diagnoses[0].kind == "convention"


def test_exact_cases_stay_exact_where_the_fitted_sums_need_no_rounding():
    def one_bit_off(a, b):
        return np.nextafter(matmul.matmul(a, b), np.inf)

    report = goldref.check("matmul", one_bit_off, cases="identity-a", limits={"K": 128}, diagnose=False)
    assert [x.check for x in report.failures] == ["exact"]


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"head_dim": 64}, "unknown size 'head_dim'; choose from B, Hq"),
        ({"D": "about 64"}, "the limit on D is 'about 64'; give a list of numbers"),
        ({"D": [1.5]}, "the limit on D is [1.5]"),
        ({"D": []}, "allows no size"),
        ({"D": "at least 9 and at most 8"}, "allows no size"),
        ({"Hq": 3, "Hkv": 2}, "no valid sizes keep these limits"),
        ("D=64", "give `limits` as a dict"),
    ],
)
def test_bad_limits_are_refused(limits, cause):
    with pytest.raises(goldref.UsageError, match=re.escape(cause)):
        goldref.check("sdpa", tiled_attention, limits=limits)


def test_limits_on_the_command_line(capsys):
    flags = ["--limit", "D=16,32", "--limit", "Lq=multiple of 16", "--case", "normal"]
    assert main(["check", "goldref.kernels.cpu.sdpa:sdpa", "--op", "sdpa", *flags]) == 0
    assert "limits D 16,32; Lq multiple of 16; Dv equal to D" in capsys.readouterr().out
