"""One process's part in a run of the suite: turning kernels and cases into tests, and verdicts into outcomes."""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pytest
from syrupy.assertion import SnapshotAssertion

from goldref.errors import UsageError
from goldref.golden.extension import GoldenExtension
from goldref.golden.store import GoldenError, load, path_of
from goldref.isolation.station import KernelCase as KernelCase
from goldref.isolation.supervisor import DEFAULT_TIMEOUT, Supervisor
from goldref.isolation.wire import REFUSALS
from goldref.judge.case import Case
from goldref.judge.goldens import compute_golden
from goldref.judge.verdict import Verdict
from goldref.kernels.backend import Device
from goldref.registry import load_op, require_backend
from goldref.reports.origin import UNOPENED
from goldref.reports.shard import Shard, digest
from goldref.suite.known_failures import SHIPPED, KnownFailure, read_known_failures
from goldref.suite.station import BackendStation

#: The user property that carries a test's result from its worker to the summary, as a Sheet of one entry.
RESULT_PROPERTY = "goldref"
#: The key under which a worker hands over its Facts.
FACTS_KEY = "goldref"


class GoldenCase(NamedTuple):
    case: Case
    dtype: str


Conforms = Callable[[KernelCase], None]
IsCurrent = Callable[[GoldenCase], None]


@dataclass
class Facts:
    """What a process learns by opening the device and collecting the tests.

    Attributes:
        left_out: By op, the tests that emulation could not afford.
        planned: How many tests were selected before sharding; `plan` is their digest.
    """

    device: Device = UNOPENED
    left_out: dict[str, int] = field(default_factory=dict)
    planned: int = 0
    plan: str = ""


class SuiteRun:
    def __init__(self, config: pytest.Config, *, distributes: bool) -> None:
        self._config, self._options, self._distributes = config, config.option, distributes
        options, self.facts = config.option, Facts()
        require_backend(options.backend)
        self.shard = Shard.parse(options.shard)
        paths = (SHIPPED, *map(Path, options.known_failures))
        self.known = [entry for path in paths for entry in read_known_failures(path)]
        worker = getattr(config, "workerinput", {}).get("workerid", "gw0").removeprefix("gw")
        keywords = {"backend": options.backend, "emulate": options.emulate, "tier": options.tier}
        keywords["worker"] = int(worker) if worker.isdigit() else 0
        # A TPU belongs to one process, so a controller never opens a device itself.
        isolated = distributes or not options.no_isolation
        self.supervisor = Supervisor(BackendStation, keywords, timeout=options.case_timeout, isolated=isolated)

    def open(self) -> None:
        self.facts.device = self.supervisor.device()
        if self._distributes:
            self.supervisor.close()

    def known_failure(self, test: KernelCase) -> KnownFailure | None:
        return next((x for x in self.known if x.covers(test.kernel, test.dtype, test.case_id) and x.is_in_range), None)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not (marker := metafunc.definition.get_closest_marker("op")):
            return
        op = load_op(*marker.args)
        if "golden_case" in metafunc.fixturenames:
            cases = op.cases(self._options.tier)
            goldens = [GoldenCase(case, dtype) for case in cases if case.golden for dtype in case.dtypes]
            metafunc.parametrize("golden_case", goldens, ids=lambda x: f"{x.case.name}-{x.dtype}")
        if "kernel_case" in metafunc.fixturenames:
            try:
                plan = self.supervisor.plan(op.name)
            except UsageError as error:
                raise pytest.Collector.CollectError(str(error)) from None
            self.facts.left_out[op.name] = plan.left_out
            metafunc.parametrize("kernel_case", plan.tests, ids=lambda x: x.name)

    @pytest.hookimpl(trylast=True)  # After -k and -m, which belong to the plan.
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._options.update_snapshots:
            # An update is from mpmath alone, and a kernel's test could meet a golden that is not yet rewritten.
            self._keep(items, lambda item: "kernel_case" not in getattr(item, "fixturenames", ()))
        self.facts.planned, self.facts.plan = len(items), digest(sorted(item.name for item in items))
        self._keep(items, lambda item: self.shard.holds(*_shard_names(item)))

    def _keep(self, items: list[pytest.Item], is_wanted: Callable[[pytest.Item], bool]) -> None:
        if unwanted := {item: None for item in items if not is_wanted(item)}:
            self._config.hook.pytest_deselected(items=list(unwanted))
            items[:] = [item for item in items if item not in unwanted]

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self.supervisor.close()  # The controller may want the device, for diagnosis.
            self._config.workeroutput[FACTS_KEY] = json.dumps(asdict(self.facts))

    @pytest.fixture
    def conforms(self, request: pytest.FixtureRequest) -> Conforms:
        """Judges a kernel on a case. Inconclusive and unsupported cases are skipped, with the reason."""

        def assert_conforms(test: KernelCase) -> None:
            __tracebackhide__ = True
            try:
                entry = self.supervisor.judge(test, self._options.seed)
            except REFUSALS as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            if entry.verdict is Verdict.FAIL:
                known, rerun = self.known_failure(test), self._rerun_command(request.node.name, test)
                message = f"{entry.message}\n  declared: {test.declarations}\n  rerun: {rerun}"
                entry = replace(entry, message=message, known=known.reason if known else None)
            request.node.user_properties.append((RESULT_PROPERTY, json.dumps(asdict(test.sheet(entry)))))
            if entry.known:
                pytest.xfail(entry.known)
            if entry.verdict is Verdict.FAIL:
                pytest.fail(entry.message, pytrace=False)
            if entry.verdict is not Verdict.PASS:
                pytest.skip(f"{entry.verdict}: {entry.message}")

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

    def _rerun_command(self, test_name: str, test: KernelCase) -> str:
        options = self._options
        target = f"goldref.conformance.{test.op}.test_{test.op}::{test_name}"
        flags = [f"--backend={options.backend}", *["--emulate"] * options.emulate, f"--tier={options.tier}"]
        flags += [f"--case-timeout={options.case_timeout:g}"] * (options.case_timeout != DEFAULT_TIMEOUT)
        return shlex.join(["pytest", "--pyargs", target, *flags, f"--seed={options.seed}"])


def _shard_names(item: pytest.Item) -> tuple[str, ...]:
    """All the kernels of one case go to one shard, where they share its reference and budget."""
    test = item.callspec.params.get("kernel_case") if hasattr(item, "callspec") else None
    return (test.case_id, test.dtype) if isinstance(test, KernelCase) else (item.path.name, item.name)
