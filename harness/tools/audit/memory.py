"""A copy of each storage that a run touches, and the op that filled it.

Values belong to storages, so views need no record. A storage that differs from its copy was written to by something
other than torch's ops, such as a Triton kernel.
"""

import math
import tempfile
import weakref
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from goldref.ops.call import same_bytes
from goldref.reference.formats import Array
from goldref.reference.graph.torch_tracing.memory import name_of
from goldref.tools.audit.observation import Layout

#: A larger storage is not copied, and copies beyond the second figure in all go to a temporary file.
MOST_COPIED, MOST_IN_MEMORY = 1 << 28, 1 << 29
OPAQUE = "a kernel outside torch's ops wrote to a tensor"


@dataclass(eq=False)
class Ran:
    """One op as it ran: its name, its arguments by name with Views for tensors, and the line that called it."""

    number: int
    op: str
    arguments: dict[str, Any]
    source: str
    #: The arguments whose values decide a shape.
    static: Collection[str] = ()


@dataclass(eq=False)
class Contents:
    """Of one storage, at one time.

    Attributes:
        data: Its bytes; or for a weight or a huge tensor, that tensor itself.
        ran, result, layout, base: The op that wrote it last, which of its results lies where, and over what.
        owner: The module call that ran that op.
        gap: Why no recorded op accounts for it, though it was computed.
        suspect: The cause and the words for an overflow or a narrow type among the ops that led to it.
    """

    data: Any
    dtype: str
    ran: Ran | None = None
    result: int = 0
    layout: Layout | None = None
    base: "View | None" = None
    owner: int = -1
    gap: str = ""
    is_blank: bool = False
    suspect: tuple[str, str] | None = None

    def cut(self) -> "Contents":
        """As an input, with no history."""
        return Contents(self.data, self.dtype)


@dataclass(frozen=True)
class View:
    """A tensor, at one time. One with no contents stands only for a shape and a dtype."""

    contents: Contents | None
    layout: Layout
    dtype: str

    @property
    def array(self) -> Array:
        assert self.contents
        data = self.contents.data
        return _strided(data, self.layout, self.dtype) if isinstance(data, np.ndarray) else array_of(data)

    @property
    def is_whole(self) -> bool:
        """Whether it has every element of its storage."""
        data = self.contents and self.contents.data
        size = math.prod(n for n, stride in zip(*self.layout[:2], strict=True) if stride)
        return isinstance(data, np.ndarray) and size * np.dtype(self.dtype).itemsize == data.size


def layout_of(x: Any) -> Layout:
    return Layout(tuple(x.shape), x.stride(), x.storage_offset())


def is_plain(x: Any) -> bool:
    """Whether its numbers lie in its storage, in a dtype that NumPy knows."""
    is_dense = x.layout is torch.strided and not (x.is_nested or x.is_quantized or x.is_meta or x.is_neg())
    is_wrapper = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return is_dense and not (is_wrapper or x.is_complex()) and name_of(x.dtype) in np.sctypeDict


def _bytes(x: Any) -> Array:
    """Its whole storage. `numpy()` would forbid resizing that from then on."""
    storage = x.untyped_storage()
    flat = torch.empty(0, dtype=torch.uint8, device=x.device).set_(storage, 0, (storage.nbytes(),))
    return np.from_dlpack(flat.cpu())


def _strided(data: Array, layout: Layout, dtype: str) -> Array:
    size = np.dtype(dtype).itemsize
    if not math.prod(layout.shape):
        return np.empty(layout.shape, dtype)
    return np.ndarray(layout.shape, dtype, data, layout.offset * size, [step * size for step in layout.strides])


def array_of(x: Any) -> Array:
    """In the tensor's own memory, if that is the CPU's."""
    with torch._C._DisableTorchDispatch():
        x = x.detach().cpu()
        return _strided(_bytes(x), layout_of(x), name_of(x.dtype))


class Memory:
    _held = 0

    def __init__(self, weights: Collection[Any]) -> None:
        """The storages in `weights` are taken not to change."""
        self._weights = weights
        self._storages: weakref.WeakKeyDictionary[Any, Contents] = weakref.WeakKeyDictionary()
        #: Whether a read has met what no op wrote, since this was last cleared.
        self.met_opaque = False

    def is_weight(self, x: Any) -> bool:
        return x.untyped_storage() in self._weights

    def is_made_by(self, x: Any, owner: int) -> bool:
        contents = self._storages.get(x.untyped_storage())
        return bool(contents and contents.owner == owner and not contents.is_blank)

    def read(self, x: Any, owner: int, *, may_be_blank: bool = False) -> View:
        """What other module calls computed is an input to this one."""
        storage, layout, dtype = x.untyped_storage(), layout_of(x), name_of(x.dtype)
        contents = self._storages.get(storage)
        if self.is_weight(x) or storage.nbytes() > MOST_COPIED:
            return View(
                Contents(x, dtype, gap=contents.gap if contents and contents.owner == owner else ""), layout, dtype
            )
        if contents is None or contents.data is None or contents.data.size != storage.nbytes():
            contents = self.take(x)
        elif x.numel():
            is_unwritten = contents.is_blank and not may_be_blank and contents.owner == owner
            if is_unwritten or not same_bytes(_strided(contents.data, layout, dtype), array_of(x)):
                contents, self.met_opaque = self.take(x, owner=owner, gap=OPAQUE), True
        if contents.owner not in (owner, -1):
            contents = contents.cut()
        if contents.ran and contents.dtype != dtype:
            contents = replace(contents, ran=None, gap=f"the bits of {contents.dtype} are read as {dtype}")
        return View(contents, layout, dtype)

    def take(self, x: Any, **history: Any) -> Contents:
        """Copy the tensor's storage as it is now."""
        storage, dtype = x.untyped_storage(), name_of(x.dtype)
        if self.is_weight(x) or storage.nbytes() > MOST_COPIED:
            gap = f"a tensor of over {MOST_COPIED >> 20} MB, or a weight, was written to"
            self._storages[storage] = Contents(None, dtype, owner=history.get("owner", -1), gap=gap)
            return Contents(x, dtype, **history)
        contents = self._storages[storage] = Contents(self._kept(_bytes(x)), dtype, **history)
        return contents

    def forget(self, x: Any) -> None:
        """Its history, so that from now on it is an input."""
        if contents := self._storages.get(x.untyped_storage()):
            self._storages[x.untyped_storage()] = replace(contents.cut(), is_blank=contents.is_blank)

    def release(self, owner: int) -> list[Contents]:
        """Forget the history of all that a module call has left alive, and return it as it was."""
        left = {storage: x for storage, x in self._storages.items() if x.owner == owner}
        self._storages.update({storage: x.cut() for storage, x in left.items()})
        return list(left.values())

    @classmethod
    def _kept(cls, data: Array) -> Array:
        if cls._held + data.size > MOST_IN_MEMORY and data.size:
            with tempfile.TemporaryFile() as file:
                file.write(data.data)
                file.flush()
                return np.asarray(np.memmap(file, mode="r"))
        cls._count(data.size)
        weakref.finalize(copy := data.copy(), cls._count, -data.size).atexit = False
        return copy

    @classmethod
    def _count(cls, size: int) -> None:
        cls._held += size
