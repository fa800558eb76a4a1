"""The plan of a sweep with a tensor train."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from factoralg.network.chains import without_helpers
from factoralg.network.shape import Name
from factoralg.planning.elimination import whole_bits
from factoralg.planning.frontier import Sweep
from factoralg.planning.plan import Plan, Step, equation_of
from factoralg.runtime.limits import FREE_BYTES
from factoralg.runtime.threads import cached

# Python's records of one operation, and the index arrays for each entry of its table.
_OPERATION_BYTES, _ENTRY_BYTES = 2000, 200
# Copies of the largest scratch table that a step holds at once.
_SCRATCH = 8
# Nanoseconds for each site that is touched, for each flop, and to set up each entry of the operations' tables.
_SITE_COST, _FLOP_COST, _ENTRY_COST = 1.2e5, 0.08, 400


class TrainPlan(Plan):
    """Each step multiplies some inputs into the train and fits its rank. Sizes and flops are those at full rank."""

    exact = False
    likely_stage = "low rank"

    def __init__(self, sweep: Sweep, rank: int, names: Sequence[Name], memory: int, tau: int) -> None:
        self.sweep, self.rank, self.names, self.tau = sweep, rank, names, tau
        states, count = int(sweep.shape.cards.max()), len(sweep.operations)
        self._site, self._slot_flops = states * rank**2, 3 * (states * rank) ** 3
        self.width, self.flops = whole_bits(math.log2(self._site)), sweep.work * self._slot_flops
        self._entries = float(np.exp2(np.minimum(sweep.tables.bits, 100)).sum()) + sweep.shape.offsets[-1]
        gates = sweep.growth * states**2 * 8 * min(count, 64)
        fixed = max(0, _OPERATION_BYTES * count + _ENTRY_BYTES * self._entries + gates - FREE_BYTES)
        fixed += 8 * self._site * (_SCRATCH * sweep.growth + 4 * sweep.length)
        # An operation leaves its own sites behind, and one more where the centre was moved.
        each, checkpoint = 8 * (self._site * (sweep.work / count + 1) + sweep.length), 8 * self._site * sweep.length
        for segment in (count, count // 2 + 1, count // 4 + 1, math.ceil(math.sqrt(count * checkpoint / each))):
            self.segment = segment
            self.peak_bytes = int(fixed + each * segment + checkpoint * ((count - 1) // segment))
            if self.peak_bytes <= memory:
                break

    @cached
    def seconds(self) -> float:  # type: ignore[override]
        """A rough prediction for one pass each way."""
        recomputing = 1 if self.segment >= len(self.sweep.operations) else 1.4
        passing = (_SITE_COST * self.sweep.work + _FLOP_COST * self.flops) * recomputing
        return 1e-9 * (_ENTRY_COST * self._entries + passing)

    @cached
    def order(self) -> tuple[Name, ...]:  # type: ignore[override]
        return without_helpers(self.names[v] for v in self.sweep.order.tolist())

    @cached
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        steps, first = [], self.sweep.shape.count
        for result, (_, slots, scope, factors) in enumerate(self.sweep.operations, first):
            before, after = ([slot[side] for slot in slots if slot[side] >= 0] for side in (0, 1))
            operands, names = (*[result - 1] * (result > first), *factors), tuple(self.names[v] for v in after)
            equation = equation_of([before, scope], [after])
            steps.append(Step("low-rank", operands, result, equation, names, self._site, len(slots) * self._slot_flops))
        return tuple(steps)

    def _rows(self) -> list[tuple[str, str]]:
        return [*super()._rows(), ("train", f"{self.sweep.length:,} sites of rank {self.rank} at most")]
