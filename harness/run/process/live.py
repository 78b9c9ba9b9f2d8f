"""A program in any language that answers calls over a pipe, with the tensor files of an export."""

import json
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO

from goldref.errors import UsageError, require_choice
from goldref.judge.executor import Request
from goldref.judge.verdict import FailureError
from goldref.kernels.backend import Device
from goldref.ops.call import Outputs
from goldref.ops.op import Op
from goldref.run.files.calls import Reply, interface_of, write_call
from goldref.run.files.tensor_files import CONTAINERS
from goldref.run.process.child import Child
from goldref.run.process.supervised import Supervised

#: How a kernel's name says that the rest is a command line.
PREFIX = "exec:"
FORMAT, FORMAT_VERSION = "goldref-call", 1
_DONE = b"goldref done"


class Live(Supervised):
    def __init__(self, op: Op, command: str, features: Sequence[str] | None, container: str, timeout: float) -> None:
        super().__init__(timeout)
        require_choice("format", container, CONTAINERS)
        try:
            program, *arguments = shlex.split(command)
        except ValueError as error:
            raise UsageError(f"{command!r} is no command line: {error}") from error
        if not (found := shutil.which(program)):
            raise UsageError(f"cannot run {program}: no such program, or it is not executable; here, write ./NAME")
        self._op, self._command, self._folder = op, [str(Path(found).absolute()), *arguments], str(Path.cwd())
        self.interface, self.name, self._container = interface_of(op, features), Path(program).name, container
        self._child: Child | None = None

    def _start(self) -> None:
        if not (self._child and self._child.is_running):
            try:
                self._child = Child(self._command, _answers, self._folder)
            except OSError as error:
                raise UsageError(f"cannot run {self._command[0]}: {error.strerror}") from error

    def _exchange(self, request: Request, seconds: float) -> Outputs:
        assert self._child
        # A new folder for each call, so that no earlier output can pass for this one's.
        with tempfile.TemporaryDirectory(prefix="goldref-") as name:
            listed = write_call(Path(name), "call", self._container, self._op, self.interface, request)
            head = {"format": FORMAT, "version": FORMAT_VERSION, "op": self._op.name, "dtype": request.call.dtype}
            body = {key: asdict(listed)[key] for key in ("options", "inputs", "outputs", "unsupported")}
            line = json.dumps({**head, "folder": name, **body}, ensure_ascii=False) + "\n"
            self._child.ask(lambda pipe: pipe.write(line.encode()), seconds, self.limit)
            try:
                return Reply.of(Path(name), listed).read()
            except UsageError as error:
                raise FailureError("type", str(error).replace(name, ".")) from None

    def device(self) -> Device:
        return Device("an unnamed device", f"through {self.name}", emulated=False)

    def close(self) -> None:
        if self._child:
            self._child.dismiss()


def _answers(pipe: IO[bytes]) -> Iterator[bytes]:
    return (line for line in pipe if line.rstrip().endswith(_DONE))
