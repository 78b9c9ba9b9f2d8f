"""A golden-reference conformance suite for LLM kernels.

>>> import goldref
>>> goldref.check("matmul", lambda a, b: a @ b, cases="ones-times-v-*").passed
True
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goldref import tensor_cores
    from goldref.api import check
    from goldref.conformance.problems.load import problem
    from goldref.conformance.traced.define import op
    from goldref.diagnosis.finding import Diagnosis
    from goldref.errors import UsageError
    from goldref.judge.verdict import Result, Verdict
    from goldref.kernels.backend import Backend, Device, Kernel
    from goldref.reference.precision import Precision
    from goldref.run.own_tensors import assert_conforms
    from goldref.run.report import Report, save_reports
    from goldref.testing import conformance_tests
    from goldref.tools.audit.api import audit
    from goldref.tools.diff.engine import equivalent
    from goldref.tools.fuzz.engine import fuzz
    from goldref.tools.probe.engine import probe
    from goldref.tools.range.engine import measure_range
    from goldref.tools.study.sweep import study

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
    "audit",
    "check",
    "conformance_tests",
    "equivalent",
    "fuzz",
    "measure_range",
    "op",
    "probe",
    "problem",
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
    "Report": "run.report",
    "Result": "judge.verdict",
    "UsageError": "errors",
    "Verdict": "judge.verdict",
    "assert_conforms": "run.own_tensors",
    "audit": "tools.audit.api",
    "check": "api",
    "conformance_tests": "testing",
    "equivalent": "tools.diff.engine",
    "measure_range": "tools.range.engine",
    "fuzz": "tools.fuzz.engine",
    "op": "conformance.traced.define",
    "probe": "tools.probe.engine",
    "problem": "conformance.problems.load",
    "save_reports": "run.report",
    "study": "tools.study.sweep",
}


def __getattr__(name: str) -> object:
    if name == "tensor_cores":
        return import_module("goldref.tensor_cores")
    if name not in _HOMES:
        raise AttributeError(f"module 'goldref' has no attribute {name!r}")
    return getattr(import_module(f"goldref.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
