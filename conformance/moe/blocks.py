"""A mixture in blocks: some of its tokens."""

from goldref.conformance.moe.following import some_tokens
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op
from goldref.ops.split import OPERAND_COPIES, OUTPUT_COPIES, TOUCH, Box, Cost, SeparateRows, extents
from goldref.reference.formats import Array


class Tokens(SeparateRows):
    advice = "slice the tokens; where one expert is too large, slice I, as tensor parallelism does"

    def __init__(self, op: Op, call: Call, conventions: Conventions) -> None:
        super().__init__(op, call, conventions)
        self.grid = call["x"].shape[:1]

    def cost(self, box: Box) -> Cost:
        (tokens,), hidden, (experts, width, _) = extents(box), self.call["x"].shape[1], self.call["w_up"].shape
        visits, shared = tokens * self.call["top_k"], len(self.call.options.get("shared_up", ()))
        weights = 3 * hidden * (min(visits, experts) * width + shared)
        units = visits * width + tokens * shared
        work = 3 * hidden * units + TOUCH * (weights + units + visits * hidden + tokens * experts)
        # The formula widens one expert at a time, and copies one of its three matrices at a time.
        widest = max(width, shared)
        held = (2 + OPERAND_COPIES) * hidden * widest + tokens * (OUTPUT_COPIES * hidden + 6 * (widest + experts))
        return Cost(work, held)

    def cut(self, box: Box) -> Call:
        return some_tokens(self.call, box[0])

    def pick(self, rows: Array) -> Call:
        return some_tokens(self.call, rows)
