"""Every question that takes `seconds=`, on any model whose first variables are numbers."""

import factoralg as fa


def _pair(model):
    """A polynomial in the first two variables, if they are binary."""
    first, second = (fa.spins if model.states[0] == (-1, 1) else fa.variables)(2)
    return first + second


def _event(model):
    return {0: model.states[0][0]}


def _far(model):
    return [0, 5, len(model.variables) // 2]


TIMED = {
    "infer": fa.infer,
    "marginals": fa.marginals,
    "log_partition": fa.log_partition,
    "log_partition_bounds": fa.log_partition_bounds,
    "marginal_bounds": fa.marginal_bounds,
    "entropy": fa.entropy,
    "most_probable": fa.most_probable,
    "most_probable over": lambda model, **options: fa.most_probable(model, over=_far(model), **options),
    "sample": lambda model, **options: fa.sample(model, 2_000_000 // len(model.variables), rng=0, **options),
    "compile": lambda model, **options: fa.compile(model, **options).infer(_event(model)),
    "joint": lambda model, **options: fa.joint(model, _far(model), **options),
    "mutual_information": lambda model, **options: fa.mutual_information(model, 0, **options),
    "probability": lambda model, **options: fa.probability(model, _event(model), **options),
    "log_probability": lambda model, **options: fa.log_probability(model, _event(model), **options),
    "probability_bounds": lambda model, **options: fa.probability_bounds(model, _event(model), **options),
    "kl_divergence": lambda model, **options: fa.kl_divergence(model, model, **options),
}
OF_POLYNOMIALS = {
    "expectation": lambda model, **options: fa.expectation(model, _pair(model), **options),
    "variance": lambda model, **options: fa.variance(model, _pair(model), **options),
    "covariance": lambda model, **options: fa.covariance(model, _pair(model), _pair(model) ** 2, **options),
    "probability_bounds of a sum": lambda model, **options: fa.probability_bounds(
        model, fa.AtLeast(_pair(model), 1), **options
    ),
}
TIMED |= OF_POLYNOMIALS
