"""The stage that finds the model's symmetries and its likely modes, against which the passes are checked."""

from dataclasses import dataclass

from factoralg.engines.population.annealing import sweep_work
from factoralg.engines.population.witnesses import Witnesses
from factoralg.network.estimate import Estimate
from factoralg.network.symmetry import symmetry_of
from factoralg.planning.plan import PlannedStage
from factoralg.planning.search import SECOND
from factoralg.runtime.limits import Limits
from factoralg.stages.ledger import Ledger

# Sweeps of one chain that it takes, its set-up included; and its bytes for each link.
_SWEEPS, _LINK_BYTES = 3000, 100
_LEAST_SECONDS = 0.005


@dataclass(frozen=True)
class Witnessing:
    ledger: Ledger

    def applies(self) -> bool:
        return not self.ledger.has_witnesses

    def next_step(self) -> PlannedStage:
        core = self.ledger.core
        return PlannedStage("witnesses", _LEAST_SECONDS + _SWEEPS * sweep_work(core) / SECOND, _LINK_BYTES * core.links)

    def take_step(self, limits: Limits) -> float:
        ledger = self.ledger
        ledger.witnesses = Witnesses(ledger.core, limits.holding(ledger.limits.memory))
        ledger.records["symmetry"] = Estimate(symmetry=symmetry_of(ledger.core))
        ledger.records["witnesses"] = ledger.witnesses.estimate()
        return 1.0
