"""Log probabilities, log Z at many temperatures, and best states for rows."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from oracle import Oracle

import factoralg as fa
from factoralg import testing
from factoralg.runtime.jit import Kernel


def test_a_probability_that_underflows_says_so_and_its_log_does_not():
    coins, event = fa.Model(states=dict.fromkeys(range(1200), 2)), dict.fromkeys(range(1200), 1)
    assert fa.log_probability(coins, event) == pytest.approx(-1200 * math.log(2))
    with pytest.warns(UserWarning, match="fa.log_probability"):
        assert fa.probability(coins, event) == 0
    assert fa.log_probability(coins, {0: 1}, evidence={0: 0}) == -math.inf


def test_a_log_probability_keeps_the_error_of_log_z():
    model = fa.families.spin_glass(9)
    rows = np.asarray(fa.sample(model, 3, rng=0))
    truth = [model.log_weight(dict(enumerate(row))) - fa.log_partition(model) for row in rows]
    rough, one = (
        fa.compile(model, tau=4).log_probability_many(rows),
        fa.log_probability(model, dict(enumerate(rows[0])), tau=4),
    )
    assert 0 < np.abs(rough - truth).max() <= rough.error and abs(one - truth[0]) <= one.error > 0
    exact = fa.compile(model).log_probability_many(rows)
    assert exact == pytest.approx(truth) and exact.error == 0 and type(exact + 1) is np.ndarray


@given(testing.models(zeros=True), st.booleans())
def test_log_z_at_an_array_of_temperatures(model, has_evidence):
    oracle, betas = Oracle(model), np.array([[0, 0.5, 1], [-1, 2, 30]])
    states = [dict(enumerate(row)) for row in oracle.indices if not has_evidence or row[0] == 1]
    logs = np.array([log for state in states if (log := model.log_weight(state)) > -np.inf])
    found = fa.compile(model).log_partition({0: 1} if has_evidence else None, beta=betas)
    assert found == pytest.approx(np.logaddexp.reduce(betas[..., None] * logs, axis=-1, initial=-np.inf))


def test_temperatures_with_rules_and_within_a_width():
    model = fa.Model(
        [fa.Factor("a", [1, 2]), fa.Factor("b", [3, 1]), fa.NoisyOr("y", dict.fromkeys("abcd", 0.5), 0.1)],
        variables=["c", "d"],
    )
    for engine, evidence in (
        (fa.compile(model), fa.Parity(["a", "b", "c", "d"])),
        (fa.compile(model), None),
        (fa.compile(fa.families.spin_glass(6), tau=4), None),
    ):
        expected = [engine.infer(evidence, beta=beta).log_z for beta in (0.5, 1)]
        assert engine.log_partition(evidence, beta=[0.5, 1]) == pytest.approx(expected)
    assert engine.log_partition(beta=[0.5]).error > 0
    with pytest.raises(fa.InvalidInput, match="beta"):
        engine.log_partition(beta=[1, math.nan])


@given(testing.models(zeros=True), st.integers(0, 10**6), st.booleans())
def test_each_rows_best_state_is_the_best_that_agrees_with_it(model, seed, in_lanes):
    rng, oracle = np.random.default_rng(seed), Oracle(model)
    cards = [len(own) for own in model.states.values()]
    rows = np.where(rng.random((40, len(cards))) < 0.7, np.nan, rng.integers(cards, size=(40, len(cards))))
    rows[:, 0] = rng.integers(2, size=40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "eager", in_lanes)
        found = fa.compile(model).most_probable_many(rows)
    states = np.array(oracle.indices)
    for number, row in enumerate(rows):
        best = oracle.chances[((states == row) | np.isnan(row)).all(axis=1)].max()
        if best:
            assert found.log_weights[number] == pytest.approx(math.log(best) + oracle.log_z) == found[number].log_weight
        else:
            with pytest.raises(fa.ImpossibleEvidence, match=f"Row {number} "):
                found[number]


def test_best_states_as_labels_with_rules_and_impossible_rows():
    states = dict.fromkeys("abcdy", ("no", "yes"))
    priors = [fa.Factor(name, [0.9 - k / 10, 0.1 + k / 10]) for k, name in enumerate("abcd")]
    rows = pd.DataFrame({"y": ["yes", "no", "no"], "a": [None, None, "yes"]}, index=["p", "q", "r"])
    for rule in (fa.Gate("y", list("abcd")), fa.NoisyOr("y", dict.fromkeys("abcd", 0.9) | {"a": 1})):
        model = fa.Model([*priors, rule], states=states)
        found = fa.compile(model).most_probable_many(rows)
        assert found.to_pandas().loc["p"].to_dict() == fa.most_probable(model, evidence={"y": "yes"}).state
        assert found.to_pandas().loc["r"].isna().all() and found.optimal.tolist() == [True, True, False]
        assert fa.compile(model).most_probable_many(rows[:2]).to_array()[1].tolist() == ["no"] * 5
        with pytest.raises(fa.ImpossibleEvidence, match="Row 2"):
            found.to_array()
