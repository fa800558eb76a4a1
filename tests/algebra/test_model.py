import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import Oracle

import factoralg as fa

CARDS = {"a": 2, "b": 3, "c": 2, "d": 1}


@st.composite
def factors(draw, names="abcd"):
    scope = draw(st.lists(st.sampled_from(names), unique=True))
    size = math.prod(CARDS[name] for name in scope)
    weights = draw(st.lists(st.integers(0, 9), min_size=size, max_size=size))
    return fa.Factor(scope, np.reshape(weights, [CARDS[name] for name in scope]))


@given(factors(), factors(), factors())
def test_products_commute_and_associate(f, g, h):
    assert f * g == g * f and (f * g) * h == f * (g * h)


@given(factors().filter(lambda f: "a" in f.scope), factors("bcd"))
def test_sums_maxima_and_conditions_pass_factors_that_lack_the_variable(f, g):
    assert (f * g).sum("a") == f.sum("a") * g
    assert (f * g).max("a") == f.max("a") * g
    assert (f * g).condition({"a": 1}) == f.condition({"a": 1}) * g
    assert f.sum().weights == sum(f.weights.ravel())


def test_factors_stay_exact_and_in_range():
    assert fa.Factor("a", [1, 2]).normalized().weights.tolist() == [Fraction(1, 3), Fraction(2, 3)]
    tiny = fa.Factor("a", [1e-200, 2e-200])
    assert np.asarray((tiny * tiny).normalized()) == pytest.approx([0.2, 0.8])


def test_both_sign_conventions():
    x, y, z = fa.variables("x y z")
    energy = -(x * y + y * z + z * x) / 2 - 2 * x * y * z
    for model in (
        fa.Model.from_energy(energy),
        fa.Model.from_log_potential(-energy),
        fa.Model.from_energy(energy / 2, 2),
    ):
        assert model.log_potential == -energy
        assert fa.marginals(model)[x].round(3).tolist() == [0.111, 0.889]


def test_the_order_of_variables():
    assert fa.Model([fa.Factor(("b", "a"), [1, 2, 3, 4])]).variables == ("a", "b")
    assert fa.Model([fa.Factor(("b", 1), [1, 2, 3, 4])]).variables == ("b", 1)
    assert fa.Model([fa.Factor("a", [1, 2])], variables=["z", "a"]).variables == ("z", "a")


WEATHER = fa.Model(
    [fa.Factor(("sky", "road"), [[8, 1], [3, 3], [1, 9]])],
    states={"sky": ("clear", "cloudy", "rain"), "road": ("dry", "wet")},
)


@pytest.mark.parametrize(
    ("finding", "mass", "wet"),
    [
        ("rain", 10, 9),
        (fa.OneOf("clear", "cloudy"), 15, 4),
        ({"clear", "cloudy"}, 15, 4),
        (fa.Likelihood([1, 0, 2]), 29, 19),
        (fa.Likelihood({"rain": 2, "clear": 1, "cloudy": 0}), 29, 19),
    ],
)
def test_kinds_of_evidence(finding, mass, wet):
    model = WEATHER.condition({"sky": finding})
    assert fa.partition_function(model) == mass
    assert fa.marginals(model)["road"][1] == pytest.approx(wet / mass)
    assert fa.probability(WEATHER, {"sky": finding}) == pytest.approx(mass / 25)
    assert Oracle(model).error_of(fa.marginals(pickle.loads(pickle.dumps(model)))) < 1e-15
    assert not WEATHER.evidence


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: WEATHER.condition({"skye": "rain"}), "Did you mean 'sky'"),
        (lambda: WEATHER.condition({"sky": "Rian"}), "Did you mean 'rain'"),
        (lambda: WEATHER.condition({"sky": 0}), "Unknown state 0"),
        (lambda: WEATHER.condition({"road": [0.2, 0.8]}), "ambiguous"),
        (lambda: WEATHER.condition({"sky": fa.Likelihood([1, 2])}), "3 states"),
        (lambda: fa.Factor("a", [1, -1]), "not negative"),
        (lambda: fa.Factor("a", [1, math.nan]), "finite"),
        (lambda: fa.Factor(("a", "a"), [1, 2, 3, 4]), "twice"),
        (lambda: fa.Model([fa.Factor("a", [1, 2]), fa.Factor("a", [1, 2, 3])]), "numbers of states"),
        (lambda: fa.infer(fa.variables("x")[0]), "from_energy"),
        (lambda: fa.infer(WEATHER, tau=3, seconds=1), "exclude one another"),
        (lambda: fa.infer(WEATHER, tau=0), "at least 1"),
        (lambda: fa.infer(WEATHER, method=fa.LoopyBP), "brackets"),
        (lambda: fa.infer(WEATHER, memory="lots"), "4GB"),
        (lambda: fa.most_probable(WEATHER, method=fa.Gibbs()), "does not give"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(fa.InvalidInput, match=cause):
        mistake()


def test_marginals_as_tables():
    marginals = fa.marginals(WEATHER)
    assert marginals.to_array() == pytest.approx(np.array([[12, 13, 0], [9, 6, 10]]) / 25)
    assert marginals.to_pandas().loc["sky", "rain"] == pytest.approx(0.4)
    assert "wet: 0.52" in repr(marginals) and "<table>" in fa.infer(WEATHER)._repr_html_()
