"""The check that a model is a Bayesian network, for the formats that hold nothing else."""

import graphlib

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.errors import InvalidInput
from factoralg.network.shape import Name

# A row that misses 1 by more was not meant as a distribution.
_ROW_TOLERANCE = 1e-3


def own_ancestor(parents: dict[Name, tuple[Name, ...]]) -> list[Name]:
    """The variables of a cycle, or none."""
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def require_bayesian(model: Model) -> None:
    """Each factor must be the distribution of its last variable, given the others."""
    if lowered(model).findings:
        raise InvalidInput("A Bayesian network cannot hold evidence. Convert the model without it.")
    children = [factor.scope[-1:] for factor in model.factors]
    if len(children) != len(model.variables) or set(children) != {(name,) for name in model.variables}:
        raise InvalidInput("The factors are no Bayesian network: each variable must be last in exactly one.")
    for factor in model.factors:
        if np.abs(np.exp(np.minimum(factor.log_weights, 1)).sum(axis=-1) - 1).max() > _ROW_TOLERANCE:
            raise InvalidInput(
                f"The factors are no Bayesian network: the one over {factor.scope} does not sum to 1 over its last "
                "variable."
            )
    for name in own_ancestor({factor.scope[-1]: factor.scope[:-1] for factor in model.factors}):
        raise InvalidInput(f"The factors are no Bayesian network: {name!r} is its own ancestor.")
