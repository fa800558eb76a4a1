"""Plan once, ask often."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from factoralg.algebra.data.rows import Rows
from factoralg.algebra.evidence import Evidence
from factoralg.algebra.lowering import require_moderate
from factoralg.algebra.model import Model, lowered, require_model, with_findings, with_logs
from factoralg.algebra.rules.definitions import AtLeast
from factoralg.algebra.scalars import scalar, to_floats
from factoralg.errors import ImpossibleEvidence, InvalidInput, require_choice
from factoralg.methods.protocol import pinned, plainly_exact, verb
from factoralg.network.core import Core
from factoralg.network.rules import NOISY
from factoralg.network.shape import is_extreme, scaled
from factoralg.planning.plan import Plan
from factoralg.queries.batches import exact_rows, is_narrowed
from factoralg.queries.derivatives.function import LIBRARIES, OUTPUTS, Differentiable, LogPartition
from factoralg.queries.options import Options, Question, with_options
from factoralg.queries.showing import shown
from factoralg.results import ESTIMATE, EXACT, Inference, Marginals
from factoralg.runtime.jit import Array
from factoralg.runtime.threads import cached


@with_options
def compile(model: Model, **options: Unpack[Options]) -> Engine:
    """Plan for a model, to ask about it again with other evidence, temperatures or parameters.

    Examples:
        >>> import factoralg as fa
        >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
        >>> engine = fa.compile(model)
        >>> engine.infer(evidence={"b": 0}).marginals["a"]
        array([0.25, 0.75])
    """
    return Engine(Question.of(model, **options))


def _scaled(logs: Array, beta: float) -> Array:
    logs = scaled(logs, float(to_floats(scalar(beta, "beta"))))
    require_moderate(logs)
    return logs


def _heated(model: Model, beta: float) -> Model:
    return model if beta == 1 else with_logs(model, _scaled(lowered(model).network.logs, beta))


class Engine:
    """A model and its plan. Several threads may use it at once.

    Examples:
        >>> import factoralg as fa
        >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
        >>> fa.compile(model).infer(beta=0).marginals["a"]
        array([0.5, 0.5])
    """

    def __init__(self, question: Question) -> None:
        question = replace(question, limits=question.limits.unhurried())  # each call has its own seconds
        self.model, self._question, self._limits = question.model, question, question.limits
        self._inner = question.expanded().model  # which is the model itself unless that has rules
        self._core, self._method = lowered(self._inner).core, pinned(question.method, self._inner, self._limits)
        self._runner = self._method.runner(self._inner, self._limits, 4) if plainly_exact(self._method) else None

    @cached
    def plan(self) -> Plan:
        return self._runner.plan if self._runner else verb(self._method, "plan")(self._inner, self._limits)

    def infer(self, evidence: Evidence | AtLeast | None = None, *, beta: float = 1) -> Inference:
        """`evidence` adds to the model's own. `beta` multiplies the log potential, but not zeros or evidence."""
        given = self.model.condition(evidence)
        if isinstance(evidence, AtLeast) or not self._takes(beta):
            question = self._question.about(given).expanded("A beta other than 1" if beta != 1 else "")
            return shown(question.infer(_heated(question.model, beta)), given)
        model = self._inner if evidence is None else with_findings(self._inner, lowered(given).findings)
        narrowed = beta == 1 and evidence is not None and self._runner and is_narrowed(model, self._core, self._runner)
        if self._runner is None or narrowed or self._is_extreme(beta):
            return shown(replace(self._question, method=self._method).infer(_heated(model, beta)), given)
        log_z, beliefs = self._runner.beliefs(self._gathered(model, beta))
        return shown(Inference.of(model, self._core, beliefs, log_z, EXACT, self._method, plan=self.plan), given)

    def _takes(self, beta: float) -> bool:
        """A power of a noisy-or's sum is no sum of powers."""
        rules = lowered(self._inner).network.rules
        return beta == 1 or rules is None or not (rules.kinds == NOISY).any()

    def _is_extreme(self, beta: float) -> bool:
        """Then only the evidence can tell which part of a table must keep its digits."""
        network = lowered(self._inner).network
        return network.is_extreme if beta == 1 else is_extreme(_scaled(network.logs, beta))

    def _gathered(self, model: Model, beta: float) -> Array:
        if beta == 1 and model is self._inner:
            return self._core.logs
        return self._core.gather(_scaled(lowered(model).network.logs, beta), lowered(model).state_logs)

    def infer_many(self, rows: Any, *, beta: float = 1) -> Batch:
        """A result for each row of evidence: mappings, an array or a DataFrame, with None or NaN where unobserved.

        Examples:
            >>> import factoralg as fa
            >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
            >>> fa.compile(model).infer_many([{"b": 0}, {}]).marginals.probability("a", 1)
            array([0.75, 0.7 ])
        """
        table, core, states = Rows(self.model, rows), self._core, int(lowered(self.model).cards.sum())
        each = 16 * states + 12 * len(self.model.variables) + (0 if self._runner else 16 * len(core.logs))
        self._limits.require(len(table) * each, f"A batch of {len(table):,} rows")
        if self._runner is not None and self._takes(beta) and not self._is_extreme(beta):
            whole = core if beta == 1 else replace(core, logs=self._gathered(self._inner, beta))
            return Batch(self, *exact_rows(table, whole, self._method, self._runner), None, table.index)
        log_zs, flat = np.full(len(table), -np.inf), np.zeros((len(table), states))
        results = [self._attempt(table.evidence(row), beta) for row in range(len(table))]
        for row, result in enumerate(results):
            if result is not None:
                log_zs[row], flat[row] = math.nan if result.log_z is None else result.log_z, result.marginals.flat
        return Batch(self, log_zs, flat, results, table.index)

    def _attempt(self, evidence: Evidence, beta: float) -> Inference | None:
        try:
            return self.infer(evidence, beta=beta)
        except ImpossibleEvidence:
            return None

    def using(self, other: Model) -> Engine:
        """An engine for a model over the same variables. It plans again only if the plan cannot serve that model."""
        if require_model(other).variables != self.model.variables or other.states != self.model.states:
            raise InvalidInput("using() needs a model with the same variables and states. Compile the other one.")
        lowered(other).require_fit(self._limits)
        question = self._question.about(other)
        inner = question.expanded().model
        core = self._embedded(inner) if np.array_equal(lowered(inner).cards, lowered(self._inner).cards) else None
        if core is None:
            return Engine(question)
        engine = copy.copy(self)
        engine.model, engine._question, engine._inner, engine._core = other, question, inner, core
        for stale in ("plan", "_function"):
            engine.__dict__.pop(stale, None)
        return engine

    def _embedded(self, other: Model) -> Core | None:
        """The other model's numbers in our layout, if it has only our scopes and allows only our states."""
        core, shape = self._core, lowered(other).network.shape
        if not core.alive.all() and (lowered(other).core.alive & ~core.alive).any():
            return None
        if not shape.same_as(core.source):
            # Every variable's own table is in the plan, whether or not a factor came with it.
            ours = core.source.with_unaries_first()
            numbers = {(): -1} | {scope: factor for factor, scope in enumerate(ours.scopes())}
            if any(scope not in numbers for scope in shape.scopes()):
                return None
            ours = ours.extended(ours.of(ours.cards, [()]))
            targets = np.concatenate([core.state_targets, core.entry_targets, [len(core.logs) - 1]])
            factors = np.array([numbers[scope] % ours.count for scope in shape.scopes()], np.int64)
            targets = targets[ours.entries_of(factors)]
            core = replace(core, source=shape, kept=np.flatnonzero(targets >= 0), targets=targets[targets >= 0])
        return replace(core, logs=core.weigh(lowered(other).network.logs, lowered(other).state_logs))

    @property
    def log_weights(self) -> Array:
        """Every factor's table of log weights, ravelled, in the order of `model.factors`. A rule has none."""
        return lowered(self.model).plain.network.logs.copy()

    def value_and_gradient(self, log_weights: Any) -> tuple[Any, Array]:
        """log Z under other `log_weights`, and its gradient, which is the factor marginals in the same layout.

        Leading axes are a batch. The model's evidence still applies. Where Z = 0, log Z is -inf and the gradient 0.

        Examples:
            >>> import factoralg as fa
            >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
            >>> engine = fa.compile(model)
            >>> engine.value_and_gradient(engine.log_weights)[1]
            array([0.1, 0.2, 0.3, 0.4])
        """
        logs = to_floats(log_weights)
        log_zs, gradients = self._function.gradients(logs)
        return log_zs[0] if logs.ndim == 1 else np.reshape(log_zs, logs.shape[:-1]), gradients

    @cached
    def _function(self) -> LogPartition:
        """Our plan may lack states that the model's zeros forbid, but that other weights allow."""
        logs, size = lowered(self._inner).network.logs, len(self.log_weights)
        if lowered(self._inner).ruled is not None:
            raise InvalidInput(f"{type(self._method).__name__} does not give both log Z and factor marginals.")
        engine = self
        if np.isinf(logs[:size]).any() or not lowered(self._inner).core.shape.same_as(self._core.shape):
            engine = Engine(self._question.about(with_logs(self._inner, np.append(np.zeros(size), logs[size:]))))
        return LogPartition(replace(self._question, model=engine._inner, method=engine._method), size, engine._runner)

    def differentiable(self, library: str, *, output: str = "log_z") -> Callable[[Any], Any]:
        """log Z as a function of `log_weights` in "torch" or "jax", from shape (..., entries) to (...).

        With `output="marginals"` it is the gradient of that, in its argument's shape. Either keeps the argument's type
        and device, and can be pickled. An exact engine has derivatives of every order, and any other the first.
        """
        require_choice("library", library, LIBRARIES)
        require_choice("output", output, OUTPUTS)
        return Differentiable(self._function, library, output)

    def operands(self) -> list[Array]:
        """The tables of weights for `plan.to_einsum()`."""
        if self._runner is None or self._runner.plan.slices > 1:
            raise InvalidInput("Only an exact plan without slices is one einsum.")
        return [np.exp(self._core.shape.table(self._core.logs, f)) for f in range(self._core.shape.count)]

    def __repr__(self) -> str:
        return f"<Engine: {type(self._method).__name__} on {self.model!r}>"


