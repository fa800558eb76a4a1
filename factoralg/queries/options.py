"""The options that every question shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict, TypeVar

from factoralg.algebra.evidence import Evidence
from factoralg.algebra.model import Model, lowered, require_model
from factoralg.errors import ImpossibleEvidence
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.protocol import Method, inferred, resolve
from factoralg.results import Inference
from factoralg.runtime.limits import Limits, Memory

Answer = TypeVar("Answer")


class Options(TypedDict, total=False):
    evidence: Evidence | None
    tau: int | None
    seconds: float | None
    method: Any
    memory: Memory
    threads: int | None


@dataclass(frozen=True)
class Question:
    """A model with its evidence applied, the method to use, and the limits on it."""

    model: Model
    method: Method
    limits: Limits

    @staticmethod
    def of(
        model: Model,
        *,
        evidence: Evidence | None = None,
        tau: int | None = None,
        seconds: float | None = None,
        method: Any = None,
        memory: Memory = None,
        threads: int | None = None,
    ) -> Question:
        require_model(model)
        method, limits = resolve(tau, seconds, method), Limits.of(memory, threads)
        if getattr(method, "needs_tables", True):
            lowered(model).require_fit(limits)
        return Question(model.condition(evidence), method, limits)

    def infer(self, model: Model | None = None) -> Inference:
        return inferred(self.method, model or self.model, self.limits)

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
        return self.method.improved(widest or self.model, self.limits, lambda method: ask(replace(self, method=method)))

    def unseen(self) -> Question:
        """For an answer that does not show its plan."""
        return replace(self, method=self.method.unseen()) if hasattr(self.method, "unseen") else self

    def in_parts(self, count: int) -> Question:
        """For an answer that takes several runs, which must share the seconds."""
        return replace(self, method=self.method.shared(count)) if hasattr(self.method, "shared") else self

    @property
    def exact(self) -> tuple[Exact, int | None] | None:
        """The exact method that the options allow, and the width that it must keep to."""
        return self.method.exactly() if hasattr(self.method, "exactly") else None
