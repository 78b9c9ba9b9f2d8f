"""How a function's parameters take an op's arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

from goldref.errors import UsageError, require_choice
from goldref.judge.calling import OUT_FIRST
from goldref.judge.executor import Interface, Request
from goldref.kernels.backend import Kernel
from goldref.ops.calling import OUT
from goldref.ops.modules import forward_of
from goldref.ops.signature import Signature
from goldref.run.stand_ins import stand_ins_among, standing_in

WRAP_IT = (
    "Wrap it in a function that takes the arrays by position and the options by keyword; those with a default may be "
    "left out."
)


class Binding:
    """Making one raises UsageError if the kernel's signature does not fit its op, whatever it may declare."""

    def __init__(self, op: Signature, kernel: Kernel) -> None:
        self._spelling, self._signature = _spelling(op, kernel.keywords), _signature(op, kernel)
        parameters, whole = self._signature.parameters, op
        renamed = {kernel.keywords.get(name, name): x for name, x in parameters.items()}
        stand_ins = stand_ins_among(op, renamed)
        self._op = op = standing_in(op, renamed, stand_ins) if stand_ins else op
        kept = (*op.positional, *op.required, *op.features)
        replaced = tuple(x for x in (*whole.positional, *whole.required, *whole.features) if x not in kept)
        given = {name: parameters.get(self._spelling.get(name, name)) for name in op.features}
        named = {name: x for name, x in given.items() if x}
        #: They are always passed, since its defaults may not be the op's.
        self.defaults = {name: op.features[name] for name in named}
        takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
        features = tuple(x for x in op.features if x in named or (takes_any and x not in op.extensions))
        plain = self._bound("", "")
        misfit = f"{kernel.name}{self._signature} cannot be called as {op}: {plain}" if isinstance(plain, str) else ""
        for lacking in dict.fromkeys(("", op.omittable)):
            attempts = {x: self._bound(x, lacking) for x in ("", *(OUT, OUT_FIRST) * op.may_take_out)}
            if ways := {buffer: x for buffer, x in attempts.items() if not isinstance(x, str)}:
                break
        else:
            others = f" If it takes any of {', '.join(op.stand_ins)} by another name, declare that in `keywords`."
            raise UsageError(f"{misfit}. {WRAP_IT}{others * bool(op.stand_ins)}")
        for name in () if takes_any else kernel.keywords:
            require_choice(f"keyword of {kernel.name},", name, parameters)
        bound = {*next(iter(ways.values())), *ways.get(OUT, ())}
        self.interface = Interface(
            tuple(x for x in whole.features if x in (*features, *stand_ins, *replaced)),
            tuple(x.name for x in parameters.values() if x.name not in bound and _is_named(x)),
            tuple(name for name, x in named.items() if name not in stand_ins and x.default is not op.features[name]),
            buffers=tuple(filter(None, ways)),
            needs_buffer="" not in ways,
            lacks=lacking,
            can_omit=not all(isinstance(self._bound(buffer, op.omittable), str) for buffer in ways),
            misfit=misfit,
            stand_ins=stand_ins,
            positional=op.positional if stand_ins else (),
            replaced=replaced,
        )

    def _bound(self, buffer: str, lacking: str) -> tuple[str, ...] | str:
        """The parameters that such a call gives values to, or else why there can be no such call."""
        options = [*(x for x in self._op.required if x != lacking), *self.defaults, *[OUT] * (buffer == OUT)]
        first, keywords, errors = [OUT] * (buffer == OUT_FIRST), self._spelled(dict.fromkeys(options)), []
        # A kernel that fits only a variant is let in. If it does not declare that convention, its diagnosis names it.
        for positional in (self._op.positional, *self._op.variants):
            try:
                return tuple(self._signature.bind(*first, *positional, **keywords).arguments)
            except TypeError as error:
                errors.append(str(error))
        return errors[0]

    def _spelled(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {self._spelling.get(name, name): x for name, x in options.items()}

    def arranged(self, arguments: Mapping[str, Any], request: Request) -> tuple[list[Any], dict[str, Any]]:
        """Those that go by position, and those that go by keyword, under the kernel's own names."""
        positional, keywords = self._op.arrange({x: y for x, y in arguments.items() if x not in request.withheld})
        return [keywords.pop(OUT), *positional] if request.out_first else positional, self._spelled(keywords)


def _spelling(op: Signature, keywords: Mapping[str, str]) -> dict[str, str]:
    """By the op's name for an option, the kernel's."""
    if not isinstance(keywords, Mapping):
        raise UsageError('give `keywords` as a dict from its names to ours, such as {"is_causal": "causal"}')
    for ours in keywords.values():
        require_choice(
            f"{op.name} option",
            ours,
            [*dict.fromkeys([*op.required, *op.features, *op.stand_ins]), *[OUT] * op.may_take_out],
        )
    spelling = {ours: name for name, ours in keywords.items()}
    if len(spelling) < len(keywords) or keywords.keys() & ({*op.required, *op.features} - spelling.keys()):
        raise UsageError(f"keywords is {keywords}; give each option one name, which no other option has")
    return spelling


def _signature(op: Signature, kernel: Kernel) -> inspect.Signature:
    if not callable(kernel.function):
        raise UsageError(f"the kernel must be a function like {op}, not {kernel.function!r}")
    try:
        return inspect.signature(forward_of(kernel.function))
    except ValueError:  # A built-in such as torch.matmul: it takes what every kernel must, and what is declared.
        required = [name for name in op.required if name not in kernel.keywords.values()]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [inspect.Parameter(name, kind) for name in (*op.positional, *required, *kernel.keywords)]
        )


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
