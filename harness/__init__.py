"""A golden-reference conformance suite for LLM kernels.

>>> import goldref
>>> goldref.check("matmul", lambda a, b: a @ b, cases="ones-times-v-*").passed
True
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goldref import tensor_cores
    from goldref.analysis.equivalence import equivalent
    from goldref.analysis.fuzz import fuzz
    from goldref.analysis.probe import probe
    from goldref.analysis.range import measure_range
    from goldref.analysis.study.sweep import study
    from goldref.api import check
    from goldref.diagnosis.finding import Diagnosis
    from goldref.errors import UsageError
    from goldref.exchange.own_tensors import assert_conforms
    from goldref.judge.verdict import Result, Verdict
    from goldref.kernels.backend import Backend, Device, Kernel
    from goldref.reference.precision import Precision
    from goldref.report import Report, save_reports
    from goldref.testing import conformance_tests

__all__ = [
    "Backend",
    "Device",
    "Diagnosis",
    "Kernel",
    "Precision",
    "Report",
    "Result",
    "UsageError",
    "Verdict",
    "assert_conforms",
    "check",
    "conformance_tests",
    "equivalent",
    "fuzz",
    "measure_range",
    "probe",
    "save_reports",
    "study",
    "tensor_cores",
]

# pytest imports this package into every run on the machine, so NumPy and the rest wait until they are asked for.
_HOMES = {
    "Backend": "kernels.backend",
    "Device": "kernels.backend",
    "Diagnosis": "diagnosis.finding",
    "Kernel": "kernels.backend",
    "Precision": "reference.precision",
    "Report": "report",
    "Result": "judge.verdict",
    "UsageError": "errors",
    "Verdict": "judge.verdict",
    "assert_conforms": "exchange.own_tensors",
    "check": "api",
    "conformance_tests": "testing",
    "equivalent": "analysis.equivalence",
    "measure_range": "analysis.range",
    "fuzz": "analysis.fuzz",
    "probe": "analysis.probe",
    "save_reports": "report",
    "study": "analysis.study.sweep",
}


def __getattr__(name: str) -> object:
    if name == "tensor_cores":
        return import_module("goldref.tensor_cores")
    if name not in _HOMES:
        raise AttributeError(f"module 'goldref' has no attribute {name!r}")
    return getattr(import_module(f"goldref.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
