"""The distinct rows of data, over the variables of a design's core."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.algebra.rows import MISSING, Rows
from factoralg.errors import InvalidInput, unknown
from factoralg.learning.design import Design
from factoralg.network.shape import Name, Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.threads import cached


@dataclass(frozen=True, eq=False)
class Data:
    """`states` has MISSING for a gap, a set of states or a likelihood. For the last two, `soft` has the logs."""

    states: Array
    counts: Array
    covariates: Array | None  # [row, feature]
    soft: dict[int, Array]
    constant: float = 0.0  # what likelihoods on variables with one state add to the log likelihood

    @staticmethod
    def of(design: Design, data: Any, covariates: Mapping[Name, Any] | None) -> Data:
        rows, core = Rows(design.blank, data), design.core
        marks, columns = np.zeros(len(rows)), _covariates(design.names, covariates, len(rows))
        marks[list(rows.soft)] = 1 + np.arange(len(rows.soft))
        if not len(kept := np.flatnonzero((rows.states != MISSING).any(axis=1) | (marks > 0))):
            raise InvalidInput("The data has no observed values.")
        keys = np.ascontiguousarray(
            np.column_stack([rows.states, marks, *([] if columns is None else [columns])])[kept]
        )
        _, firsts, counts = np.unique(keys.view(f"V{keys.strides[0]}").ravel(), return_index=True, return_counts=True)
        kept = kept[firsts]
        soft = {
            i: core.gather(None, rows.state_logs(range(row, row + 1))[0])
            for i, row in enumerate(kept.tolist())
            if marks[row]
        }
        states, constant = (
            rows.states[kept][:, core.variables].astype(np.int64),
            sum(logs[-1] for logs in soft.values()),
        )
        soft = {i: logs[: core.unary_count].copy() for i, logs in soft.items()}
        return Data(states, counts.astype(float), None if columns is None else columns[kept], soft, constant)

    @cached
    def known(self) -> Array:
        """The states, with 0 in each gap."""
        return np.maximum(self.states, 0)

    def holes(self, shape: Shape, rows: slice) -> Array:
        """For these rows and each factor, whether one of its variables is unobserved."""
        running = np.cumsum(
            np.pad(self.states[rows][:, shape.members] == MISSING, ((0, 0), (1, 0))), axis=1, dtype=np.int32
        )
        return np.diff(running[:, shape.starts], axis=1) > 0

    def chunks(self, shape: Shape) -> list[slice]:
        step = max(1, (1 << 20) // (len(shape.members) + 1))
        return [slice(low, low + step) for low in range(0, len(self.states), step)]


def _covariates(names: list[Name], covariates: Mapping[Name, Any] | None, count: int) -> Array | None:
    if covariates is None:
        return None
    if not hasattr(covariates, "items"):
        raise InvalidInput("covariates must map a feature's name to one number for each row.")
    columns = np.ones((count, len(names)))
    for name, values in covariates.items():
        if name not in names:
            raise unknown("feature", name, names, " in the covariates")
        column = np.atleast_1d(values)
        if column.shape != (count,) or column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise InvalidInput(f"The covariate of {name!r} must have one finite number for each of the {count:,} rows.")
        columns[:, names.index(name)] = column
    return columns
