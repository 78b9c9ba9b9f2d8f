"""Only a deliberate `raise` declines, and what was declined is said at the top and is no pass."""

import pytest

import goldref
from tests.greens.commands import CASES, MATMUL, command, in_process, named
from tests.greens.matmuls import declining, declining_three_rows, right, taking_one_shape


def test_torchs_own_error_for_a_dtype_is_a_failure():
    torch = pytest.importorskip("torch")
    with pytest.raises(NotImplementedError):
        torch.ones(2).bitwise_not()
    report = goldref.check("matmul", lambda a, b: a.bitwise_not() @ b, framework="torch", cases=CASES, diagnose=False)
    assert [x.check for x in report.results] == ["exception"] * 3


def test_an_error_from_torchs_python_code_is_a_failure():
    module = pytest.importorskip("torch").nn.Module()
    report = goldref.check("matmul", lambda a, b: module(a, b), framework="torch", cases=CASES, diagnose=False)
    assert [x.check for x in report.results] == ["exception"] * 3


def test_torchs_own_error_is_a_failure_after_passing_through_the_kernels_cleanup():
    torch = pytest.importorskip("torch")

    def within_a_block(a, b):
        with torch.no_grad():
            return a.bitwise_not() @ b

    def logging(a, b):
        try:
            return a.bitwise_not() @ b
        except NotImplementedError as error:
            error.add_note("in my kernel")
            raise error

    for kernel in (within_a_block, logging):
        assert goldref.check("matmul", kernel, framework="torch", cases=CASES, diagnose=False).counts == {"fail": 3}


@pytest.mark.parametrize("isolate", [False, True])
def test_a_raise_in_a_helper_declines(isolate):
    report = goldref.check("matmul", declining_three_rows, cases=CASES, isolate=isolate)
    assert report.counts == {"pass": 2, "unsupported": 1}
    assert report.passed
    assert "(34% not tested)" in repr(report)


def test_a_kernel_that_declines_every_ordinary_case_does_not_pass():
    status, text = in_process("check", named(taking_one_shape), *MATMUL, "--report=report.json")
    assert status == 1
    assert text.startswith("NOTHING PASSED")
    assert "1 pass, 2 unsupported" in text
    assert "no ordinary case passed" in text
    assert command("report", "report.json").status == 1


def test_two_kernels_are_not_equivalent_on_the_one_odd_case_that_both_take():
    ending = in_process("diff", named(right), named(taking_one_shape), *MATMUL)
    assert ending.status == 1
    assert ending.headline.startswith("UNDECIDED")


def test_a_search_in_which_all_is_declined_does_not_pass():
    search = goldref.fuzz("matmul", declining, seed=0, cases=5)
    assert not search.passed
    assert "100% not tested" in str(search).splitlines()[0]


def test_each_headline_says_how_much_was_not_tested():
    kernel = named(declining_three_rows)
    assert "34% not tested" in in_process("check", kernel, *MATMUL, "--report=report.json").headline
    assert "34% not tested" in command("report", "report.json").text.splitlines()[-1]
    assert "1 of 3 cases not tested" in in_process("diff", named(right), kernel, *MATMUL).headline
