"""Judging a large call: every element against float64, one block at a time, with draws only where they decide."""

import math

import numpy as np

from goldref.judge import constants
from goldref.judge.budget import Budget
from goldref.judge.parts import Cut, Parts, Sample, flat, targets_of
from goldref.judge.recent import GROSS, hopeless_limits
from goldref.judge.rows import LEANING_ROWS, Rows, Tally
from goldref.judge.subject import Subject
from goldref.judge.summary import Fault, Summary
from goldref.judge.tiling import Tiling
from goldref.ops.call import Outputs
from goldref.ops.split import Box
from goldref.reference.formats import Array
from goldref.terminal import with_progress

#: A row this far over the sample's limit is likely wrong, and is drawn on before anything else is tried.
_FAR = 2.0
#: The first pass may spend this share of a block's work on its suspects.
_CHEAP = 1 / 8
_CANDIDATES = 64


class Sweep:
    """The sample's limits can only pass a row. No row fails before draws on that very row have confirmed it.

    The first pass measures every block, and settles what is cheap. Then the bias is known. A second pass, seldom
    needed, settles the blocks that had many suspects; so a plain fault never waits behind them.
    """

    def __init__(self, subject: Subject, tiling: Tiling, outputs: Outputs, most_draws: int, only: str | None) -> None:
        self._subject, self._tiling, self._split = subject, tiling, tiling.split
        self._outputs, self._most_draws = outputs, most_draws
        self._specs = {i: x for i, x in enumerate(subject.op.outputs(tiling.split.call)) if only in (None, x.name)}
        self._sample = Sample(subject, tiling)
        #: By output, and then by block.
        self._tallies: dict[int, dict[int, Tally]] = {index: {} for index in self._specs}
        self._gain_limits = dict.fromkeys(self._specs, 0.0)
        self._faults: dict[int, Fault] = {}
        self._blocks = tiling.blocks()
        #: By block and output, the rows that the first pass drew on and their limits, if the block must be seen again.
        self._kept: dict[tuple[int, int], tuple[Array, Array]] = {}
        #: The latest draws, which serve the part's other outputs too.
        self._latest: tuple[tuple[Box, ...], Cut, Parts] | None = None

    def summaries(self) -> list[Summary]:
        blocks, name = list(enumerate(self._blocks)), self._subject.op.name
        unsettled = [x for x in with_progress(blocks, f"{name} in blocks") if not self._visit(*x, thorough=False)]
        for index in self._specs:
            if not self._faults:
                self._settle_bias(index)
        for block in with_progress(unsettled, "rows near their limit") if unsettled else ():
            if not self._faults:
                self._visit(*block, thorough=True)
        return list(map(self._summary, self._specs))

    def _summary(self, index: int) -> Summary:
        spec = self._specs[index]
        gain_limit = max(self._gain_limits[index], self._sample.estimates[spec.name].gain)
        return Summary(spec, self._tallies[index].values(), gain_limit, self._faults.get(index))

    def _cut(self, box: Box) -> Cut:
        return Cut(self._subject, self._tiling, box, self._outputs)

    def _element(self, index: int, place: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(place, self._specs[index].shape)))

    def _part_at(self, index: int, place: int, block: Box) -> Box:
        return self._tiling.part_at(index, self._element(index, place), block)

    def _drawn_on(self, *boxes: Box) -> tuple[Cut, Parts]:
        if not self._latest or self._latest[0] != boxes:
            cuts = list(map(self._cut, boxes))
            self._latest = boxes, cuts[0], Parts(self._subject, self._tiling, [cut.run for cut in cuts])
        return self._latest[1:]

    def _visit(self, number: int, box: Box, *, thorough: bool) -> bool:
        """Whether every row of the block is settled."""
        self._subject.executor.check_time()
        cut, is_settled, drawn = self._cut(box), True, {}
        targets = targets_of(self._subject, self._tiling, [self._split.exact(box, cut.call)])
        for index, spec in self._specs.items():
            if not (target := targets[index]).exact.size:
                continue
            # With no NaN or infinity coming in, a NaN in the reference is 0/0: the op has no answer there.
            may_be_undefined = not target.finite.all() and not self._split.call.has_poison
            is_exact = spec.name in self._subject.op.exact_infinities
            rows = Rows(cut, index, target, may_be_undefined=may_be_undefined, exact_infinities=is_exact)
            if kept := self._kept.pop((number, index), None):
                rows.drawn(*kept)
            if (lost := rows.first_lost()) and (index not in self._faults or self._faults[index].check != "finite"):
                part, parts = self._drawn_on(self._part_at(index, lost.place, box))
                self._faults[index] = Fault("finite", part.call, parts)
            is_settled &= bool(self._faults) or self._settle_rows(rows, thorough=thorough)
            self._tallies[index][number] = rows.tally(self._sample.estimates[spec.name], spec.shape)
            drawn[number, index] = rows.drawn_so_far()
        self._kept |= {} if is_settled else drawn
        return is_settled

    def _settle_rows(self, rows: Rows, *, thorough: bool) -> bool:
        block, name, has_drawn = rows.cut.box, rows.target.name, False
        block_cost = self._split.cost(block)
        while not self._faults and len(suspects := rows.suspects(estimate := self._sample.estimates[name])):
            ratios = rows.errors[suspects] / rows.limits(estimate)[suspects]
            row = self._likeliest_row(rows, suspects, ratios)
            if not has_drawn and ratios.max() > GROSS and self._fails_by_recent_tokens(rows, row):
                break
            part = self._part_at(rows.index, rows.places[row], block)
            price = self._price(rows, suspects)
            if price > _CHEAP * block_cost.work and (has_drawn or ratios.max() < _FAR):
                # A bias lifts every row towards its limit, and is quicker to confirm than they are.
                is_waiting = not thorough and abs(rows.gain) > estimate.gain
                saving = min(price, block_cost.work) * len(self._blocks)
                if not is_waiting and saving > self._sample.price and self._sample.deepen():
                    continue
                if not thorough:
                    return False
                if price > block_cost.work and block_cost.held <= constants.ROOMY_HELD:
                    part = block
            self._redraw(rows, part)
            has_drawn = True
        return True

    def _price(self, rows: Rows, suspects: Array) -> float:
        """The work of one draw on each part that has a suspect, reckoned from some of them."""
        step = math.ceil(len(suspects) / _CANDIDATES)
        parts = (self._part_at(rows.index, place, rows.cut.box) for place in rows.places[suspects[::step]])
        return step * sum(self._split.cost(part).work for part in {repr(part): part for part in parts}.values())

    def _likeliest_row(self, rows: Rows, suspects: Array, ratios: Array) -> int:
        """The worst, unless one that is about as bad is cheaper to draw on, as an early token is."""

        def parts_of_work(row: int) -> float:
            part = self._part_at(rows.index, rows.places[row], rows.cut.box)
            return self._split.cost(part).work // self._tiling.part_cost.work

        worst = np.argmax(ratios)
        bad = np.flatnonzero(ratios > max(ratios[worst] / 4, _FAR))[:_CANDIDATES]
        return int(min(suspects[[worst, *bad]], key=parts_of_work))

    def _fails_by_recent_tokens(self, rows: Rows, row: int) -> bool:
        box = tuple(slice(x, x + 1) for x in self._split.cell(rows.index, self._element(rows.index, rows.places[row])))
        if not (runs := list(self._split.recent(box))):
            return False
        (cut, parts), name = self._drawn_on(box), rows.target.name
        own = rows.within(cut, parts)
        errors, least = rows.errors[own], rows.limits(self._sample.estimates[name])[own]
        recents = (Parts(self._subject, self._tiling, [run]) for run in runs)
        if (limits := hopeless_limits(parts, recents, name, errors, least, self._most_draws)) is None:
            return False
        rows.drawn(own, limits)
        worst = rows.worst(own, limits)
        self._faults[rows.index] = Fault("worst-row", cut.call, parts, worst.ratio, worst)
        return True

    def _redraw(self, rows: Rows, box: Box) -> None:
        """Judge these rows as the call of their own that they are. No limit is narrower than the sample gives."""
        cut, parts = self._drawn_on(box)
        estimate, position = self._sample.estimates[rows.target.name], parts.position(rows.target.name)
        target, own = parts.targets[position], rows.within(cut, parts)
        errors, least = rows.errors[own], rows.limits(estimate)[own]

        def against(budgets: list[Budget]) -> tuple[tuple[Array, dict[str, float]], float]:
            limits, total = np.maximum(budgets[position].rows, least), budgets[position].total
            nmse = np.linalg.norm(errors) / max(total, estimate.total * target.length)
            ratios = {"worst-row": float(np.max(errors / limits)), "nmse": float(nmse)}
            return (limits, ratios), max(ratios.values())

        limits, ratios = parts.settle(against, self._most_draws, enough=1.0)
        rows.drawn(own, limits)
        if exceeded := [check for check, ratio in ratios.items() if ratio > 1]:
            self._faults[rows.index] = Fault(
                exceeded[0], cut.call, parts, max(ratios.values()), rows.worst(own, limits)
            )

    def _fails_at_the_start(self, index: int) -> bool:
        """Whether the first part has the whole's bias too, beyond its own budget. In a recurrence it costs least."""
        summary = self._summary(index)
        if index or abs(summary.gain) <= summary.gain_limit:  # The start has none of a final state.
            return False
        cut, parts = self._drawn_on(self._part_at(index, 0, self._blocks[0]))
        position = parts.position(summary.name)
        own = parts.targets[position].errors(flat([cut.outputs[index]])).gain * np.sign(summary.gain)
        shared = min(own, abs(summary.gain))

        def against(budgets: list[Budget]) -> tuple[float, float]:
            limit = max(budgets[position].gain, summary.gain_limit)
            return limit, shared / limit

        limit = parts.settle(against, self._most_draws, enough=1.0, most_rounds=constants.BIAS_ROUNDS)
        if shared <= limit:
            return False
        self._gain_limits[index] = limit
        self._faults[index] = Fault("bias", cut.call, parts, abs(summary.gain) / limit)
        return True

    def _settle_bias(self, index: int) -> None:
        """Rows unlike the sample's may lean honestly, so those that add most to a bias are drawn on too."""
        if self._fails_at_the_start(index):
            return
        while abs((summary := self._summary(index)).gain) > summary.gain_limit and self._sample.deepen():
            pass
        if abs(summary.gain) <= summary.gain_limit:
            return
        leaning = [row for tally in self._tallies[index].values() for row in tally.leaning]
        leaning.sort(key=lambda row: -row[0] * np.sign(summary.gain))
        boxes = (self._part_at(index, place, block) for _, place, block in leaning[:LEANING_ROWS])
        cut, parts = self._drawn_on(*{repr(box): box for box in boxes}.values())

        def against(budgets: list[Budget]) -> tuple[float, float]:
            limit = max(budgets[parts.position(summary.name)].gain, summary.gain_limit)
            return limit, abs(summary.gain) / limit

        self._gain_limits[index] = limit = parts.settle(against, self._most_draws, enough=1.0)
        if abs(summary.gain) > limit:
            self._faults[index] = Fault("bias", cut.call, parts, abs(summary.gain) / limit)
