import math

import numpy as np
import pandas
import pytest
from oracle import Oracle
from scipy.optimize import minimize

import factoralg as fa

x, y, z = fa.variables("x y z")
FEATURES = {"field": x + y + z, "coupling": x * y + y * z}


def model_of(features, theta):
    return fa.Model.from_log_potential(
        sum(float(weight) * feature for weight, feature in zip(theta, features.values()))
    )


def ising_features(side):
    return {
        "field": sum(fa.spins(side * side)),
        "coupling": fa.families.spin_glass(side, coupling=1, field=0).log_potential,
    }


def with_holes(draws, share):
    data = np.asarray(draws).astype(float)
    return np.where(np.random.default_rng(0).random(data.shape) < share, np.nan, data)


@pytest.mark.parametrize(("missing", "l2"), [(0, 0), (0.3, 0), (0.3, 5)])
def test_it_equals_direct_maximisation(missing, l2):
    data = with_holes(fa.sample(model_of(FEATURES, [-0.5, 1]), 60, rng=0), missing)

    def loss(theta):
        chances = Oracle(model_of(FEATURES, theta)).joint("xyz")
        cells = (tuple(slice(None) if np.isnan(value) else int(value) for value in row) for row in data)
        return l2 * theta @ theta / 2 - sum(math.log(chances[cell].sum()) for cell in cells)

    best, found = minimize(loss, np.zeros(2), method="Nelder-Mead", tol=1e-9), fa.fit(FEATURES, data, l2=l2)
    assert found.converged and list(found.parameters.values()) == pytest.approx(best.x, abs=1e-6)
    assert found.log_likelihood == pytest.approx(l2 * best.x @ best.x / 2 - best.fun)
    assert Oracle(found.model).log_z == pytest.approx(Oracle(model_of(FEATURES, best.x)).log_z, abs=1e-5)
    frame = pandas.DataFrame(data, columns=list("xyz"))[["z", "x", "y"]]
    assert fa.fit(FEATURES, frame, l2=l2).parameters == pytest.approx(found.parameters)


@pytest.mark.parametrize("missing", [0, 0.25])
def test_standard_errors_cover_the_truth(missing):
    truth, scores = [-0.5, 1.0], []
    for draws in np.split(with_holes(fa.sample(model_of(FEATURES, truth), 500 * 200, rng=1), missing), 500):
        found = fa.fit(FEATURES, draws)
        scores += [
            (found.parameters[name] - value) / found.standard_errors[name] for name, value in zip(FEATURES, truth)
        ]
    assert 0.925 < np.mean(np.abs(scores) < 1.96) < 0.975


@pytest.mark.parametrize(
    ("features", "data", "cause"),
    [
        (FEATURES, [[1, 1, 1]] * 5, "keeps rising"),
        ({"x": x, "y": y, "xy": x * y}, [[0, 0], [0, 1], [1, 0]] * 400, "'xy' grow without bound"),
        ({"x": x, "y": y, "xy": x * y}, [[0, 0], [1, 1], [1, 0]], "keeps rising"),
        ({"x": x, "y": y}, [[0, 1], [1, None]], "'y' grow without bound"),
        ({"x": x, "y": y, "both": x + y + 1}, [[0, 1], [1, 0]], "is constant"),
        ({"x": x, "y": y}, [[0, None], [1, None]], "says nothing about 'y'"),
    ],
)
def test_data_without_a_maximum_is_explained_and_l2_mends_it(features, data, cause):
    with pytest.raises(fa.InvalidInput, match=cause):
        fa.fit(features, data)
    assert fa.fit(features, data, l2=0.1).converged


def test_a_rare_pattern_is_not_taken_for_a_missing_one():
    assert fa.fit({"x": x}, [[0]] * 99_999 + [[1]]).parameters["x"] == pytest.approx(-math.log(99_999))


@pytest.mark.parametrize(
    ("data", "cause"), [([[0, 2, 1]], "Row 0: Unknown state 2"), ([[0, 1]], "each of the 3"), ([], "no observed")]
)
def test_bad_data_is_named(data, cause):
    with pytest.raises(fa.InvalidInput, match=cause):
        fa.fit(FEATURES, data)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_one_row_with_a_covariate_exactly_and_truncated(missing):
    features = ising_features(10) | {"slope": sum(i / 50 * s for i, s in enumerate(fa.spins(100), -50))}
    [row] = with_holes(fa.sample(model_of(features, [0.1, 0.2, 0.3]), 1, rng=2), missing)
    exact, truncated = fa.fit(features, row), fa.fit(features, row, tau=7)
    assert exact.exact and not truncated.exact and truncated.log_likelihood.kind == "estimate"
    assert truncated.parameters == pytest.approx(exact.parameters, abs=2e-3)
    assert truncated.standard_errors == pytest.approx(exact.standard_errors, rel=0.02)


def test_it_recovers_a_large_ising_model():
    features, truth = ising_features(32), {"field": 0.05, "coupling": 0.3}
    draws = fa.sample(model_of(features, truth.values()), 20, rng=0, tau=14)
    found = fa.fit(features, np.asarray(draws), tau=10)
    assert found.converged and draws.effective_size > 19.9
    assert all(
        abs(found.parameters[name] - value) < 3 * found.standard_errors[name] < 0.02 for name, value in truth.items()
    )
