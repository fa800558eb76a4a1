"""A Hugin update by hand, on a junction tree of two cliques, checked against `fa.marginals`."""

from fractions import Fraction

import numpy as np

import factoralg as fa

tenth, yes_no = Fraction(1, 10), ("no", "yes")


def table(scope: list[str], tenths: list) -> fa.Factor:
    return fa.Factor(scope, tenths, states=dict.fromkeys(scope, yes_no)) * tenth


cloudy = table(["cloudy"], [5, 5])
rain = table(["cloudy", "rain"], [[9, 1], [3, 7]])
wet = table(["rain", "wet"], [[8, 2], [0, 10]])
seen = {"wet": fa.OneOf("yes")}

# The cliques {cloudy, rain} and {rain, wet} share the separator {rain}.
left, right = cloudy * rain, wet.condition(seen)
separator = left.sum("cloudy")
right = right * separator
# On the way back, the left clique takes only what is new: the separator's new table over its old one.
left = left * (right.sum("wet") / separator)

posterior = left.sum("rain").normalized()
print(f"P(wet) = {left.sum().weights}, and P(cloudy | wet) = {posterior({'cloudy': 'yes'})}")
assert np.allclose(posterior, fa.marginals(fa.Model([cloudy, rain, wet]), evidence=seen)["cloudy"])
