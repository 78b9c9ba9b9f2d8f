"""A kernel with its own names for the options: they are said to be untested until they are mapped."""

from pathlib import Path

import pytest

import goldref
from tests.greens.attentions import flash, torch_style
from tests.greens.commands import command, in_process, named

CASES = ["golden-normal", "causal-Lq2-Lk130", "boolean-mask"]
FLAGS = ["--op=sdpa", *(f"--case={name}" for name in CASES)]
KEYWORDS = {"is_causal": "causal", "attn_mask": "mask"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", *FLAGS],
        ["diff", named(flash), *FLAGS],
        ["fuzz", "--op=sdpa", "--seed=0", "--cases=2"],
        ["range", "--op=sdpa", "--no-search", "--scales=1"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_names_that_are_not_mapped_are_pointed_out_at_the_top(arguments):
    top = "\n".join(in_process(arguments[0], named(torch_style), *arguments[1:]).text.splitlines()[:4])
    assert all(word in top for word in ("not tested: ", "is_causal", "attn_mask", "--keyword"))


def test_reports_point_them_out_too():
    goldref.check("sdpa", torch_style, cases=CASES).save("r.json", "r.xml", "r.md", "r.html", evidence=False)
    assert [x.name for x in Path().glob("r.*") if "is_causal" not in x.read_text()] == []
    assert "is_causal" in command("report", "r.json").text


def test_a_kernel_with_no_names_of_its_own_gets_no_such_warning():
    assert "--keyword" not in str(goldref.check("sdpa", flash, cases=CASES))


@pytest.mark.parametrize("isolate", [False, True])
def test_mapped_options_are_tested(isolate):
    report = goldref.check("sdpa", torch_style, cases=CASES, keywords=KEYWORDS, isolate=isolate, diagnose=False)
    assert [x.case_id for x in report.failures] == ["sdpa/causal-Lq2-Lk130"]
    assert report.counts == {"pass": 2, "fail": 1}
    assert "--keyword" not in str(report)


def test_the_reproducer_calls_the_kernel_by_its_own_names():
    script = goldref.check("sdpa", torch_style, cases=CASES[1], keywords=KEYWORDS, diagnose=False).reproducer()
    with pytest.raises(AssertionError):
        exec(script, {"__name__": "__main__"})


def test_the_command_maps_them():
    flags = ["--keyword=is_causal=causal", "--keyword=attn_mask=mask", "--convention=alignment=top-left"]
    ending = in_process("check", named(torch_style), *FLAGS, *flags)
    assert (ending.status, ending.headline) == (0, "PASSED: sdpa torch_style in float32: 3 pass")


def test_a_built_in_without_a_signature_can_be_mapped():
    kernel = pytest.importorskip("torch").nn.functional.scaled_dot_product_attention
    declared = {"framework": "torch", "conventions": {"alignment": "top-left"}, "limits": {"Hq": "Hkv"}}
    assert "not tested" in str(goldref.check("sdpa", kernel, cases=CASES, **declared)).splitlines()[0]
    assert goldref.check("sdpa", kernel, cases=CASES, keywords=KEYWORDS, **declared).counts == {"pass": 3}


def test_a_kernel_that_swallows_our_name_fails():
    def swallowing(q, k, v, *, scale, is_causal=False, **others):
        return flash(q, k, v, scale=scale, causal=is_causal)

    assert not goldref.check("sdpa", swallowing, cases=CASES[1], diagnose=False).passed
    assert goldref.check("sdpa", swallowing, cases=CASES[1], keywords={"is_causal": "causal"}).passed


@pytest.mark.parametrize(
    "keywords",
    [
        {"causal": "is_causal"},
        {"is_casual": "causal"},
        {"is_causal": "causal", "attn_mask": "causal"},
        {"scale": "causal"},
        ["is_causal"],
    ],
    ids=["backwards", "misspelled", "two for one", "one for two", "a list"],
)
def test_a_mapping_that_cannot_be_meant_is_refused(keywords):
    with pytest.raises(goldref.UsageError):
        goldref.check("sdpa", torch_style, cases=CASES, keywords=keywords, diagnose=False)
