"""Bayesian networks: models in which each variable is last in one factor, which is its distribution given the rest."""

import graphlib

import numpy as np

from factoralg.algebra.factor import Factor
from factoralg.algebra.lowering import Lowered
from factoralg.algebra.rules.definitions import Gate, NoisyOr, Parity, Rule
from factoralg.errors import InvalidInput
from factoralg.network.shape import Name

# A row that misses 1 by more was not meant as a distribution.
_ROW_TOLERANCE = 1e-3


def cycle_in(parents: dict[Name, tuple[Name, ...]]) -> list[Name]:
    """The variables of a cycle, or none."""
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def _is_evidence(part: Factor | Rule) -> bool:
    """A rule that can be no variable's own distribution."""
    return not isinstance(part, Factor | Gate | NoisyOr | Parity)


def _is_conditional(node: Factor | Rule) -> bool:
    if isinstance(node, Factor):
        return bool(np.abs(np.exp(np.minimum(node.log_weights, 1)).sum(axis=-1) - 1).max() <= _ROW_TOLERANCE)
    return True


def nodes_of(source: Lowered) -> dict[Name, Factor | Rule]:
    """Each variable's own table or rule. It refuses a model that is no Bayesian network, but for its evidence."""
    parts = [part for part in source.parts if not _is_evidence(part)]
    nodes = {part.scope[-1]: part for part in parts if part.scope}
    if len(parts) != len(source.variables) or len(nodes) != len(parts):
        raise InvalidInput("The factors are no Bayesian network: each variable must be last in exactly one.")
    for part in parts:
        if not _is_conditional(part):
            raise InvalidInput(
                f"The factors are no Bayesian network: that over {part.scope} does not sum to 1 over its last variable."
            )
    if cycle := cycle_in({child: part.scope[:-1] for child, part in nodes.items()}):
        raise InvalidInput(f"The factors are no Bayesian network: {cycle[0]!r} is its own ancestor.")
    return nodes


def require_bayesian(source: Lowered) -> None:
    if source.findings or any(map(_is_evidence, source.rules)):
        raise InvalidInput("A Bayesian network cannot hold evidence. Use the model without it.")
    nodes_of(source)
