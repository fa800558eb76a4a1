"""From `tau=`, `seconds=` or `method=` to a method, and from a method to the answers that it implies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from factoralg.algebra.model import Model
from factoralg.errors import ConvergenceWarning, InvalidInput, warn
from factoralg.methods.anytime import Anytime
from factoralg.methods.exact import Exact
from factoralg.methods.mean_field import MeanField
from factoralg.methods.records import EXACT, LOWER_BOUND, UPPER_BOUND, Bounds, Inference, rounding_margin
from factoralg.methods.tree_reweighted import TreeReweighted
from factoralg.methods.truncated import Truncated
from factoralg.runtime.limits import Limits

_QUESTIONS = {
    "infer": "marginals",
    "plan": "a plan",
    "bounds": "bounds on log Z",
    "state_bounds": "bounds on marginals",
    "most_probable": "the most probable state",
    "sample": "weighted or exact samples",
}


def chosen(tau: int | None, seconds: float | None, method: Any) -> Any:
    if sum(option is not None for option in (tau, seconds, method)) > 1:
        raise InvalidInput("tau=, seconds= and method= exclude one another: pass only one.")
    if method is None:
        return Truncated(tau) if tau is not None else Exact() if seconds is None else Anytime(seconds)
    if isinstance(method, type) or not any(hasattr(method, name) for name in _QUESTIONS):
        raise InvalidInput(f"method= takes a method object, such as fa.LoopyBP() with its brackets, not {method!r}.")
    return method


def verb(method: Any, name: str) -> Callable[..., Any]:
    if not hasattr(method, name):
        gives = ", ".join(answer for key, answer in _QUESTIONS.items() if hasattr(method, key))
        raise InvalidInput(f"{type(method).__name__} does not give {_QUESTIONS[name]}. It gives {gives}.")
    return getattr(method, name)


def inferred(method: Any, model: Model, limits: Limits) -> Inference:
    """The method's answer, with a warning if it did not converge."""
    result = verb(method, "infer")(model, limits)
    if not result.converged:
        message = f"{type(result.method).__name__} did not converge in {result.iterations:,} iterations."
        warn(f"{message} Its marginals may be far off.", ConvergenceWarning)
    return result


def pinned(method: Any, model: Model) -> Any:
    """The method with its search for an order done, for use on many models of this shape."""
    if isinstance(method, Exact | Truncated):
        exact = Exact(order=method.order, _strategy=method._strategy) if isinstance(method, Truncated) else method
        return replace(method, _strategy=exact.strategy(model, tau=getattr(method, "tau", None)))
    return method


def log_z_bounds(method: Any, model: Model, limits: Limits) -> Bounds:
    """A method that bounds one side is joined by the plainest one that bounds the other."""
    if hasattr(method, "bounds") or not hasattr(method, "infer"):
        return verb(method, "bounds")(model, limits)
    result = method.infer(model, limits)
    if result.kind == EXACT:
        return Bounds(result.log_z - rounding_margin(model._core), result.log_z + rounding_margin(model._core))
    if result.kind == LOWER_BOUND:
        return Bounds(result.log_z, TreeReweighted(max_iterations=100).infer(model, limits).log_z)
    if result.kind == UPPER_BOUND:
        return Bounds(MeanField(max_iterations=100).infer(model, limits).log_z, result.log_z)
    return verb(method, "bounds")(model, limits)
