"""One call of an op, as NumPy data."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from goldref.reference.formats import DTYPES, Array, cast, widen

Outputs = tuple[Array, ...]

_RUN = 1 << 20


def runs(x: Array) -> Iterator[Array]:
    """The elements of `x` in order, as flat arrays that are short enough to copy."""
    if x.size <= _RUN:
        yield x.reshape(-1)
    elif (step := _RUN * len(x) // x.size) > 0:
        yield from (x[start : start + step].reshape(-1) for start in range(0, len(x), step))
    else:
        yield from (run for row in x for run in runs(row))


def same_bytes(x: Array, y: Array) -> bool:
    pairs = zip(runs(x), runs(y), strict=True)
    return (x.shape, x.dtype) == (y.shape, y.dtype) and all(a.tobytes() == b.tobytes() for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Call:
    """The arguments of one call.

    Attributes:
        dtype: The input dtype; gates and the like are float32 whatever it is.
        arrays: The positional arguments, in order.
        options: The keyword arguments, some of which are arrays.
        layouts: By argument, the kind of view that the kernel is to get in place of a contiguous array.
        hints: Keywords for the reference alone, such as the way a tie was broken.
    """

    dtype: str
    arrays: Mapping[str, Array]
    options: Mapping[str, Any] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)
    hints: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.arrays[name] if name in self.arrays else self.options[name]

    @property
    def tensors(self) -> dict[str, Array]:
        """Every argument that is an array, positional or not."""
        return {name: x for name, x in {**self.arrays, **self.options}.items() if isinstance(x, np.ndarray)}

    @property
    def scalars(self) -> dict[str, Any]:
        return {name: x for name, x in self.options.items() if not isinstance(x, np.ndarray)}

    def wide(self, name: str) -> Array:
        """A float64 copy of an argument, to compute a changed one from."""
        return widen(self[name])

    def with_(self, **changes: Any) -> "Call":
        """This call with arguments changed or added. A float64 array takes the dtype of the one it replaces."""
        arrays, options, tensors = dict(self.arrays), dict(self.options), self.tensors
        for name, value in changes.items():
            if name in tensors and isinstance(value, np.ndarray | np.generic) and value.dtype == np.float64:
                value = np.asarray(cast(value, tensors[name].dtype.name))
            (arrays if name in arrays else options)[name] = value
        return replace(self, arrays=arrays, options=options)

    def unrounded(self, **changes: Any) -> "Call":
        """`with_`, but arrays stay as they are given. Such a call is for the reference, not for a kernel."""
        arrays = {name: changes.pop(name, x) for name, x in self.arrays.items()}
        return replace(self, arrays=arrays, options={**self.options, **changes})

    def without(self, *names: str) -> "Call":
        return replace(self, options={name: x for name, x in self.options.items() if name not in names})

    def shares_values_with(self, other: "Call") -> bool:
        """Whether they hold the very same objects. It is a cheap way to know that their fingerprints are equal."""
        own, others = ({**x.arrays, **x.options, **x.hints} for x in (self, other))
        return self.dtype == other.dtype and own.keys() == others.keys() and all(own[x] is others[x] for x in own)

    @cached_property
    def has_poison(self) -> bool:
        """Whether a NaN or an infinity comes in. Minus infinity is none: it is how a key or an expert is ruled out."""
        return any(not (widen(run) < np.inf).all() for x in self.tensors.values() for run in runs(x))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for calls that have the same right answer for the same reason. Layouts do not count."""
        digest = hashlib.sha256(self.dtype.encode())
        for name, value in sorted({**self.arrays, **self.options, **self.hints}.items()):
            if isinstance(value, np.ndarray):
                digest.update(f"{name} {value.dtype.name} {value.shape}".encode())
                for run in runs(value):
                    digest.update(run.tobytes())
            else:
                digest.update(f"{name} {value!r}".encode())
        return digest.hexdigest()

    def __str__(self) -> str:
        def describe(name: str, x: Array) -> str:
            traits = [x.dtype.name] * (x.dtype != DTYPES[self.dtype]) + [self.layouts.get(name, "")]
            return " ".join([name, str(list(x.shape)), *filter(None, traits)])

        scalars = (f"{name}={_abridged(value)}" for name, value in self.scalars.items())
        return ", ".join([*(describe(name, x) for name, x in self.tensors.items()), *scalars])


def _abridged(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"[{len(value)} items]" if isinstance(value, list) else repr(value)
