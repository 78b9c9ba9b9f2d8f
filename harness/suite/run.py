"""One process's part in a run of the suite: turning kernels and cases into tests, and verdicts into outcomes."""

import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property
from itertools import product
from typing import NamedTuple

import pytest
from syrupy.assertion import SnapshotAssertion

from goldref.conformance.gradients import backward_of
from goldref.golden.extension import GoldenExtension
from goldref.golden.store import GoldenError, load, path_of
from goldref.judge.case import TIERS, Case
from goldref.judge.goldens import compute_golden
from goldref.judge.op import Op
from goldref.judge.subject import Subject
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict
from goldref.kernels.backend import Kernel
from goldref.reference.formats import DTYPES
from goldref.registry import load_backend, load_op
from goldref.suite.device import open_device, probe_device
from goldref.suite.known_failures import SHIPPED, KnownFailure, read_known_failures
from goldref.suite.selection import affordable, rotate

#: The user property that carries a test's result from its worker to the summary.
RESULT_PROPERTY = "goldref"


class KernelCase(NamedTuple):
    subject: Subject
    dtype: str
    case: Case


class GoldenCase(NamedTuple):
    case: Case
    dtype: str


Conforms = Callable[[KernelCase], None]
IsCurrent = Callable[[GoldenCase], None]


class SuiteRun:
    def __init__(self, config: pytest.Config, *, distributes: bool) -> None:
        self._config, self._options, self.distributes = config, config.option, distributes
        self.known = [entry for path in (SHIPPED, *self._options.known_failures) for entry in read_known_failures(path)]
        #: By op, the tests that emulation could not afford.
        self.left_out: Counter[str] = Counter()
        name, emulate = self._options.backend, self._options.emulate
        if distributes:
            self.device = probe_device(name, emulate=emulate)
        else:
            worker = getattr(config, "workerinput", {}).get("workerid", "gw0").removeprefix("gw")
            self.device = open_device(name, emulate=emulate, worker=int(worker) if worker.isdigit() else 0)

    @cached_property
    def _subjects(self) -> dict[Subject, Kernel]:
        tiers = TIERS[: TIERS.index(self._options.tier) + 1]
        kernels = load_backend(self._options.backend).kernels()
        subjects = {Subject.of(load_op(kernel.op), kernel): kernel for kernel in kernels if kernel.tier in tiers}
        return subjects | {backward_of(x): kernel for x, kernel in subjects.items() if kernel.differentiable}

    def known_failure(self, kernel: str, dtype: str, case_id: str) -> KnownFailure | None:
        return next((x for x in self.known if x.covers(kernel, dtype, case_id) and x.is_in_range), None)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not (marker := metafunc.definition.get_closest_marker("op")):
            return
        op = load_op(*marker.args)
        cases = op.cases(self._options.tier)
        if "golden_case" in metafunc.fixturenames:
            goldens = [GoldenCase(case, dtype) for case in cases if case.golden for dtype in case.dtypes]
            metafunc.parametrize("golden_case", goldens, ids=lambda x: f"{x.case.name}-{x.dtype}")
        if "kernel_case" in metafunc.fixturenames:
            # The op itself, and its gradients if any kernel has them.
            ways = dict.fromkeys(subject.op for subject in self._subjects if subject.op.name == op.name)
            tests = [test for way in ways for test in self._tests(way)]
            metafunc.parametrize("kernel_case", tests, ids=lambda x: f"{x.subject.name}-{x.dtype}-{x.case.name}")

    def _tests(self, op: Op) -> Iterator[KernelCase]:
        subjects = [subject for subject in self._subjects if subject.op is op]
        cases, is_quick = op.cases(self._options.tier), self._options.tier == "quick"
        rotates = is_quick and op.name in self.device.rotated
        turns = rotate(cases, [d for d in DTYPES if any(d in x.dtypes for x in subjects)]) if rotates else {}
        for dtype in DTYPES:
            wanted = [case for case in cases if dtype in case.dtypes]
            kept = affordable(turns.get(dtype, wanted), self.device.max_work.get(op.name, math.inf))
            self.left_out[op.name] += (len(wanted) - len(kept)) * sum(dtype in x.dtypes for x in subjects)
            # Kernels vary fastest, so that those which share a case share its reference and budget too.
            for case, subject in product(kept, subjects):
                is_due = not is_quick or re.fullmatch(self._subjects[subject].quick_cases, case.name)
                if is_due and subject.takes_on(case):
                    yield KernelCase(subject, dtype, case)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._options.update_snapshots:
            # An update is from mpmath alone, and a kernel's test could meet a golden that is not yet rewritten.
            judging = [item for item in items if "kernel_case" in getattr(item, "fixturenames", ())]
            self._config.hook.pytest_deselected(items=judging)
            items[:] = [item for item in items if "kernel_case" not in getattr(item, "fixturenames", ())]

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["goldref_left_out"] = dict(self.left_out)

    @pytest.fixture
    def conforms(self, request: pytest.FixtureRequest) -> Conforms:
        """Judges a kernel on a case. Inconclusive and unsupported cases are skipped, with the reason."""

        def assert_conforms(test: KernelCase) -> None:
            __tracebackhide__ = True
            subject, dtype, case = test
            try:
                result = judge(subject, case, dtype, self._options.seed)
            except GoldenError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            record = asdict(result) | {"kernel": subject.name, "declarations": subject.declarations}
            request.node.user_properties.append((RESULT_PROPERTY, json.dumps(record)))
            if result.verdict is Verdict.FAIL:
                if known := self.known_failure(subject.name, dtype, case.id):
                    pytest.xfail(known.reason)
                rerun = self._rerun_command(request.node.name, case)
                pytest.fail(f"{result.message}\n  declared: {subject.declarations}\n  rerun: {rerun}", pytrace=False)
            if result.verdict is not Verdict.PASS:
                pytest.skip(f"{result.verdict}: {result.message}")

        return assert_conforms

    @pytest.fixture
    def is_current(self, snapshot: SnapshotAssertion) -> IsCurrent:
        """Recomputes a golden in mpmath and compares its bytes, or under --snapshot-update stores them."""

        def assert_is_current(test: GoldenCase) -> None:
            __tracebackhide__ = True
            case, dtype = test
            golden = compute_golden(load_op(case.op), case, dtype)
            if golden != snapshot.use_extension(GoldenExtension)(name=f"{case.id}/{dtype}"):
                path = path_of(case.op, case.name, dtype)
                try:
                    load(path, inputs=golden.inputs, options=golden.options)
                    raise GoldenError(path, "is stale: the reference now gives other outputs")
                except GoldenError as error:
                    raise pytest.fail.Exception(str(error), pytrace=False) from None

        return assert_is_current

    def _rerun_command(self, test_name: str, case: Case) -> str:
        options = self._options
        target = f"goldref.conformance.{case.op}.test_{case.op}::{test_name}"
        flags = [f"--backend={options.backend}", *["--emulate"] * options.emulate, f"--tier={options.tier}"]
        return shlex.join(["pytest", "--pyargs", target, *flags, f"--seed={options.seed}"])
