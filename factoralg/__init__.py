"""Inference in Markov random fields: marginals, log Z, bounds, most probable states and samples."""

from factoralg.runtime.threads import load as _load

# Each name is imported when it is first used, so that the command starts quickly.
_HOMES = {
    "algebra.evidence": "Likelihood OneOf",
    "algebra.factor": "Factor",
    "algebra.features": "AtLeast",
    "algebra.model": "Model",
    "algebra.polynomial": "Polynomial spins variables",
    "comparison": "compare",
    "errors": "ConvergenceWarning FactorAlgError ImpossibleEvidence InvalidInput LossyFormatWarning TooExpensive",
    "formats.files": "read write",
    "formats.libraries": "from_dimod from_networkx from_pgmpy to_dimod to_pgmpy",
    "learning.fitting": "fit",
    "methods.belief_propagation": "LoopyBP",
    "methods.edge_deletion": "EdgeDeletion",
    "methods.enumeration": "Enumeration",
    "methods.events": "Chernoff",
    "methods.exact": "Exact",
    "methods.expectation_propagation": "ExpectationPropagation",
    "methods.generalized_bp": "GeneralizedBP",
    "methods.gibbs": "Gibbs",
    "methods.linear_relaxation": "LinearRelaxation",
    "methods.max_product": "TreeReweightedMaxProduct",
    "methods.mean_field": "MeanField StructuredMeanField",
    "methods.preconditioner": "Preconditioner",
    "methods.quadratic_relaxation": "QuadraticRelaxation",
    "methods.tree_reweighted": "TreeReweighted",
    "methods.truncated": "Truncated",
    "queries.engine": "compile",
    "queries.inference": "infer joint log_partition marginals partition_function plan",
    "queries.moments": "covariance entropy expectation f_divergence kl_divergence variance",
    "queries.probabilities": "log_partition_bounds marginal_bounds probability probability_bounds",
    "queries.states": "k_best most_probable sample",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted([*_MODULES, "families", "plots"])


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'factoralg' has no attribute {name!r}")
    module = _load(f"factoralg.{_MODULES.get(name, name)}")
    return globals().setdefault(name, getattr(module, name) if name in _MODULES else module)


def __dir__() -> list[str]:
    return __all__
