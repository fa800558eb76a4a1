"""The options that every question shares."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict, TypeVar

from factoralg.algebra.evidence import Evidence
from factoralg.algebra.model import Model, lowered, require_model
from factoralg.algebra.rules.definitions import AtLeast
from factoralg.errors import ImpossibleEvidence
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.protocol import plainly_exact, resolve, verb, warned
from factoralg.methods.rules.expansion import expanded
from factoralg.queries.showing import Showing, shown
from factoralg.results import Inference, Marginals
from factoralg.runtime.limits import Limits, Memory

Answer = TypeVar("Answer")
Call = TypeVar("Call", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    evidence: Evidence | AtLeast | None
    tau: int | None
    seconds: float | None
    method: Any
    memory: Memory
    threads: int | None


_OPTIONS_HELP = """
    Options:
        evidence: A mapping from variables to labels, `OneOf` or `Likelihood`; or an `AtLeast`.
        tau: Keep every working table within 2^tau entries, and approximate if that is too few.
        seconds: Give the best answer found in this time. It excludes `tau` and `method`.
        method: A method object, such as `LoopyBP()`. Without any of these three the answer is exact.
        memory: Bytes, or a size such as "4GB". The default is half of what the process may use.
        threads: The most threads to use. The default is every processor.
"""


def with_options(question: Call) -> Call:
    """Spells `**options` out for `help` and `inspect.signature`. Editors read them from `Options`."""
    own = inspect.signature(question)
    shared = list(inspect.signature(Question.of).parameters.values())[1:]
    question.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:-1], *shared])  # type: ignore[attr-defined]
    text, heading, examples = (question.__doc__ or "").partition("\n    Examples:")
    question.__doc__ = text + _OPTIONS_HELP + heading + examples
    return question


@dataclass(frozen=True)
class Question:
    """A model with its evidence applied, the method to use, and the limits on it."""

    model: Model
    method: Any  # a part of `Method`
    limits: Limits
    is_trial: bool = False  # its answer may be thrown away, so it does not warn

    @staticmethod
    def of(
        model: Model,
        *,
        evidence: Evidence | AtLeast | None = None,
        tau: int | None = None,
        seconds: float | None = None,
        method: Any = None,
        memory: Memory = None,
        threads: int | None = None,
    ) -> Question:
        require_model(model)
        method, limits = resolve(tau, seconds, method), Limits.of(memory, threads)
        if seconds is not None:  # so that preparing the model counts
            limits = limits.within(seconds)
        if getattr(method, "needs_tables", True):
            lowered(model).require_fit(limits)
        return Question(model.condition(evidence), method, limits)

    def about(self, model: Model | None) -> Question:
        return self if model is None else replace(self, model=model)

    def expanded(self, unsummed: str = "") -> Question:
        """About the model with its rules written out. `unsummed` names a question that does not just sum helpers."""
        if lowered(self.model).ruled is None or not getattr(self.method, "needs_chains", True):
            return self
        model, watcher = (
            expanded(self.model, self.limits, getattr(self.method, "order", None), unsummed),
            self.limits.watcher,
        )
        return replace(self, model=model, limits=replace(self.limits, watcher=watcher and Showing(watcher, self.model)))

    def ask(self, name: str, *arguments: Any, unsummed: str = "") -> Any:
        """What the method's function of this name says."""
        function, inner = verb(self.method, name), self.expanded(unsummed)
        return shown(function(inner.model, *arguments, inner.limits), self.model)

    def infer(self, model: Model | None = None) -> Inference:
        result = self.about(model).ask("infer")
        return result if self.is_trial else warned(result)

    def ready_marginals(self) -> Marginals | None:
        plain = self.junction_tree is not None and lowered(self.model).ruled is None
        return self.method.ready_marginals(self.model) if plain else None

    def attempt(self, model: Model) -> Inference | None:
        """None where the model has no possible state."""
        try:
            return self.infer(model)
        except ImpossibleEvidence:
            return None

    def answer(self, ask: Callable[[Question], Answer], widest: Model | None = None) -> Answer:
        """For an answer that has an `error` and takes several runs, the costliest of them on the `widest` model."""
        if not hasattr(self.method, "improved"):
            return ask(self)
        return self.method.improved(
            self.about(widest).expanded().model,
            self.limits,
            lambda method, limits: ask(Question(self.model, method, limits, True)),
        )

    def unseen(self) -> Question:
        """For an answer that does not show its plan, which then need only be good enough."""
        return self if self.junction_tree is None else replace(self, method=self.junction_tree.unseen())

    def one_of(self, count: int) -> Question:
        """For the next of `count` runs that share the time that is left."""
        return replace(self, limits=self.limits.within(self.limits.remaining / count))

    @property
    def junction_tree(self) -> Exact | None:
        return plainly_exact(self.method)

    @property
    def exact(self) -> tuple[Exact, int | None] | None:
        """The exact method that the options allow, and the width that it must keep to."""
        return self.method.exactly() if hasattr(self.method, "exactly") else None
