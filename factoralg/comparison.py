"""Several methods on one model, scored against a reference."""

from __future__ import annotations

import csv
import io
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from factoralg.algebra.evidence import Evidence
from factoralg.algebra.model import Model, lowered
from factoralg.errors import ConvergenceWarning, FactorAlgError, InvalidInput, TooExpensive
from factoralg.formats.files import FilePath, write_lines
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.sampling.gibbs import Gibbs
from factoralg.network.runs import reduce_runs, starts_of
from factoralg.queries.question import Question
from factoralg.results import EXACT, Inference
from factoralg.runtime.jit import kernels_loaded
from factoralg.runtime.limits import Memory
from factoralg.runtime.threads import load
from factoralg.stages.choice import resolve
from factoralg.stages.truncated import Truncated
from factoralg.text import as_columns, as_html, brief, csv_cell


@brief
@dataclass(frozen=True)
class Score:
    """One method's row. The three errors are (6.1) to (6.3) of Wiig (2016); what does not apply is None.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> fa.compare(grid, [fa.LoopyBP()])[0].method
        'LoopyBP'
    """

    method: str
    tau: int | None = None
    relative_error: float | None = None
    max_error: float | None = None
    misclassified: float | None = None
    log_z_error: float | None = None
    edges_deleted: int | None = None
    flops: int | None = None
    peak_bytes: int | None = None
    seconds: float | None = None
    note: str = ""


@brief
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Sequence[Score]):
    """A `Score` for each method. `results` has their full answers, or None where a method refused.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> fa.compare(grid, [fa.LoopyBP()]).reference.kind
        'exact'
    """

    rows: tuple[Score, ...]
    results: tuple[Inference | None, ...]
    reference: Inference

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def title(self) -> str:
        reference = self.reference
        if reference.kind == EXACT:
            return "Errors against exact inference"
        doubt = "unknown" if reference.error is None else f"about {reference.error:.1g}"
        state = "" if reference.converged else ", NOT converged"
        name = label_of(reference.method) + (
            f" at τ = {reference.method.tau}" if hasattr(reference.method, "tau") else ""
        )
        return f"Errors against an approximate reference: {name}{state}, whose own largest error is {doubt}"

    def _cells(self) -> Iterator[list[str]]:
        yield [field.name for field in fields(Score)]
        for row in self.rows:
            yield ["-" if v is None else f"{v:.3g}" if isinstance(v, float) else str(v) for v in astuple(row)]

    def to_csv(self, path: FilePath | None = None) -> str:
        """The table as CSV, with the reference named on every row. It is also written to `path`, if one is given."""
        text, reference = io.StringIO(), [label_of(self.reference.method), self.reference.error]
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*next(self._cells()), "reference", "reference_error"])
        writer.writerows(map(csv_cell, [*astuple(row), *reference]) for row in self.rows)
        if path is not None:
            write_lines(Path(path), [text.getvalue().removesuffix("\n")])
        return text.getvalue()

    def to_pandas(self) -> Any:
        frame = load("pandas").DataFrame([asdict(row) for row in self.rows])
        frame.attrs["reference"] = self.title
        return frame

    def __str__(self) -> str:
        return f"{self.title}\n{as_columns(list(self._cells()))}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self.title, list(self._cells()))


def label_of(method: Any) -> str:
    """The method's name, and the settings other than τ that differ from its defaults."""
    settings = [
        (f.name, getattr(method, f.name), f.default) for f in getattr(method, "__dataclass_fields__", {}).values()
    ]
    shown = [
        f"{name}={getattr(value, '__name__', value)}"
        for name, value, default in settings
        if name not in ("tau", "rng", "order", "client", "max_seconds")
        and not name.startswith("_")
        and value != default
    ]
    return type(method).__name__ + (f"({', '.join(shown)})" if shown else "")


def compare(
    model: Model,
    methods: Iterable[Any] | Mapping[str, Any],
    *,
    reference: Any = None,
    evidence: Evidence | None = None,
    memory: Memory = None,
    threads: int | None = None,
) -> Comparison:
    """Run each method, given in a list or by label. `reference` is a method or a result.

    By default it is exact if that takes under a minute, and otherwise the surer of a long Gibbs run and `tau=14`.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> table = fa.compare(grid, [fa.LoopyBP(), fa.MeanField()])
        >>> [row.max_error < 0.001 for row in table]
        [True, False]
    """
    question = Question.of(model, evidence=evidence, memory=memory, threads=threads)
    if not isinstance(methods, Iterable):
        raise InvalidInput(f"compare takes a list of methods, not {methods!r}.")
    labelled = methods.items() if isinstance(methods, Mapping) else [(label_of(method), method) for method in methods]
    checked = [(label, resolve(None, None, method)) for label, method in labelled]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the table says so
        if not isinstance(reference, Inference):
            reference = (
                _reference(question)
                if reference is None
                else replace(question, method=resolve(None, None, reference)).infer()
            )
        if reference.marginals.model.states != model.states or reference.marginals.model.variables != model.variables:
            raise InvalidInput("The reference is a result for another model.")
        scored = [_score(label, method, question, reference) for label, method in checked]
    return Comparison(tuple(row for row, _ in scored), tuple(result for _, result in scored), reference)


def _reference(question: Question) -> Inference:
    try:
        return replace(question, method=Exact(max_seconds=60)).infer()
    except TooExpensive:
        runs = [replace(question, method=method).infer() for method in (Truncated(14), Gibbs(sweeps=30_000, rng=0))]
        return min(runs, key=lambda run: (not run.converged, run.error))


def _score(label: str, method: Any, question: Question, reference: Inference) -> tuple[Score, Inference | None]:
    loaded, tau = -1, getattr(method, "tau", None)
    try:
        while loaded != kernels_loaded():  # a run that had to load or compile kernels is timed again
            loaded, start = kernels_loaded(), time.perf_counter()
            result = replace(question, method=method).infer()
            seconds = time.perf_counter() - start
    except FactorAlgError as error:
        return Score(label, tau, note=str(error)), None
    truth, found, cards = reference.marginals.flat, result.marginals.flat, lowered(question.model).cards
    starts, notes, relative = starts_of(cards), [] if result.converged else ["not converged"], None
    gaps = truth[starts[:-1]] - truth[starts[1:] - 1]
    if (cards != 2).any() or not len(cards) or np.abs(gaps).min() < 1e-12:
        notes.append("relative error undefined: " + ("not binary" if (cards != 2).any() else "a marginal is ½"))
    else:
        relative = float(np.mean(np.abs((gaps - (found[0::2] - found[1::2])) / gaps)))
    # A variable is misclassified if no state is the most likely one in both.
    tops = [side >= np.repeat(reduce_runs(np.maximum, side, starts), cards) - 1e-12 for side in (truth, found)]
    score = Score(
        label,
        tau,
        relative,
        float(np.abs(truth - found).max(initial=0)),
        float(np.sum(~reduce_runs(np.logical_or, tops[0] & tops[1], starts)) / max(len(cards), 1)),
        None if result.log_z is None or reference.log_z is None else result.log_z - reference.log_z,
        len(result.deleted_edges) if hasattr(result, "deleted_edges") else None,
        None if result.plan is None else result.plan.flops,
        None if result.plan is None else result.plan.peak_bytes,
        seconds,
        "; ".join(notes),
    )
    return score, result
