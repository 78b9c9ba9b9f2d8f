"""The Station of `goldref check`: the one kernel that the command line names."""

from argparse import Namespace
from typing import Any

from goldref.api import planned_cases
from goldref.commands.kernel_arguments import declarations, load_kernel, open_shipped
from goldref.conformance.gradients import backward_of
from goldref.declare import declare
from goldref.isolation.station import KernelCase, Plan, Station
from goldref.judge.subject import Subject
from goldref.kernels.backend import Device
from goldref.reports.origin import device_of


def is_shipped(target: str) -> bool:
    return not target.rpartition(":")[0]


class NamedKernel(Station):
    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self._given = given = Namespace(**arguments)
        shipped = is_shipped(given.kernel)
        kernel, device = open_shipped(given.kernel, given) if shipped else (load_kernel(given.kernel, given), None)
        self._subject = declare(given.op, kernel, **declarations(given))
        self._device = device or device_of([self._subject])

    def device(self) -> Device:
        return self._device

    def plan(self, op: str) -> Plan:
        given = self._given
        backward = backward_of(self._subject) if given.gradients else None
        planned = planned_cases(self._subject, backward, given.dtype, given.tier, given.case)
        return Plan(tuple(KernelCase.of(subject, given.dtype, case) for subject, case in planned))

    def subject(self, kernel: str, op: str) -> Subject:
        return self._subject
