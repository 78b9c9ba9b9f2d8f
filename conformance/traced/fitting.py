"""Tracing a function as its cases will: to find what nobody has said of it, and so that whatever is amiss shows now."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from goldref.conformance.traced.domains import REAL, parse_domain
from goldref.conformance.traced.families import Inputs
from goldref.conformance.traced.function import Reference
from goldref.conformance.traced.graph_op import AS_WRITTEN
from goldref.conformance.traced.parameters import Parameters
from goldref.conformance.traced.roles import roles
from goldref.conformance.traced.shapes import named_sizes
from goldref.conformance.traced.sizing import Sizing, usual_sizes
from goldref.errors import UsageError
from goldref.judge.frameworks import framework_of
from goldref.ops.draw import Draw
from goldref.ops.modules import is_module
from goldref.reference.formats import FLOAT_FORMATS
from goldref.reference.graph import Graph, NotModelledError, OutsideDomainError

SizesSpec = Mapping[str, int | Sequence[int]]

_MOST_LENGTHS = 6


@dataclass
class Fitting:
    parameters: Parameters
    references: Mapping[str, Reference]
    sizes: SizesSpec
    dtype: str
    #: The arguments of each trace that failed, in words.
    _attempts: dict[BaseException | None, str] = field(default_factory=dict)

    def _graph(self, inputs: Inputs, at: Mapping[str, int], form: str = AS_WRITTEN, /, **changes: Any) -> Graph:
        draw, named = Draw(self.parameters.signature.name, 0, self.dtype), named_sizes(at)
        arrays = [*inputs.always, *(x for x in changes if x in inputs.arguments)]
        specs = {x: inputs.spec(x, draw, named) for x in arrays}
        options = {x: value for x, value in (self.parameters.usual | changes).items() if x not in specs}
        scalars = {x: value(draw, named) if callable(value) else value for x, value in options.items()}
        static = {x: inputs.array(x, draw, named) for x in self.references[form].static if x in specs}
        try:
            return self.references[form].traced(self.dtype, specs, scalars, static)
        except OutsideDomainError as error:
            words = [f"{x} {spec.dtype} {list(spec.shape)}" for x, spec in specs.items()]
            self._attempts[error] = ", ".join([*words, *(f"{x}={value!r}" for x, value in scalars.items())])
            raise

    def with_roles(self, inputs: Inputs) -> Inputs:
        """With a domain for each array that the function uses as indices, lengths or a mask."""
        unstated = {name: x for name, x in inputs.arguments.items() if x.domain is REAL and not x.is_stated}
        names = [name for name, x in unstated.items() if x.dtype not in FLOAT_FORMATS]
        given = {name: x[0] if isinstance(x, Sequence) else x for name, x in self.sizes.items()}
        optional = dict.fromkeys((x for x in inputs.arguments if x not in inputs.always), True)
        for step in (1, 4) if names else ():
            at = usual_sizes(inputs.shapes, dict.fromkeys(inputs.shapes.sizes, step), given)

            def graph_with(dtypes: Mapping[str, str], at: Mapping[str, int] = at) -> Graph | None:
                typed = {name: replace(unstated[name], dtype=unstated[name].dtype or x) for name, x in dtypes.items()}
                with suppress(OutsideDomainError):
                    return self._graph(replace(inputs, arguments={**inputs.arguments, **typed}), at, **optional)
                return None

            if inputs.shapes.allow(at) and (found := roles(names, graph_with)) is not None:
                lengths = {int(x(at)): x.text for shape in inputs.shapes.lengths.values() for x in shape}
                for name, role in found.items():
                    domain = parse_domain(name, role.domain.format(lengths.get(role.bound, role.bound)), at, None)
                    unstated[name] = replace(unstated[name], domain=domain, dtype=unstated[name].dtype or role.dtype)
                break
        for name in (name for name in names if unstated[name].dtype and unstated[name].domain is REAL):
            raise UsageError(f'{name} holds integers, so say which, as in domains={{"{name}": "indices below V"}}')
        return replace(inputs, arguments={**inputs.arguments, **unstated})

    def sizing(self, inputs: Inputs) -> Sizing:
        given, name = self.parameters, self.parameters.signature.name
        try:
            sizing = self._first_sizing(inputs)
            plain = sizing.plain._asdict()
            for array in (x for x in inputs.arguments if x not in inputs.always):
                self._graph(inputs, plain, **{array: True})
            for option in (x for x in given.values if x not in given.signature.extensions):
                for value in given.values[option]:
                    self._graph(inputs, plain, **{option: value})
            shapes = {form: [x.shape for x in self._graph(inputs, plain, form).outputs] for form in self.references}
        except OutsideDomainError as error:
            if isinstance(error.__cause__, NotModelledError):
                raise UsageError(f"{name} cannot be a reference: {error.__cause__}") from error.__cause__
            framework = self.references[AS_WRITTEN].framework
            raise UsageError(
                f"{name} cannot take {self._attempts[error]} as {framework} arrays: {error}\n"
                "  Check its `framework`, its shapes, and that each array of integers has a domain."
            ) from error.__cause__
        for form in (x for x in shapes if shapes[x] != shapes[AS_WRITTEN]):
            raise UsageError(f"the algorithm {form} returns other shapes than {name} does")
        return sizing

    def _first_sizing(self, inputs: Inputs) -> Sizing:
        errors, lucky = [], []
        for pinned in ({}, *self._pinned(inputs)):
            try:
                found = Sizing(
                    inputs.shapes, {**pinned, **self.sizes}, lambda at: self._graph(inputs, at), inputs.have_room
                )
                # Two sizes with large steps may only happen to divide each other.
                if sum(step > 2 for size, step in found.steps.items() if size not in found.listed) < 2:
                    return found
                lucky.append(found)
            except OutsideDomainError as error:
                errors.append(error)
                if isinstance(error.__cause__, NotModelledError):
                    break
        if lucky:
            return lucky[0]
        raise errors[0]

    def _pinned(self, inputs: Inputs) -> Iterator[dict[str, list[int]]]:
        """Weights that the function holds may fix a size, and one count of heads may have to divide another."""
        free = [size for size in inputs.shapes.sizes if size not in self.sizes]
        held = _held_shapes(self.references[AS_WRITTEN].function)
        for length in [*dict.fromkeys(n for shape in held for n in reversed(shape) if n > 1)][:_MOST_LENGTHS]:
            yield from ({size: [length]} for size in reversed(free))
        inner = {size for shape in inputs.shapes.lengths.values() for x in shape[1:-1] for size in x.names}
        yield from ({many: [6], few: [2]} for many, few in combinations((x for x in free if x in inner), 2))


def _held_shapes(x: Any) -> Iterator[tuple[int, ...]]:
    """Of a module's parameters, or of the arrays and modules that a function names."""
    named = inspect.getclosurevars(x)[:2] if inspect.isfunction(x) else [{"": x}]
    for held in (held for scope in named for held in scope.values()):
        if is_module(held):
            yield from (tuple(weight.shape) for weight in (*held.parameters(), *held.buffers()))
        elif framework_of(held):
            yield tuple(held.shape)
