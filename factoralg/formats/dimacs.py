"""DIMACS .cnf: clauses over the variables 1 to n, with the weights of the model counting competition."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from factoralg.algebra.model import Model, table_model, with_rules
from factoralg.algebra.rules.definitions import Clause
from factoralg.errors import InvalidInput, warn
from factoralg.formats.tokens import MAX_ENTRIES, MAX_VARIABLES, as_number, number_fault, read_text
from factoralg.network.shape import Shape
from factoralg.runtime.limits import Limits

# A clause of up to so many variables is read as a table, which is far quicker than a rule and hardly wider.
_SHORT_CLAUSE = 4
_HEADER = re.compile(r"(?i)p\s+cnf\s+([0-9]{1,18})\s+([0-9]{1,18})")
_LITERALS = re.compile(r"(?:[+-]?[0-9]{1,18}(?:\s+|$))+")
_PROJECTED = re.compile(r"(?i)c\s+(?:p\s+show\b|t\s+pw?mc\b|ind(?:\s+[0-9]+)+$)|vp\s")
_WEIGHT = re.compile(r"(?i)c\s+p\s+weight\b(.*)")


class _Reader:
    def __init__(self, path: Path, limits: Limits) -> None:
        self._path, self._limits, self._line = path, limits, 1
        self.count, self.declared, self.weights = -1, 0, dict[int, float]()

    def error(self, cause: str) -> InvalidInput:
        return InvalidInput(f"{self._path}, line {self._line}: {cause}.")

    def clauses(self) -> Iterator[list[int]]:
        """The last may lack its 0. SATLIB's files end at a %."""
        clause, weighted = list[int](), []
        lines = read_text(self._path, self._limits, " ").split("\n")
        for self._line, text in enumerate(map(str.strip, lines), 1):
            if self.count >= 0 and _LITERALS.fullmatch(text):
                for literal in map(int, text.split()):
                    if literal:
                        clause.append(self._checked(literal))
                    else:
                        yield clause
                        clause = []
            elif text.startswith("%") and self.count >= 0:
                break
            elif _PROJECTED.match(text):
                raise self.error(f"{text[:20]!r} asks for a projected count, and only whole solutions are counted here")
            elif found := _WEIGHT.match(text):
                weighted.append((self._line, found[1].split()))
            elif text and text[0] not in "cC#":
                self._header(text)
        if self.count < 0:
            raise self.error("the file has no line 'p cnf VARIABLES CLAUSES'")
        if clause:
            yield clause
        end = self._line
        for self._line, words in weighted:
            self._weigh(words)
        self._line = end

    def _checked(self, literal: int) -> int:
        if not 1 <= abs(literal) <= self.count:
            raise self.error(f"the literal {literal} is out of range: the header declares {self.count:,} variables")
        return literal

    def _header(self, text: str) -> None:
        if self.count >= 0:
            advice = {"w": "; write a weight as 'c p weight LITERAL WEIGHT 0'", "x": "; for a parity, use fa.Parity"}
            raise self.error(f"a clause is whole numbers and then 0, not {text[:40]!r}{advice.get(text[0], '')}")
        if not (found := _HEADER.fullmatch(text)):
            raise self.error(f"a .cnf file starts with 'p cnf VARIABLES CLAUSES', not {text[:40]!r}")
        self.count, self.declared = map(int, found.groups())
        if self.count > MAX_VARIABLES or self.declared > MAX_ENTRIES:
            raise self.error(f"the limits are {MAX_VARIABLES:,} variables and {MAX_ENTRIES:,} clauses")
        self._limits.require_input(2 * self.count + 4 * self.declared, self.count, str(self._path))

    def _weigh(self, words: list[str]) -> None:
        if len(words) < 2 or words[2:] not in ([], ["0"]) or not _LITERALS.fullmatch(words[0]):
            raise self.error("a weight is written 'c p weight LITERAL WEIGHT 0'")
        is_ratio = re.fullmatch(r"[0-9]{1,100}/[1-9][0-9]{0,99}", words[1])
        value = float(Fraction(words[1])) if is_ratio else as_number(words[1])
        if not 1e-310 < value < np.inf and (fault := number_fault(words[1], value, "weight")):
            raise self.error(f"the weight {words[1][:40]!r} {fault.partition(';')[0]}")
        if self.weights.setdefault(self._checked(int(words[0])), value) != value:
            raise self.error(f"the literal {words[0]} has two different weights")


def read_model(path: Path, limits: Limits) -> Model:
    reader, short, long, found = _Reader(path, limits), list[list[int]](), list[list[int]](), 0
    for clause in reader.clauses():
        literals, found = dict.fromkeys(clause), found + 1
        if not any(-literal in literals for literal in literals):
            (short if len(literals) <= _SHORT_CLAUSE else long).append(list(literals))
    if found != reader.declared:
        raise reader.error(f"the header declares {reader.declared:,} clauses, but the file has {found:,}")
    weights = reader.weights
    if literal := next((literal for literal in weights if -literal not in weights), 0):
        warn(
            f"{path}: the literal {literal} has a weight, and {-literal} has none. Such a literal weighs 1 here, "
            "where some counters take 1 less the other's weight. Give both.",
            UserWarning,
        )
    weighted = sorted(set(map(abs, weights)))
    shape = Shape.of(np.full(reader.count, 2), ([abs(one) - 1 for one in row] for row in [*short, *zip(weighted)]))
    limits.require_input(float(shape.offsets[-1]), reader.count, str(path))
    values, negated = (
        np.ones(shape.offsets[-1]),
        np.array([one < 0 for row in short for one in row] + [False] * len(weighted)),
    )
    values[
        shape.offsets[:-1] + np.bincount(shape.slot_factors, negated * shape.strides, shape.count).astype(np.int64)
    ] = 0
    values[shape.offsets[len(short)] :] = [weights.get(literal, 1.0) for v in weighted for literal in (-v, v)]
    model = table_model(shape, values, False, range(1, reader.count + 1))
    return with_rules(model, [Clause({abs(one): int(one > 0) for one in row}) for row in long])
