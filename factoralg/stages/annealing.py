"""The stage of one round of population annealing. It checks the passes, and answers where they cannot."""

from dataclasses import dataclass

from factoralg.engines.population.spins import SpinMover
from factoralg.planning.plan import PlannedStage
from factoralg.planning.search import SECOND
from factoralg.runtime.limits import Limits
from factoralg.stages.ledger import Errors, Ledger
from factoralg.stages.populations import population_bytes

# Within a width, the work of each population as a share of the largest. The earlier ones may make that needless.
POPULATION_SHARES = {"small": 1 / 24, "medium": 1 / 5, "large": 1.0}
_REACH = 3.0  # the largest has about this many times less error than those before it

# A round takes this multiple of its sweeps' own work, more for spins as theirs is least; and these seconds.
_SLOWING, _SPIN_SLOWING, _ROUND_SECONDS = 1.4, 2.6, 0.04


@dataclass(frozen=True)
class Annealing:
    """`work` is in nanoseconds. The last round within a width `must_compete` with the answer in hand."""

    ledger: Ledger
    work: float
    name: str = "population"
    must_compete: bool = False

    def applies(self) -> bool:
        ledger = self.ledger
        if not ledger.populations.fit or ledger.is_settled:
            return False
        return not self.must_compete or any(own <= _REACH * best for own, best in zip(self.errors(), ledger.errors()))

    def errors(self) -> Errors:
        """Of all the rounds so far."""
        return self.ledger.errors(self.ledger.populations.records())

    def next_step(self) -> PlannedStage:
        core = self.ledger.core
        slowing = _SPIN_SLOWING if core.rules is None and SpinMover.suits(core) else _SLOWING
        seconds = _ROUND_SECONDS + slowing * self.work / SECOND
        return PlannedStage(self.name, seconds, population_bytes(core, self.work, self.ledger.limits))

    def take_step(self, limits: Limits) -> float:
        populations = self.ledger.populations
        populations.round(self.work, limits)
        self.ledger.records |= {f"population {number}": made for number, made in enumerate(populations.records(), 1)}
        return self.errors().marginals
