import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import Oracle

import factoralg as fa
from factoralg.testing import models, polynomials


@given(
    st.one_of(models(max_states=2, zeros=True), models(max_states=2, scale=400)), *[polynomials(max_variables=3)] * 2
)
def test_means_and_covariances(model, f, g):
    model = model.condition({1: fa.Likelihood([2, 5])})
    oracle = Oracle(model)
    assert fa.expectation(model, f) == pytest.approx(oracle.mean(f), abs=1e-10)
    assert fa.covariance(model, f, g) == pytest.approx(oracle.mean(f * g) - oracle.mean(f) * oracle.mean(g), abs=1e-9)
    assert fa.variance(model, f + 10**12) == pytest.approx(oracle.mean(f * f) - oracle.mean(f) ** 2, abs=1e-6)


@given(models(zeros=True), st.integers(0, 9))
def test_entropy_and_divergences(model, seed):
    rng, backwards = np.random.default_rng(seed), model.variables[::-1]
    scopes = [backwards[:2], backwards[::2]]
    other = fa.Model([fa.Factor(s, rng.random([len(model.states[v]) for v in s])) for s in scopes], states=model.states)
    p, q = Oracle(model).chances, Oracle(other).chances
    reordered, kl = (
        fa.Model(other.factors, states=model.states, variables=backwards),
        p[p > 0] @ np.log(p[p > 0] / q[p > 0]),
    )
    assert fa.entropy(model) == pytest.approx(-p[p > 0] @ np.log(p[p > 0]), abs=1e-10)
    assert fa.kl_divergence(model, reordered) == pytest.approx(kl) == fa.f_divergence(model, reordered, "kl")
    assert (fa.kl_divergence(other, model) == math.inf) == (not p.all())
    assert fa.f_divergence(model, reordered, "total-variation") == pytest.approx(np.abs(p - q).sum() / 2)
    assert fa.f_divergence(model, other, "squared-hellinger") == pytest.approx(1 - np.sqrt(p * q).sum())
    assert fa.f_divergence(model, other, lambda t: t * t - 1) == pytest.approx(
        fa.f_divergence(model, other, "chi-squared")
    )


def test_approximate_moments_are_close_and_say_so():
    model, total = fa.families.spin_glass(10), sum(fa.spins(100))
    for question, *arguments in (
        (fa.expectation, total),
        (fa.variance, total),
        (fa.entropy,),
        (fa.probability, {3: 1}),
    ):
        estimate = question(model, *arguments, tau=8)
        assert estimate.kind == "estimate" and estimate == pytest.approx(question(model, *arguments), rel=0.01)
    assert "estimate" in repr(fa.joint(model, [0, 99], tau=8))


def test_a_polynomial_must_match_the_labels():
    [x], [s] = fa.variables("x"), fa.spins("x")
    assert fa.expectation(fa.Model([fa.Factor("x", [1, 3])], states={"x": (1, 0)}), x) == pytest.approx(0.25)
    assert fa.expectation(fa.Model([fa.Factor("x", [1, 3])], states={"x": ("no", "yes")}), x) == pytest.approx(0.75)
    with pytest.raises(fa.InvalidInput, match=r"its states are \(-1, 1\)"):
        fa.expectation(fa.Model.from_energy(s), x)
