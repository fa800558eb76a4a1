"""A model with rules, as the model of tables that the methods work on. Its own variables and tables come first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from factoralg.algebra.model import Model, lowered, network_model
from factoralg.algebra.rules.accumulator import ON, Accumulator
from factoralg.algebra.scalars import exact_logs, to_floats
from factoralg.errors import InvalidInput, TooExpensive
from factoralg.methods.rules.chains import Chains, Table
from factoralg.methods.rules.layout import best_layout
from factoralg.network.rules import CYCLING, NOISY, SATURATING, Helper, Rules
from factoralg.network.runs import starts_of
from factoralg.network.shape import Name, Network, Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# A rule on so few variables is no wider as a table.
SMALL_RULE = 3
# The most parents of a noisy-or whose table may stand in for its helpers.
MAX_PARENTS = 16
# To a sampler, a parent that never fails is one that fails with the chance e^-this.
_CERTAIN = 200.0


@dataclass(frozen=True, eq=False)
class WrittenOut:
    """`shape` has the model's tables and then `tables`, of which the last belong to `owners` among the `chained`."""

    shape: Shape
    tables: list[Table]
    chained: list[Accumulator]
    owners: list[int]


def written_out(
    model: Model, shape: Shape, limits: Limits, order: Sequence[Name] | None = None, unsummed: str = ""
) -> WrittenOut:
    """`shape` is that of its own tables. `unsummed` names a question for which helpers are not just summed."""
    source = lowered(model)
    allowed = {i: [s for s, weight in enumerate(weights) if weight != 0] for i, weights in source.findings.items()}
    known = {i: states[0] for i, states in allowed.items() if len(states) == 1}
    tables, whole, left = list[Table](), list[Accumulator](), list[Accumulator]()
    for rule in source.accumulators:
        rest = rule.given(known)
        uncertain = bool(unsummed) and rest.is_noisy and rest.states > 1
        if uncertain and len(rest.terms) > MAX_PARENTS:
            raise TooExpensive(
                f"{unsummed} needs the table of the noisy-or {model.variables[rule.scope[-1]]!r}, because which of its "
                f"parents acted can only be summed over. It has {len(rest.terms)} parents; the limit is {MAX_PARENTS}."
            )
        if uncertain or not rest.terms or max(len(rest.scope), len(rest.terms)) <= SMALL_RULE:
            tables.append(Table(rest.scope, rest.table()))
        else:
            whole.append(rule)
            left.append(rest)
    shape = shape.extended(Shape.of(shape.cards, (table.scope for table in tables)))
    if not left:
        return WrittenOut(shape, tables, [], [])
    free = shape.cards > 1
    free[list(known)] = False
    skeleton = replace(shape.keeping(free[shape.members]), cards=np.where(free, shape.cards, 1))
    layout = best_layout(skeleton, left, None if order is None else _positions(model, order, free), limits)
    chains = Chains(shape.cards, left, layout, limits)
    shape = replace(shape, cards=np.array(chains.cards), ranks=chains.ranks)
    shape = shape.extended(Shape.of(shape.cards, (table.scope for table in chains.tables)))
    return WrittenOut(shape, tables + chains.tables, whole, chains.owners)


def _positions(model: Model, order: Sequence[Name], free: Array) -> Array:
    positions = np.array(lowered(model).positions(order), np.int64)
    if len(unlisted := np.setdiff1d(np.flatnonzero(free), positions)):
        name = model.variables[unlisted[0]]
        raise InvalidInput(f"The order must list every unobserved variable, but lacks {name!r}.")
    return positions


def expanded(model: Model, limits: Limits, order: Sequence[Name] | None = None, unsummed: str = "") -> Model:
    """With the same Z, and the same distribution of the model's own variables, under its evidence or more."""
    source = lowered(model)
    if source.ruled is None:
        return model
    plain = source.ruled.plain.network
    found = written_out(model, plain.shape, limits, order, unsummed)
    distinct = {id(table.weights): table.weights for table in found.tables}
    logs_of = {key: np.ravel(exact_logs(weights)) for key, weights in distinct.items()}
    logs = np.concatenate([plain.logs, *(logs_of[id(table.weights)] for table in found.tables)])
    helpers = map(Helper, range(len(found.shape.cards) - len(source.cards)))
    rules = _for_samplers(found, len(source.cards), logs) if found.chained else None
    return network_model(
        Network(found.shape, logs, rules=rules), (*source.variables, *helpers), source.labels, source.findings
    )


def _for_samplers(found: WrittenOut, shown: int, logs: Array) -> Rules:
    scopes, adds, owners, bases, kinds, units, ends = [], [], [], [], [], [], []
    offs = []  # a noisy-or's state that is off. Any other rule has its ends by state
    for number, rule in enumerate(found.chained):
        amounts, base, unit = [1] * len(rule.terms), 0, 0.0
        offs.append(int(rule.is_noisy and rule.ends[1, 1] == 0))
        if rule.is_noisy:
            chances = to_floats([rule.ends[0, 1 - offs[-1]], *(term.chance for term in rule.terms)])
            with np.errstate(divide="ignore"):
                hazards = np.minimum(-np.log1p(-chances), _CERTAIN)
            # Whole numbers can be added and taken off again without a trace.
            unit = max(hazards.sum(), 1e-200) / 2.0**60
            base, *amounts = np.ceil(hazards / unit).astype(np.int64).tolist()
        parts = [(term.scope, 2 * amount * term.adds.ravel()) for term, amount in zip(rule.terms, amounts)]
        for scope, values in parts + ([] if rule.output is None else [((rule.output,), ON ^ offs[-1])]):
            scopes.append(scope)
            adds.append(values)
            owners.append(number)
        bases.append(2 * base)
        kinds.append(NOISY if rule.is_noisy else CYCLING if rule.cycles else SATURATING)
        units.append(unit)
        ends.append(np.broadcast_to(exact_logs(rule.ends), (len(rule.ends), 2)).ravel())
    first, tables = found.shape.count - len(found.owners), found.tables[-len(found.owners) :]
    outputs = np.array([-1 if rule.output is None else rule.output for rule in found.chained])
    return Rules(
        shown=shown,
        first_table=first,
        chains=found.shape.select(np.arange(first, found.shape.count)),
        chain_logs=logs[found.shape.offsets[first] :],
        made=np.array([table.made for table in tables]),
        outputs=np.stack([outputs, offs], axis=1)[found.owners],
        terms=Shape.of(found.shape.cards, scopes),
        adds=np.concatenate(adds),
        owners=np.array(owners),
        bases=np.array(bases),
        kinds=np.array(kinds),
        units=np.array(units),
        end_starts=starts_of(list(map(len, ends))),
        end_logs=np.concatenate(ends),
    )
