"""Where a kernel runs, and how its arrays are laid out for it.

Every kernel sees 2-D arrays made of whole tiles. Batches and heads are stacked along the rows, and the true sizes
arrive as scalars, so a compiled program depends on its buffers' shapes and on nothing else. Each op has two layers:

- a `@staged` function pads, sorts and crops, written against `target.xp`;
- a `@program` function launches one Pallas kernel over a grid.

A TPU compiles both layers together, once per shape. An emulator would spend nearly all its time on that, so it stages
in NumPy, rounds buffers up to a few bucket sizes, and compiles each program once a bucket with the grid as an argument.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from goldref.kernels.tpu.interpreter import COMPILER_OPTIONS, call_on_bits

Array: TypeAlias = Any
Ref: TypeAlias = Any
Grid: TypeAlias = Sequence[Any]

#: The width of a vector register, and so the smallest tile.
LANES = 128
#: Three quarters of the smallest VMEM from v5 on.
VMEM_LIMIT = 48 * 2**20
#: Buffer lengths in tiles. Longer buffers are a multiple of the last.
BUCKETS = (2, 8, 32)
#: Coarser ones, for a length that several narrow buffers share.
SHARED_BUCKETS = (16, 128)

SCALARS = pl.BlockSpec(memory_space=pltpu.SMEM)


@dataclass(frozen=True)
class Target:
    """How kernels are launched.

    Attributes:
        interpret: False for a TPU; True or a `pltpu.InterpretParams` for one of Pallas's interpreters.
        bucketed: Stage in NumPy and reuse programs across shapes.
        largest_tile: A cap on each kernel's own choice, so that small inputs span several tiles.
    """

    interpret: Any = False
    bucketed: bool = False
    largest_tile: int = 1024

    @property
    def xp(self) -> Any:
        return np if self.bucketed else jnp

    def tile(self, size: int, largest: int) -> int:
        """The tile that covers `size` in the fewest steps, with the least padding."""
        steps = pl.cdiv(size, min(largest, self.largest_tile))
        return round_up(pl.cdiv(size, steps), LANES)

    def capacity(self, size: int, tile: int, buckets: Sequence[int] = BUCKETS) -> int:
        """The length of a buffer for `size` elements. The grid never visits what lies past their last tile."""
        tiles = pl.cdiv(size, tile)
        if self.bucketed:
            tiles = next((bucket for bucket in buckets if bucket >= tiles), round_up(tiles, buckets[-1]))
        return tiles * tile

    def stack(self, x: Array, tile: int, columns: int, shared_rows: int = 0) -> Array:
        """[..., R, C] as one matrix of `columns` columns: each R padded to whole tiles with zeros, one below another.

        Buffers that are given the same `shared_rows` get the same bucket, unless they outgrow it.
        """
        x = x.reshape(-1, *x.shape[-2:])
        count, rows = len(x), round_up(x.shape[1], tile)
        if not self.bucketed:
            return jnp.pad(x, ((0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2]))).reshape(-1, columns)
        length = self.capacity(max(count * rows, shared_rows), LANES, SHARED_BUCKETS if shared_rows else BUCKETS)
        buffer = np.zeros((length, columns), x.dtype)
        buffer[: count * rows].reshape(count, rows, columns)[:, : x.shape[1], : x.shape[2]] = x
        return buffer

    def unstack(self, x: Array, tile: int, shape: Sequence[int]) -> Array:
        """The inverse of `stack`."""
        count, rows = int(np.prod(shape[:-2])), round_up(shape[-2], tile)
        matrices = self.xp.asarray(x)[: count * rows].reshape(count, rows, -1)
        return matrices[:, : shape[-2], : shape[-1]].reshape(shape)

    def table(self, entries: Array) -> Array:
        """A list of scalars, padded to a length that many calls share."""
        return self.xp.pad(entries, (0, self.capacity(len(entries), LANES) - len(entries)))

    def launch(
        self, body: Callable[..., None], grid: Grid, *, sequential: int, out_shape: Any, tables: int = 1, **specs: Any
    ) -> Callable[..., Any]:
        """A Pallas call whose last `sequential` grid axes run in order, and whose first `tables` arguments are int32
        arrays that the index maps can read."""
        semantics = ("parallel",) * (len(grid) - sequential) + ("arbitrary",) * sequential
        call = partial(
            pl.pallas_call,
            grid_spec=pltpu.PrefetchScalarGridSpec(num_scalar_prefetch=tables, grid=tuple(grid), **specs),
            compiler_params=pltpu.CompilerParams(dimension_semantics=semantics, vmem_limit_bytes=VMEM_LIMIT),
            interpret=self.interpret,
        )
        return partial(call_on_bits, call, body, out_shape) if self.bucketed else call(body, out_shape)


TPU = Target()
EMULATOR = Target(interpret=True, bucketed=True, largest_tile=LANES)


def round_up(size: int, multiple: int) -> int:
    return pl.cdiv(size, multiple) * multiple


def staged(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks host code `f(target, *arrays, **options)`; `static` names the options that select a program."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function, static_argnames=("target", *static))

        @wraps(function)
        def run(target: Target, *arrays: Any, **options: Any) -> Any:
            if not target.bucketed:
                return compiled(target, *arrays, **options)
            arrays, options = jax.tree.map(
                lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, (arrays, options)
            )
            return jax.device_put(function(target, *arrays, **options))

        return run

    return decorate


def program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a launch `f(target, grid, *arrays, **constants)`."""
    constants = inspect.getfullargspec(function).kwonlyargs
    compiled = jax.jit(function, static_argnames=("target", *constants), compiler_options=COMPILER_OPTIONS)

    @wraps(function)
    def run(target: Target, grid: Grid, *arrays: Any, **constants: Any) -> Any:
        if target.bucketed:
            return compiled(target, np.array(grid, np.int32), *arrays, **constants)
        return function(target, grid, *arrays, **constants)

    return run
