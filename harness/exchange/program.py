"""A kernel that goldref cannot call, and knows only by its answers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from typing import Any, Unpack

import numpy as np

from goldref.declare import Declarations, declare
from goldref.errors import require_choice
from goldref.judge.call import Call
from goldref.judge.op import OutputSpec
from goldref.judge.subject import Subject
from goldref.judge.verdict import UnsupportedError

#: From a call and the outputs that it needs, both in the kernel's own conventions, to those outputs.
Answer = Callable[[Call, tuple[OutputSpec, ...]], tuple[Any, ...]]


def unanswered(*arrays: Any, **options: Any) -> tuple[Any, ...]:
    raise UnsupportedError("it gave no answer to this call")


@dataclass(frozen=True, eq=False)
class Program(Subject):
    """Having no signature, it lists its `features`."""

    features: Collection[str] = ()
    answer: Answer = unanswered

    @classmethod
    def declared_as(
        cls, op: str, name: str, features: Collection[str], **declarations: Unpack[Declarations]
    ) -> "Program":
        subject = declare(op, unanswered, **declarations).declaring(name=name)
        for feature in features:
            require_choice(f"{op} feature", feature, subject.op.features)
        return cls(**{x.name: getattr(subject, x.name) for x in fields(Subject) if x.init}, features=features)

    def supports(self, feature: str) -> bool:
        return feature in self.features

    def invoke(self, call: Call) -> tuple[Any, ...]:
        self.require_support(call, "its features lack")
        if call.layouts:
            raise UnsupportedError("a file cannot hold a view, or the memory around an array")
        return self.answer(self.op.to_kernel(call, self.conventions), self.wanted(call))

    def wanted(self, call: Call) -> tuple[OutputSpec, ...]:
        """The outputs of `call` in its own layout. `from_kernel` only exchanges two axes, so it goes either way."""
        specs = self.op.outputs(call)
        blanks = self.op.from_kernel(tuple(np.broadcast_to(0, spec.shape) for spec in specs), self.conventions)
        return tuple(spec._replace(shape=blank.shape) for spec, blank in zip(specs, blanks, strict=True))
