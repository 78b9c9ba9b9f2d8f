"""How an op's kernels are called, as plain data. A process that only calls a kernel needs no more of its op."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from goldref.ops.calling import OUT


@dataclass(frozen=True)
class Signature:
    """`Op` describes `required`, `features`, `extensions`, `stand_ins` and `output_switch`.

    Attributes:
        bundles: The arguments that are tuples of arrays, with the names of those arrays.
        nests_outputs: Whether a kernel may return even a single output in a tuple or a dict.
        output_keys: The order of the outputs, for a kernel that returns them as a dict. jax.jit sorts one.
        variants: The other lists of positional arguments that a convention may ask for, the longer ones first.
        problem: For the op of a problem file, what it takes to make a kernel of an answer.
        omittable: The required option that a convention of calling lets a kernel go without.
    """

    name: str
    positional: tuple[str, ...]
    required: tuple[str, ...] = ()
    features: Mapping[str, Any] = field(default_factory=dict)
    extensions: tuple[str, ...] = ()
    bundles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    nests_outputs: bool = False
    output_keys: tuple[str, ...] = ()
    problem: Mapping[str, Any] = field(default_factory=dict)
    variants: tuple[tuple[str, ...], ...] = ()
    omittable: str = ""
    output_switch: str = ""
    stand_ins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def may_take_out(self) -> bool:
        """Whether the name of an output's buffer is free. A problem file has a way of its own to pass one."""
        return not self.problem and OUT not in (*self.positional, *self.required, *self.features)

    def arrange(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A call's arrays and options, as those that go by position and those that go by keyword."""
        keywords = dict(arguments)
        for name, members in self.bundles.items():
            keywords[name] = tuple(map(keywords.pop, members))
        positional = next((x for x in (self.positional, *self.variants) if keywords.keys() >= {*x}), self.positional)
        return [keywords.pop(name) for name in positional], keywords

    def ordered(self, result: Any) -> Any:
        """What a kernel returned, with the outputs in the op's order."""
        is_by_key = isinstance(result, Mapping) and self.output_keys and result.keys() == set(self.output_keys)
        return {key: result[key] for key in self.output_keys} if is_by_key else result

    def __str__(self) -> str:
        keywords = [*self.required, *(f"{name}={default}" for name, default in self.features.items())]
        return f"{self.name}({', '.join([*self.positional, *(['*', *keywords] if keywords else [])])})"
