"""The Station of a run of the suite: a backend's device, its kernels, and which cases each of them gets."""

import math
import re
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product

from goldref.conformance.gradients import backward_of
from goldref.isolation.station import KernelCase, Plan, Station
from goldref.judge.case import TIERS
from goldref.judge.op import Op
from goldref.judge.subject import Subject
from goldref.kernels.backend import Device, Kernel
from goldref.reference.formats import DTYPES
from goldref.registry import load_backend, load_op
from goldref.suite.device import open_device
from goldref.suite.selection import affordable, rotate


class BackendStation(Station):
    def __init__(self, backend: str, emulate: bool, worker: int, tier: str) -> None:
        super().__init__()
        self._backend, self._tier = backend, tier
        self._device = open_device(backend, emulate=emulate, worker=worker)

    def device(self) -> Device:
        return self._device

    @cached_property
    def _kernels(self) -> dict[tuple[str, str], Kernel]:
        tiers = TIERS[: TIERS.index(self._tier) + 1]
        return {(x.name, x.op): x for x in load_backend(self._backend).kernels() if x.tier in tiers}

    def subject(self, kernel: str, op: str) -> Subject:
        return Subject.of(load_op(op), self._kernels[kernel, op])

    def plan(self, op: str) -> Plan:
        forward = {self.subject(kernel.name, op): kernel for kernel in self._kernels.values() if kernel.op == op}
        subjects = forward | {backward_of(x): kernel for x, kernel in forward.items() if kernel.differentiable}
        # The op itself, and its gradients if any kernel has them.
        ways = dict.fromkeys(subject.op for subject in subjects)
        plans = [self._plan(way, {x: kernel for x, kernel in subjects.items() if x.op is way}) for way in ways]
        return Plan(tuple(test for plan in plans for test in plan.tests), sum(plan.left_out for plan in plans))

    def _plan(self, op: Op, subjects: dict[Subject, Kernel]) -> Plan:
        cases, is_quick = op.cases(self._tier), self._tier == "quick"
        rotates = is_quick and op.name in self._device.rotated
        variants = {x for x in cases if any(fnmatchcase(x.id, glob) for glob in self._device.shape_variants)}
        due = [x for x in cases if x in variants or not (x.is_echo and is_quick and self._device.emulated)]
        turns = rotate(due, [d for d in DTYPES if any(d in x.dtypes for x in subjects)]) if rotates else {}
        tests, left_out = [], 0
        for dtype in DTYPES:
            wanted = [case for case in cases if dtype in case.dtypes]
            share = turns.get(dtype, [case for case in due if dtype in case.dtypes])
            kept = affordable(share, self._device.max_work.get(op.name, math.inf))
            left_out += (len(wanted) - len(kept)) * sum(dtype in x.dtypes for x in subjects)
            # Kernels vary fastest, so that those which share a case share its reference and budget too.
            for case, subject in product(kept, subjects):
                is_due = not is_quick or re.fullmatch(subjects[subject].quick_cases, case.name)
                if is_due and subject.takes_on(case):
                    tests.append(KernelCase.of(subject, dtype, case))
        return Plan(tuple(tests), left_out)
