"""Every paged_attention kernel of the backend, on every case."""

import pytest

from goldref.tools.suite.session import Conforms, GoldenCase, IsCurrent, KernelCase

pytestmark = pytest.mark.op("paged_attention")


def test_paged_attention(kernel_case: KernelCase, conforms: Conforms) -> None:
    conforms(kernel_case)


def test_golden(golden_case: GoldenCase, is_current: IsCurrent) -> None:
    is_current(golden_case)
