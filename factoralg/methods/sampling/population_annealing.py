"""Population annealing."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.engines.local.population import ISLANDS, Population, population_bytes
from factoralg.engines.local.search import tamed
from factoralg.errors import TooExpensive, require_count
from factoralg.network.estimate import symmetrised
from factoralg.results import Inference, Samples
from factoralg.runtime.limits import Limits
from factoralg.runtime.seeds import generator

# More temperatures than this for each standard deviation of the path gain little for their time.
_PER_LENGTH = 4.0
# Islands whose marginals scatter by more than this have not met in the same modes.
_UNSETTLED = 0.1


@dataclass(frozen=True)
class PopulationAnnealing:
    """Cools `replicas` states together from infinite temperature, with resampling and a Gibbs sweep at each step.

    It assumes nothing about the graph, so it is a check on the other methods. It takes `temperatures` steps, or up to
    four times as many where the weights vary much. The errors come from the scatter of 16 independent populations.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> result = fa.infer(grid, method=fa.PopulationAnnealing(rng=0))
        >>> abs(result.log_z - fa.log_partition(grid)) < result.log_z_error < 0.1
        True
    """

    replicas: int = 4000
    _: KW_ONLY
    temperatures: int = 60
    rng: Any = None

    def __post_init__(self) -> None:
        require_count("replicas", self.replicas, 2 * ISLANDS)
        require_count("temperatures", self.temperatures)

    def _run(self, model: Model, replicas: int, rng: np.random.Generator, limits: Limits) -> Population:
        limits.require(population_bytes(lowered(model).core, replicas), "Population annealing")
        return Population.annealed(tamed(lowered(model).core), replicas, self.temperatures, _PER_LENGTH, rng, limits)

    def infer(self, model: Model, limits: Limits) -> Inference:
        population = self._run(model, self.replicas, generator(self.rng), limits)
        if (measured := population.measured()) is None:
            raise TooExpensive("No replica reached a state of positive weight. Try more replicas or temperatures.")
        found = symmetrised(population.core, measured[0])
        details = {"converged": bool(found.change < _UNSETTLED), "iterations": population.sweeps}
        return Inference.estimated(model, population.core, found, self, **details)

    def population(self, model: Model, limits: Limits) -> Samples:
        return Samples(*self._run(model, self.replicas, generator(self.rng), limits).drawn(), False, model)

    def sample(self, model: Model, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        """Replicas that share an ancestor are alike, so the draws are worth less than their weights say."""
        rows, logs = self._run(model, max(self.replicas, count + ISLANDS), rng, limits).drawn()
        chosen = rng.choice(len(logs), count, replace=False)
        return Samples(rows[chosen], logs[chosen], False, model)
