"""`goldref.conformance_tests`, in a project that has a --seed, a --backend and a `dtype` fixture of its own."""

import re

import pytest

import goldref

CONFTEST = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--seed")
    parser.addoption("--backend")

@pytest.fixture(autouse=True)
def dtype(request):
    assert request.config.option.seed == "theirs"
"""
TESTS = """
from pathlib import Path

import goldref
from goldref.kernels.cpu.sdpa import sdpa

def honest(q, k, v, *, scale, causal=False):
    return sdpa(q, k, v, scale=scale, causal=causal)

def acausal(q, k, v, *, scale, causal=False):
    return sdpa(q, k, v, scale=scale)

def idle(q, k, v, *, scale):
    raise NotImplementedError("later")

CASES = ["golden-normal", "golden-peaked-grouped-causal", "golden-mask-sinks"]
test_honest = goldref.conformance_tests("sdpa", honest, dtypes=["float32", "bfloat16"], cases=CASES)
test_acausal = goldref.conformance_tests("sdpa", acausal, cases=CASES[:2])
test_known = goldref.conformance_tests(
    "sdpa", acausal, name="old", cases=CASES[:2], known_failures=Path(__file__).with_name("known.toml")
)
test_idle = goldref.conformance_tests("sdpa", idle, cases=CASES[0])
test_fitted = goldref.conformance_tests(
    "matmul", lambda a, b: a[:, :16] @ b[:16], cases=CASES[0], limits={"K": 16}
)
"""
KNOWN = 'version = 1\n[[failure]]\nkernel = "old"\nop = "sdpa"\ncases = ["golden-*"]\nreason = "no causal mask yet"\n'
OUTCOMES = {
    **{
        f"test_honest[{dtype}-{case}]": outcome
        for dtype in ("float32", "bfloat16")
        for case, outcome in [
            ("golden-normal", "PASSED"),
            ("golden-peaked-grouped-causal", "PASSED"),
            ("golden-mask-sinks", "SKIPPED"),
            ("some-case-passes", "PASSED"),
        ]
    },
    "test_acausal[float32-golden-normal]": "PASSED",
    "test_acausal[float32-golden-peaked-grouped-causal]": "FAILED",
    "test_acausal[float32-some-case-passes]": "PASSED",
    "test_known[float32-golden-normal]": "XPASS",
    "test_known[float32-golden-peaked-grouped-causal]": "XFAIL",
    "test_known[float32-some-case-passes]": "PASSED",
    "test_idle[float32-golden-normal]": "SKIPPED",
    "test_idle[float32-some-case-passes]": "FAILED",
    "test_fitted[float32-golden-normal]": "PASSED",
    "test_fitted[float32-some-case-passes]": "PASSED",
}


@pytest.mark.parametrize("workers", ["0", "2"])
def test_in_the_users_own_run(pytester, workers):
    pytester.makeconftest(CONFTEST)
    pytester.makeini(
        "[pytest]\nxfail_strict = true\nfilterwarnings = error\naddopts = --strict-markers -p no:benchmark"
    )
    pytester.makepyfile(test_mine=TESTS)
    pytester.makefile(".toml", known=KNOWN)
    run = pytester.runpytest_subprocess("-v", "-rs", "--seed=theirs", "--backend=theirs", "-n", workers)
    found = {}
    for line in run.outlines:
        if (test := re.search(r"::(test_\S+)", line)) and (outcome := re.search(r"\b[A-Z]{5,}\b", line)):
            found[test[1]] = outcome[0]
    assert found == OUTCOMES
    run.stdout.fnmatch_lines(["*over its budget*", "*diagnosis: ignored-option: causal is ignored*"])
    run.stdout.fnmatch_lines(["*unsupported: its signature lacks mask*"])


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"dtypes": ["half"]}, "unknown dtype"),
        ({"dtypes": []}, "dtypes is empty"),
        ({"cases": "nonesuch"}, "matches 'nonesuch'"),
        ({"framwork": "torch"}, "Did you mean 'framework'"),
        ({"known_failures": "absent.toml"}, "absent.toml"),
    ],
)
def test_a_mistake_stops_the_collection(keywords, cause):
    with pytest.raises(goldref.UsageError, match=cause):
        goldref.conformance_tests("matmul", lambda a, b: a @ b, **keywords)


def test_a_dtype_that_was_asked_for_and_that_the_kernel_lacks_is_no_pass():
    kernel = goldref.Kernel("mine", "matmul", lambda a, b: a @ b, dtypes=("float32",))
    test = goldref.conformance_tests("matmul", kernel, dtypes=["float32", "float16"], cases="normal")
    (last,) = (x for x in test.pytestmark[0].args[1] if x.id.startswith("float16"))
    with pytest.raises(pytest.fail.Exception, match="float16 is not among the dtypes of mine"):
        test(*last.values, None)
