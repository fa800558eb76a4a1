"""Loopy belief propagation."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.engines.messages.loop import odds_sweeps
from factoralg.engines.messages.regions import RegionGraph
from factoralg.errors import require_choice, require_count, require_range
from factoralg.network.core import Core
from factoralg.results import ESTIMATE, Inference
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits


@dataclass(frozen=True)
class Iterative:
    """Stops when no message or belief moves by `tolerance`. `damping` is the share of the old value that is kept."""

    _: KW_ONLY
    damping: float = 0.5
    tolerance: float = 1e-10
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        require_range("damping", self.damping, 0, 1)
        require_range("tolerance", self.tolerance, 0)
        require_count("max_iterations", self.max_iterations)


@dataclass(frozen=True, kw_only=True)
class LoopyBP(Iterative):
    """Sum-product on the factor graph, with the Bethe estimate of log Z. It is exact on trees, but never says so.

    `schedule` is "parallel", "sequential" or "residual".
    """

    schedule: str = "parallel"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("schedule", self.schedule, ("parallel", "sequential", "residual"))

    def infer(self, model: Model, limits: Limits) -> Inference:
        core = lowered(model).core
        beliefs, log_z, iterations, converged = self.solve(core, limits)
        return Inference.of(model, core, beliefs, log_z, ESTIMATE, self, converged=converged, iterations=iterations)

    def solve(self, core: Core, limits: Limits | None = None) -> tuple[Array, float, int, bool]:
        graph = RegionGraph.of_factors(core, limits)
        done = self._start_in_odds(core, graph) if self.schedule == "parallel" else 0
        more, converged = graph.settle(self.schedule, self.damping, self.tolerance, self.max_iterations - done)
        inner, outer = graph.beliefs()
        return np.concatenate([inner, outer, [1.0]]), graph.log_z(inner, outer) + core.logs[-1], done + more, converged

    def _start_in_odds(self, core: Core, graph: RegionGraph) -> int:
        """Where odds cannot overflow, do all sweeps but the last in them. Returns how many that was."""
        shape, count = graph.linked, len(core.variables)
        if shape.count < 50 or (shape.cards != 2).any() or (shape.arities != 2).any() or np.isinf(core.logs).any():
            return 0
        tables = graph.outer.logs.reshape(-1, 4).T.copy()
        tables -= tables.max(axis=0)
        fields = core.logs[1 : 2 * count : 2] - core.logs[: 2 * count : 2]
        if (np.abs(fields) - np.bincount(shape.members, np.repeat(tables.min(axis=0), 2), count)).max() > 300:
            return 0
        ends, odds = shape.members.reshape(-1, 2).T.astype(np.uint32, order="C"), np.ones((4, shape.count))
        settings = self.max_iterations - 1, self.tolerance / 10, float(self.damping)
        done = odds_sweeps.compiled(ends, np.exp(tables), np.exp(fields), odds, np.empty(count), *settings)
        heard = np.log(odds[:2].T.ravel())
        replies = (fields + np.bincount(shape.members, heard, count))[shape.members] - heard
        graph.links.replies[0::2], graph.links.replies[1::2] = np.minimum(-replies, 0), np.minimum(replies, 0)
        return int(done)
