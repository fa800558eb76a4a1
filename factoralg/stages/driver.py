"""A stage, and the one driver. A width, a time and an accuracy differ only in which stage's turn it is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from factoralg.planning.plan import PlannedStage
from factoralg.results import StageRun
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime, clock


class Stage(Protocol):
    """One way to improve an answer. It keeps what it finds in whatever it was made with."""

    def applies(self) -> bool:
        """Whether its next step could be of use, given what has been found so far."""

    def next_step(self) -> PlannedStage:
        """The name of that step, and its predicted time and memory."""

    def take_step(self, limits: Limits) -> float:
        """Returns the error that it has reached."""


class Turn(NamedTuple):
    """If a step outlasts the deadline of these limits, it is abandoned, and the budget says what comes next."""

    stage: Stage
    limits: Limits


def drive(turns: Iterable[Turn], history: list[StageRun], deadline: Limits | None = None) -> None:
    """A budget gives the turns one at a time, having seen what the last one did.

    A step that drives others is known to the history by theirs. The passing of the `deadline` is raised as OutOfTime.
    """
    for stage, limits in turns:
        name, listed, began = stage.next_step().name, len(history), clock()
        try:
            error = stage.take_step(limits)
        except OutOfTime:
            if deadline is not None and deadline.remaining < 0:
                raise
        else:
            if len(history) == listed:
                history.append(StageRun(name, clock() - began, error))


def in_order(stages: Iterable[Stage], limits: Limits) -> Iterator[Turn]:
    """The budget of a width: each stage takes one step, if it still applies. No clock is consulted."""
    return (Turn(stage, limits) for stage in stages if stage.applies())
