"""The delta rule in blocks: a run of tokens of some value heads."""

from typing import Any

from goldref.conformance.recurrence import CHUNK, Recurrence
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op
from goldref.ops.split import OUTPUT_COPIES, TOUCH, Box, Cost, Region, extents
from goldref.reference.formats import Array
from goldref.reference.heads import heads_read


def rule_cost(heads: int, tokens: int, sequences: int, key_dim: int, value_dim: int, *, held: int) -> Cost:
    """Of running through so many `tokens`, with `held` of them at a time."""
    state = key_dim * value_dim
    per_token = OUTPUT_COPIES * (key_dim + value_dim) + 6 * min(held, CHUNK)
    work = tokens * (TOUCH // 2 * state + TOUCH * (key_dim + value_dim))
    return Cost(heads * work, heads * (held * per_token + sequences * OUTPUT_COPIES * state))


class HeadsAndTokens(Recurrence):
    advice = "slice the batch, the heads or the sequences, or keep only the first tokens"
    states = ("initial_state",)

    def __init__(self, op: Op, call: Call, conventions: Conventions) -> None:
        super().__init__(op, call, conventions)
        batch, tokens, heads, _ = call["v"].shape
        self.grid = (heads, batch * tokens)

    def least(self, columns: int) -> tuple[int, ...]:
        return 1, min(self.shape[1], CHUNK)

    def cost(self, box: Box) -> Cost:
        heads, held = extents(box)
        tokens, widths = box[1].stop - self.start_of(box[1].start), (self.call[x].shape[-1] for x in "kv")
        cost = rule_cost(heads, tokens, self.most_sequences(held), *widths, held=held)
        # A gate for each channel gives a chunk decayed keys for each time that it is halved.
        gates = self.call["g"][0, 0, 0].size - 1
        return cost._replace(held=cost.held + heads * held * gates * CHUNK.bit_length())

    def arguments(self, box: Box, tokens: tuple[Array, Array], sequences: slice) -> dict[str, Any]:
        call, heads = self.call, box[0]
        read = heads_read(heads, call["v"].shape[2], call["k"].shape[2], self.conventions.get("heads", "grouped"))
        arguments = {name: call[name][*tokens, heads] for name in ("v", "g", "beta")}
        for name in "qk":
            arguments[name] = call[name][*tokens, read] if isinstance(read, slice) else call[name][tokens][:, :, read]
        if "initial_state" in call.options:
            arguments["initial_state"] = call["initial_state"][sequences, heads]
        return arguments

    def regions(self, box: Box) -> tuple[Region, ...]:
        heads, span = box
        return (*self.tokens(span), heads, slice(None)), (self.ending(span), heads, slice(None), slice(None))

    def cell(self, output: int, index: tuple[int, ...]) -> tuple[int, ...]:
        return index[1 if output else 2], self.token_of(output, index)