class Batch(Sequence[Inference]):
    """The results for rows of evidence. `log_z` is an array, and `marginals[name]` has a row for each.

    An impossible row has `log_z` -inf, and raises only when its own result or all the marginals are asked for.

    Examples:
        >>> import factoralg as fa
        >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
        >>> fa.compile(model).infer_many([{"b": 0}, {}]).log_z.round(2)
        array([1.39, 2.3 ])
    """

    def __init__(self, engine: Engine, log_z: Array, flat: Array, results: list[Any] | None, index: Any = None) -> None:
        self._engine, self._flat, self._results, self._index = engine, flat, results, index
        kinds = {result.kind for result in results or () if result} or {EXACT}
        self.log_z, self.kind = log_z, kinds.pop() if len(kinds) == 1 else ESTIMATE

    def __len__(self) -> int:
        return len(self.log_z)

    def _require_possible(self, row: int) -> None:
        if self.log_z[row] == -np.inf:
            raise ImpossibleEvidence(f"Row {row} is impossible: no state agrees with both it and the model.")

    @property
    def marginals(self) -> Marginals:
        if len(self.log_z):
            self._require_possible(int(self.log_z.argmin()))
        return self._marginals(self._flat)

    def _marginals(self, flat: Array) -> Marginals:
        error = max((result.marginals.error for result in self._results or () if result), default=0.0)
        return Marginals(self._engine.model, flat, self.kind == EXACT, error, self._index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row, engine = range(len(self))[index], self._engine
        self._require_possible(row)
        if self._results is not None:
            return self._results[row]
        marginals = Marginals(engine.model, self._flat[row], True)
        return Inference(
            marginals, None, float(self.log_z[row]), EXACT, engine._method, engine.plan, error=0.0, log_z_error=0.0
        )

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each row of evidence, and a column for each variable and state label.

        It keeps the index of a DataFrame of rows. `frame.attrs` has `log_z` and `exact`. An impossible row is NaN.
        """
        flat = np.where((self.log_z == -np.inf)[:, None], np.nan, self._flat)
        frame = self._marginals(flat).to_pandas()
        frame.attrs["log_z"] = self.log_z.tolist()
        return frame

    def __repr__(self) -> str:
        return f"<Batch: {len(self):,} rows, {self.kind}>"
