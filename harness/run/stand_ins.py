"""The signature by which a kernel is called if it takes some of an op's stand-ins."""

from collections.abc import Mapping
from dataclasses import replace
from inspect import Parameter

from goldref.ops.calling import OUT
from goldref.ops.signature import Signature


def stand_ins_among(op: Signature, parameters: Mapping[str, Parameter]) -> tuple[str, ...]:
    """Those that the kernel takes. `parameters` are its own, under the op's names.

    Those that replace the same arguments count only together. Some are features too, which a kernel may offer beside
    those arguments: it then gives them defaults, and has room for all of the op's arrays.
    """

    def is_taken(name: str) -> bool:
        group = [x for x, replaced in op.stand_ins.items() if replaced == op.stand_ins[name]]
        if not all(x in parameters for x in group):
            return False
        is_optional = all(x in op.features and parameters[x].default is not Parameter.empty for x in group)
        return not (is_optional and _has_room(op, parameters))

    return tuple(filter(is_taken, op.stand_ins))


def _by_position(parameters: Mapping[str, Parameter]) -> list[str]:
    kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, x in parameters.items() if x.kind in kinds and name != OUT]


def _has_room(op: Signature, parameters: Mapping[str, Parameter]) -> bool:
    arrays = [x for x in _by_position(parameters) if x not in (*op.required, *op.features)]
    joined = sum(len({*op.stand_ins[x]} & {*op.positional}) - 1 for x in arrays if x in op.stand_ins)
    takes_any = any(x.kind is x.VAR_POSITIONAL for x in parameters.values())
    return takes_any or len(arrays) + joined >= len(op.positional)


def standing_in(op: Signature, parameters: Mapping[str, Parameter], taken: tuple[str, ...]) -> Signature:
    """Each stand-in goes where the kernel has it, and the op's remaining arrays fill the other places in order."""
    replaced = {name for x in taken for name in op.stand_ins[x]}
    left, positional = [x for x in op.positional if x not in replaced], list[str]()
    for name in _by_position(parameters):
        if not left and (name not in taken or parameters[name].default is not Parameter.empty):
            break
        positional.append(name if name in taken else left.pop(0))
    gone = {*positional, *replaced.difference(parameters)}
    features = {name: x for name, x in {**op.features, **dict.fromkeys(taken)}.items() if name not in gone}
    required = tuple(name for name in op.required if name not in gone)
    return replace(op, positional=(*positional, *left), required=required, features=features)
