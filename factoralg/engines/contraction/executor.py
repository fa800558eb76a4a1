"""What runs a program, and what the executors that keep their tables in a NumPy array share."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from factoralg.engines.contraction.decoding import decode
from factoralg.engines.contraction.semirings import LINEAR, Floats
from factoralg.planning.schedule import OUT, Program
from factoralg.runtime.jit import Array


class Executor(Protocol):
    """Holds one program's tables. It makes no decisions, and raises RangeLost where LINEAR may have failed."""

    has_linear: bool  # or else sums are taken in LOG

    def load(self, semiring: Floats, logs: Array) -> float:
        """Takes the factors, each scaled to a largest weight of 1. Returns the log of the scale."""

    def run(self, low: int, high: int, wanted: int) -> None:
        """These operations. The factors after the first `wanted` get no gradient."""

    def turn(self) -> float:
        """After the way up: the log of the scaled total. It sets the gradient at the root for the way down."""

    def tables(self, count: int) -> tuple[Array, Array]:
        """The first entries of the scaled factors, and their gradients."""

    def choose(self, low: int, high: int, states: Array, rng: np.random.Generator) -> None:
        """In place of these operations down, fills in states[variable, draw] for the variables that they sum."""


class InArray:
    _semiring: Floats

    def __init__(self, program: Program) -> None:
        self._program, self._arena = program, np.empty(program.size)

    def turn(self) -> float:
        place, linear = self._program.operations[self._program.phases[0][2] - 1, OUT], self._semiring == LINEAR
        root = float(self._arena[place])
        if linear and root == 0:
            return -math.inf
        self._arena[place] = 1 / root if linear else 0.0
        return math.log(root) if linear else root

    def tables(self, count: int) -> tuple[Array, Array]:
        return self._arena[:count], self._arena[self._program.inputs :][:count]

    def choose(self, low: int, high: int, states: Array, rng: np.random.Generator) -> None:
        program = self._program
        pick = decode.sized(states.size * 20 + program.costs.sum() / 10)
        pick(self._semiring.code, program.operations[low:high], *program.axes, self._arena, states, rng)
