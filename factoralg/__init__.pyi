# The public names, for type checkers and editors. `__init__.py` imports each when it is first used.
from factoralg import families, plots
from factoralg.algebra.evidence import Likelihood, OneOf
from factoralg.algebra.factor import Factor
from factoralg.algebra.features import AtLeast
from factoralg.algebra.model import Model
from factoralg.algebra.polynomial import Polynomial, spins, variables
from factoralg.comparison import compare
from factoralg.errors import (
    ConvergenceWarning,
    FactorAlgError,
    ImpossibleEvidence,
    InvalidInput,
    LossyFormatWarning,
    TooExpensive,
)
from factoralg.formats.files import read, write
from factoralg.formats.libraries import from_dimod, from_networkx, from_pgmpy, to_dimod, to_pgmpy
from factoralg.learning.fitting import fit
from factoralg.methods.belief_propagation import LoopyBP
from factoralg.methods.edge_deletion import EdgeDeletion
from factoralg.methods.enumeration import Enumeration
from factoralg.methods.events import Chernoff
from factoralg.methods.exact import Exact
from factoralg.methods.expectation_propagation import ExpectationPropagation
from factoralg.methods.generalized_bp import GeneralizedBP
from factoralg.methods.gibbs import Gibbs
from factoralg.methods.linear_relaxation import LinearRelaxation
from factoralg.methods.max_product import TreeReweightedMaxProduct
from factoralg.methods.mean_field import MeanField, StructuredMeanField
from factoralg.methods.preconditioner import Preconditioner
from factoralg.methods.quadratic_relaxation import QuadraticRelaxation
from factoralg.methods.tree_reweighted import TreeReweighted
from factoralg.methods.truncated import Truncated
from factoralg.queries.engine import compile
from factoralg.queries.inference import infer, joint, log_partition, marginals, partition_function, plan
from factoralg.queries.moments import covariance, entropy, expectation, f_divergence, kl_divergence, variance
from factoralg.queries.probabilities import log_partition_bounds, marginal_bounds, probability, probability_bounds
from factoralg.queries.states import k_best, most_probable, sample

__all__ = [
    "AtLeast",
    "Chernoff",
    "ConvergenceWarning",
    "EdgeDeletion",
    "Enumeration",
    "Exact",
    "ExpectationPropagation",
    "Factor",
    "FactorAlgError",
    "GeneralizedBP",
    "Gibbs",
    "ImpossibleEvidence",
    "InvalidInput",
    "Likelihood",
    "LinearRelaxation",
    "LoopyBP",
    "LossyFormatWarning",
    "MeanField",
    "Model",
    "OneOf",
    "Polynomial",
    "Preconditioner",
    "QuadraticRelaxation",
    "StructuredMeanField",
    "TooExpensive",
    "TreeReweighted",
    "TreeReweightedMaxProduct",
    "Truncated",
    "compare",
    "compile",
    "covariance",
    "entropy",
    "expectation",
    "f_divergence",
    "families",
    "fit",
    "from_dimod",
    "from_networkx",
    "from_pgmpy",
    "infer",
    "joint",
    "k_best",
    "kl_divergence",
    "log_partition",
    "log_partition_bounds",
    "marginal_bounds",
    "marginals",
    "most_probable",
    "partition_function",
    "plan",
    "plots",
    "probability",
    "probability_bounds",
    "read",
    "sample",
    "spins",
    "to_dimod",
    "to_pgmpy",
    "variables",
    "variance",
    "write",
]
