"""Splitting a call whose sequences carry a state. The grid's last axis is the tokens of every sequence, end to end."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from goldref.ops.call import Call, Outputs
from goldref.ops.split import Box, Run, Split
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array

#: The largest chunk of any form. A draw resumes only at multiples of it, so that its chunks are the whole call's.
CHUNK = 256


class Recurrence(Split, ABC):
    """The first output is [B, T, ...], and the others are final states, one for each sequence.

    A box has the final states of the sequences that end in it. Its cut starts each sequence afresh, and so is only
    like it; the reference first runs through the tokens before, with whatever errors that arithmetic makes there.
    """

    #: The options that hold the initial states, in the order of the outputs.
    states: ClassVar[tuple[str, ...]]
    #: Where the last exact box stopped, and its states there.
    _resume: tuple[Box, int, Outputs] | None = None

    @abstractmethod
    def arguments(self, box: Box, tokens: tuple[Array, Array], sequences: slice) -> Mapping[str, Any]:
        """Those that change in a box, whose `tokens` index [B, T] and give [1, n], with the states of `sequences`."""

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.call[self.op.arrays[0]].shape[:2]

    @cached_property
    def offsets(self) -> Array:
        batch, length = self.shape
        return np.asarray(self.call.options.get("cu_seqlens", np.arange(batch + 1) * length), np.int64)

    def tokens(self, span: slice) -> tuple[Array, Array]:
        return np.divmod(np.arange(span.start, span.stop)[None], self.shape[1])

    def ending(self, span: slice) -> slice:
        """The sequences that end in it. Empty ones at the very start count as ending in the first token."""
        first, last = np.searchsorted(self.offsets[1:], [span.start, span.stop], side="right").tolist()
        return slice(first if span.start else 0, last)

    def most_sequences(self, tokens: int) -> int:
        """In any run of so many tokens."""
        ends = self.offsets[1:]
        return int(np.max(np.searchsorted(ends, ends + tokens) - np.arange(len(ends))))

    def start_of(self, token: int) -> int:
        """Of its sequence."""
        return int(self.offsets[np.searchsorted(self.offsets, token, side="right") - 1])

    def token_of(self, output: int, index: tuple[int, ...]) -> int:
        return max(int(self.offsets[index[0] + 1]) - 1, 0) if output else index[0] * self.shape[1] + index[1]

    def cut(self, box: Box) -> Call:
        span = box[-1]
        sequences = slice(self.ending(span).start, self.ending(span).stop + (self.start_of(span.stop) < span.stop))
        offsets = np.clip(self.offsets[sequences.start : sequences.stop + 1], span.start, span.stop) - span.start
        return self.call.unrounded(**self.arguments(box, self.tokens(span), sequences), cu_seqlens=offsets)

    def worth_drawing(self, box: Box, block: Box) -> Box:
        """A draw runs from the start of the sequence, so it may as well run on for as long again."""
        span = box[-1]
        stop = min(span.stop + span.start - self.start_of(span.start), block[-1].stop)
        return (*box[:-1], slice(max(self.start_of(span.start), block[-1].start), stop))

    def reference(self, ar: Arithmetic, box: Box, call: Call, form: str | None = None) -> Outputs:
        return self._since(self.start_of(box[-1].start), box, ar, form)

    def recent(self, box: Box) -> Iterator[Run]:
        """From the start of its chunk, and then from twice as many chunks, while that leaves out half the tokens."""
        first, origin = box[-1].start, self.start_of(box[-1].start)
        chunks = 1
        while 2 * (start := ((first - origin) // CHUNK + 1 - chunks) * CHUNK) > first - origin:
            yield partial(self._since, origin + start, box)
            chunks *= 2

    def _since(self, origin: int, box: Box, ar: Arithmetic, form: str | None) -> Outputs:
        """As if its first sequence began at `origin`."""
        span = box[-1]
        resumed = span.start - (span.start - origin) % CHUNK
        step, states = max((span.stop - span.start) // CHUNK, 1) * CHUNK, None
        for start in range(origin, resumed, step):
            _, *states = self._run(ar, (*box[:-1], slice(start, min(start + step, resumed))), states, form)
        out, *states = self._run(ar, (*box[:-1], slice(resumed, span.stop)), states, form)
        first = self.ending(span).start - self.ending(slice(resumed, span.stop)).start
        return out[:, span.start - resumed :], *self._final(span, [x[first:] for x in states])

    def exact(self, box: Box, call: Call) -> Outputs:
        span, states = box[-1], None
        if self.start_of(span.start) < span.start:
            if not self._resume or self._resume[:2] != (box[:-1], span.start):
                return super().exact(box, call)
            states = list(self._resume[2])
        out, *states = self._run(Arithmetic(), box, states, None)
        self._resume = box[:-1], span.stop, tuple(states)
        return out, *self._final(span, states)

    def _final(self, span: slice, states: list[Array]) -> list[Array]:
        ending = self.ending(span)
        return [x[: ending.stop - ending.start] for x in states]

    def _run(self, ar: Arithmetic, box: Box, earlier: list[Array] | None, form: str | None) -> Outputs:
        """The first sequence goes on from the last of the `earlier` states, if there are any."""
        call = self.cut(box)
        for name, state in zip(self.states, earlier, strict=True) if earlier else ():
            count = len(call["cu_seqlens"]) - 1
            given = call.wide(name) if name in call.options else np.zeros((count, *state.shape[1:]))
            call = call.unrounded(**{name: np.concatenate([state[-1:], given[1:]])})
        return self.op.reference(ar, call, self.conventions, form)
