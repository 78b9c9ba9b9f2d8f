"""An array that lets autograd follow a formula written in plain NumPy.

autograd wants its own functions in place of NumPy's, and no assignment to elements. `Traced` translates both, so that
the formulas need not know that they are being differentiated.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Protocol

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, defvjp_argnums, primitive
from autograd.tracer import getval
from numpy.lib.mixins import NDArrayOperatorsMixin

from goldref.reference.formats import Array

#: One of autograd's boxes, or a plain array if the value does not depend on the inputs.
Box = Any


class Rules(Protocol):
    """The steps whose way back depends on the arithmetic."""

    keep: Callable[[Array], Array]

    def spread(self, x: Box, shape: tuple[int, ...]) -> Box: ...

    def divide(self, x: Box, y: Box) -> Box: ...


class Traced(NDArrayOperatorsMixin):
    def __init__(self, box: Box, rules: Rules) -> None:
        self.box, self._rules = box, rules

    def _wrap(self, box: Box) -> Any:
        """Comparisons and indices have no gradient, and stay plain."""
        return Traced(box, self._rules) if getval(box).dtype == np.float64 else box

    def _aligned(self, operands: Sequence[Any]) -> list[Box]:
        boxes = [unwrap(x) for x in operands]
        shape = np.broadcast_shapes(*(np.shape(getval(x)) for x in boxes))
        return [x if x is getval(x) else self._rules.spread(x, shape) for x in boxes]

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        function = self._rules.divide if ufunc is np.divide else getattr(anp, ufunc.__name__)
        return self._wrap(function(*self._aligned(operands)))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        if function is np.concatenate:
            return self._wrap(_concatenate(*map(unwrap, args[0]), **options))
        if function is np.broadcast_to:
            return self._wrap(self._rules.spread(self.box, args[1]))
        if function is np.take_along_axis:
            positions = np.arange(getval(self.box).size).reshape(self.shape)
            return self.reshape(-1)[function(positions, *args[1:], **options)]
        boxes = self._aligned(args) if function is np.where else map(unwrap, args)
        return self._wrap(getattr(anp, function.__name__)(*boxes, **options))

    def __getitem__(self, index: Any) -> Any:
        return self._wrap(self.box[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.box = _assign(self.box, self._rules.spread(unwrap(value), getval(self.box)[index].shape), index)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return getval(self.box).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return getval(self.box).dtype

    @property
    def T(self) -> Any:
        return self._wrap(self.box.T)

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def swapaxes(self, first: int, second: int) -> Any:
        return self._wrap(self.box.swapaxes(first, second))

    def reshape(self, *shape: Any) -> Any:
        return self._wrap(self.box.reshape(*shape))

    def astype(self, dtype: Any) -> Any:
        return self._wrap(self.box.astype(dtype))

    def max(self, **options: Any) -> Array:
        """A constant, as in every kernel: the formulas take a maximum only to shift a softmax, which ignores it."""
        return self._rules.keep(getval(self.box).max(**options))


def unwrap(x: Any) -> Box:
    return x.box if isinstance(x, Traced) else x


@primitive
def _concatenate(*parts: Array, axis: int = 0) -> Array:
    """autograd's own takes time quadratic in the number of parts, and a recurrence has one for each token."""
    return np.concatenate(parts, axis)


def _split(traced: Sequence[int], _: Array, parts: Sequence[Array], options: dict[str, int]) -> Callable[..., Any]:
    axis = options.get("axis", 0)
    cuts = list(accumulate(part.shape[axis] for part in parts))

    def split(gradient: Array) -> list[Array]:
        pieces = np.split(gradient, cuts, axis)
        return [pieces[position] for position in traced]

    return split


@primitive
def _assign(x: Array, value: Any, index: Any) -> Array:
    changed = x.copy()
    changed[index] = value
    return changed


defvjp_argnums(_concatenate, _split)
defvjp(
    _assign,
    lambda _, x, value, index: lambda gradient: _assign(gradient, 0.0, index),
    lambda _, x, value, index: lambda gradient: gradient[index],
)
