"""What a method is, and the one place where `tau=`, `seconds=` or `method=` becomes one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.algebra.rules.definitions import AtLeast
from factoralg.errors import ConvergenceWarning, InvalidInput, require_range, warn
from factoralg.methods.anytime.method import Anytime
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.truncated.method import Truncated
from factoralg.methods.variational.mean_field import MeanField
from factoralg.methods.variational.tree_reweighted import TreeReweighted
from factoralg.network.rounding import rounding_margin
from factoralg.planning.plan import Plan
from factoralg.results import EXACT, LOWER_BOUND, UPPER_BOUND, Bounds, Inference, MostProbable, Samples
from factoralg.runtime.limits import Limits


class Method(Protocol):
    """A frozen dataclass with some of these functions. It answers the questions whose functions it has."""

    def infer(self, model: Model, limits: Limits) -> Inference: ...

    def plan(self, model: Model, limits: Limits) -> Plan: ...

    def bounds(self, model: Model, limits: Limits) -> Bounds: ...

    def state_bounds(self, model: Model, limits: Limits) -> Bounds: ...

    def threshold_bounds(self, model: Model, event: AtLeast, limits: Limits) -> Bounds: ...

    def most_probable(self, model: Model, limits: Limits) -> MostProbable: ...

    def marginal_best(self, model: Model, positions: list[int], limits: Limits) -> MostProbable: ...

    def sample(self, model: Model, count: int, rng: np.random.Generator, limits: Limits) -> Samples: ...

    def population(self, model: Model, limits: Limits) -> Samples | None:
        """Weighted draws in 16 independent blocks of equal length, for quantities that beliefs do not give."""

    # The rest are no questions, but what the questions cannot work out for themselves.

    @property
    def needs_tables(self) -> bool:
        """False for a method that takes a polynomial whose tables would not fit."""

    @property
    def needs_chains(self) -> bool:
        """False for a method that takes rules as whole tables."""

    def pinned(self, model: Model, limits: Limits) -> Method:
        """The method with its planning done, for use on many models of this shape. It is `Exact` if the answer is."""

    def exactly(self) -> tuple[Exact, int | None]:
        """The exact method that it allows, and the width that this must keep to."""

    def improved(self, model: Model, limits: Limits, ask: Callable[[Any, Limits], Any]) -> Any:
        """For a method that tries others in turn: the best that their answers, which have an `error`, support."""


_QUESTIONS = {
    "infer": "marginals",
    "plan": "a plan",
    "bounds": "bounds on log Z",
    "state_bounds": "bounds on marginals",
    "most_probable": "the most probable state",
    "sample": "weighted or exact samples",
}


def resolve(tau: int | None, seconds: float | None, method: Any) -> Method:
    if sum(option is not None for option in (tau, seconds, method)) > 1:
        raise InvalidInput("tau=, seconds= and method= exclude one another: pass only one.")
    if seconds is not None:
        require_range("seconds", seconds, 1e-9)
    if method is None:
        method = Truncated(tau) if tau is not None else Exact() if seconds is None else Anytime(seconds)
    if isinstance(method, type) or not any(hasattr(method, name) for name in _QUESTIONS):
        raise InvalidInput(f"method= takes a method object, such as fa.LoopyBP() with its brackets, not {method!r}.")
    return method


def verb(method: Any, name: str) -> Callable[..., Any]:
    if not hasattr(method, name):
        gives = ", ".join(answer for key, answer in _QUESTIONS.items() if hasattr(method, key))
        raise InvalidInput(f"{type(method).__name__} does not give {_QUESTIONS[name]}. It gives {gives}.")
    return getattr(method, name)


def warned(result: Inference) -> Inference:
    """The same, after a warning if it did not converge."""
    if not result.converged:
        message = f"{type(result.method).__name__} did not converge in {result.iterations:,} iterations."
        warn(f"{message} Its marginals may be far off.", ConvergenceWarning)
    return result


def pinned(method: Any, model: Model, limits: Limits) -> Any:
    return method.pinned(model, limits) if hasattr(method, "pinned") else method


def plainly_exact(method: Any) -> Exact | None:
    """The junction tree has shorter ways to many answers than `infer`, and this is the one test for it."""
    return method if isinstance(method, Exact) else None


def log_z_bounds(method: Any, model: Model, limits: Limits) -> Bounds:
    """A method that bounds one side is joined by the plainest one that bounds the other."""
    if hasattr(method, "bounds") or not hasattr(method, "infer"):
        return verb(method, "bounds")(model, limits)
    result = method.infer(model, limits)
    if result.kind == EXACT:
        return Bounds(
            result.log_z - rounding_margin(lowered(model).core), result.log_z + rounding_margin(lowered(model).core)
        )
    if result.kind == LOWER_BOUND:
        return Bounds(result.log_z, TreeReweighted(max_iterations=100).infer(model, limits).log_z)
    if result.kind == UPPER_BOUND:
        return Bounds(MeanField(max_iterations=100).infer(model, limits).log_z, result.log_z)
    return verb(method, "bounds")(model, limits)
