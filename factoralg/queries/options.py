"""The options that every question shares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypedDict

from factoralg.algebra.evidence import Evidence
from factoralg.algebra.model import Model, require_model
from factoralg.methods.anytime import Anytime
from factoralg.methods.choice import chosen, inferred
from factoralg.methods.exact import Exact
from factoralg.methods.records import Inference
from factoralg.methods.truncated import Truncated
from factoralg.runtime.limits import Limits, Memory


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
    method: Any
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
        method, limits = chosen(tau, seconds, method), Limits.of(memory, threads)
        if getattr(method, "needs_tables", True):
            model._require_fit(limits)
        return Question(model.condition(evidence), method, limits)

    def infer(self, model: Model | None = None) -> Inference:
        return inferred(self.method, model or self.model, self.limits)

    def in_parts(self, count: int) -> Question:
        """For an answer that takes several runs, which must share the seconds."""
        method = Anytime(self.method.seconds / count) if isinstance(self.method, Anytime) else self.method
        return Question(self.model, method, self.limits)

    @property
    def exact(self) -> tuple[Exact, int | None] | None:
        """The exact method that the options allow, and the width that it must keep to."""
        if isinstance(self.method, Truncated):
            return Exact(order=self.method.order), self.method.tau
        return (self.method, None) if isinstance(self.method, Exact) else None
