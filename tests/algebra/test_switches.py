"""Which state is on: rules, thresholds and polynomials agree on it, and files keep it."""

import datetime
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from published import DATA, needs_data

import factoralg as fa

# Off, and then on.
PAIRS = [(0, 1), (False, True), ("0", "1"), ("-1", "+1"), ("FALSE", "True"), ("No", "yes"), ("off", "ON")]
PAIRS += [("absent", "present"), ("ok", "failed")]


def plant(pair, turned):
    """Parts that fail with known chances under every kind of rule. Some variables list their states in reverse."""
    names = [*"abcde", "any", "alarm", "odd"]
    states = {name: pair[:: -1 if flip else 1] for name, flip in zip(names, turned)}
    parts = [
        fa.Factor([v], [1 - p, p][:: -1 if flip else 1]) for v, p, flip in zip("abcde", np.arange(1, 6) / 10, turned)
    ]
    parts += [fa.Gate("any", list("abcde"), 2), fa.NoisyOr("alarm", dict(zip("abcde", [0.5, 0.6, 0.7, 0.8, 1])), 0.1)]
    parts += [fa.Parity([*"abc", "odd"]), fa.Count(list("bcde"), [1, 2, 3, 5, 8])]
    parts += [fa.AtLeast(fa.Polynomial({("a",): 2, ("b", "e"): 1, ("d",): 1}), 1)]
    return fa.Model(parts, states=states, on=dict.fromkeys(names, "failed") if "failed" in pair else None)


@given(st.sampled_from(PAIRS), st.lists(st.booleans(), min_size=8, max_size=8))
def test_the_order_and_spelling_of_labels_change_nothing(tmp_path_factory, pair, turned):
    model, plain = plant(pair, turned), plant((0, 1), [False] * 8)
    fa.write(model, path := tmp_path_factory.getbasetemp() / "plant.json")
    truth, feature = fa.marginals(plain), fa.Polynomial({("a", "alarm"): 1, ("any",): 3})
    for same in (model, fa.read(path), pickle.loads(pickle.dumps(model)), fa.Model(model.factors, states=model.states)):
        found = fa.marginals(same)
        assert [found.probability(name, pair[1]) for name in found] == pytest.approx(truth.to_array()[:, 1])
        assert fa.expectation(same, feature) == pytest.approx(fa.expectation(plain, feature))
        assert same.on == model.on and same.factors[5:] == model.factors[5:]


def test_samplers_heed_an_output_that_lists_on_first():
    model = fa.Model(
        plant(("no", "yes"), [True] * 8).factors[:5] + (fa.NoisyOr("y", dict.fromkeys("abcde", 0.4), 0.1),),
        states=dict.fromkeys("abcdey", ("yes", "no")),
    )
    for method in (fa.Gibbs(sweeps=4000, rng=0), fa.PopulationAnnealing(rng=0)):
        assert fa.marginals(model, method=method).flat == pytest.approx(fa.marginals(model).flat, abs=0.04)


def test_a_rule_on_other_labels_asks_which_is_on_and_a_polynomial_takes_the_second():
    parts = [fa.Factor(["a"], [0.01, 0.99]), fa.Factor(["b"], [0.02, 0.98])]
    states = dict.fromkeys("abt", ("failed", "ok"))
    with pytest.raises(fa.InvalidInput, match=r"on=\{'a': 'failed'\}"):
        fa.Model([*parts, fa.Gate("t", ["a", "b"])], states=states)
    model = fa.Model([*parts, fa.Gate("t", ["a", "b"])], states=states, on=dict.fromkeys("abt", "failed"))
    assert fa.probability(model, {"t": "failed"}) == pytest.approx(0.0298)
    assert fa.probability(model.do({"a": "ok"}), {"t": "failed"}) == pytest.approx(0.02)
    unnamed = fa.Model([*parts, fa.Clause({"a": "ok", "t": "ok"})], states=states)
    assert fa.expectation(unnamed, *fa.variables("b")) == pytest.approx(0.98)
    for wrong, cause in (({"a": "faild"}, "Did you mean 'failed'"), ({"z": 1}, "Unknown variable"), ("a", "mapping")):
        with pytest.raises(fa.InvalidInput, match=cause):
            fa.Model(parts, states=states, on=wrong)


def test_the_log_potential_and_edge_deletion_read_the_labels():
    model = fa.Model([fa.Factor.from_log(["a", "b"], [[3, 1], [0, 0]])], states={"a": ("yes", "no")})
    a, b = fa.variables("a b")
    assert model.log_potential == 3 * a - 2 * a * b
    found = fa.marginals(model, method=fa.EdgeDeletion(1))
    assert found.probability("a", "yes") == pytest.approx(1 / (1 + np.exp(-2)))


@needs_data
def test_a_gate_in_place_of_asias_table():
    asia = fa.read(DATA / "formats/asia.bif.gz")
    parts = [fa.Gate("either", ["lung", "tub"]) if part.scope[-1] == "either" else part for part in asia.factors]
    assert fa.probability(fa.Model(parts), {"either": "yes"}) == pytest.approx(0.064828)
    assert fa.expectation(asia, *fa.variables("lung")) == pytest.approx(0.055)
    turned = fa.read(DATA / "formats/asia.bif.gz", on={"lung": "no"})
    assert fa.expectation(turned, *fa.variables("lung")) == pytest.approx(0.945)


# As release 0.2.0 wrote it, which gave the Z and the marginals below.
VERSION_2 = """{"format": "factoralg-model", "version": 2, "variables": ["a", "b", "c", "w", "y", "z"],
 "states": [[1, 0], ["yes", "no"], ["1", "0"], 2, [true, false], ["failed", "ok"]], "evidence": [],
 "factors": [{"scope": [0], "weights": [1, 2]}, {"scope": [1], "weights": [3, 5]}, {"scope": [2], "weights": [7, 11]}],
 "rules": [{"kind": "gate", "scope": [0, 1, 4], "at_least": 1, "place": 3},
  {"kind": "noisy-or", "scope": [1, 2, 5], "probabilities": [0.5, 0.25], "leak": 0.125, "place": 4},
  {"kind": "count", "scope": [0, 1, 2], "weights": [1, 2, 4, 8], "place": 5},
  {"kind": "parity", "scope": [0, 4, 3], "odd": false, "place": 6},
  {"kind": "clause", "scope": [1, 5], "labels": ["yes", "ok"], "place": 7},
  {"kind": "at least", "spins": false, "terms": [[[0], 2], [[1], 1], [[2], 1]], "threshold": 2, "place": 8}]}"""


def test_the_rules_of_version_2_keep_their_meaning(tmp_path):
    (old := tmp_path / "old.json").write_text(VERSION_2)
    fa.write(fa.read(old), new := tmp_path / "new.json")
    firsts = [0.316819527696, 0.100527190005, 0.069762403409, 0.78370766231, 0.100527190005, 0.071278977396]
    for model in (fa.read(old), fa.read(new), fa.read(old, on={"z": "failed"})):
        for same in (model, fa.Model(model.factors, states=model.states)):
            assert fa.partition_function(same) == Fraction(13847, 16)
            assert fa.marginals(same).to_array()[:, 0] == pytest.approx(firsts)


def test_json_keeps_the_labels_of_bins_and_dates(tmp_path):
    days = pd.to_datetime(["2020-01-01", "2020-06-01", "2020-06-01"])
    rows = pd.DataFrame({"age": pd.cut([3, 30, 70], [-np.inf, 18, 65, np.inf]), "day": days, "date": days.date})
    model = fa.fit_tables({"age": ["day"], "date": []}, rows).model
    fa.write(model, path := tmp_path / "m.json")
    assert fa.read(path).states == model.states and isinstance(model.states["date"][0], datetime.date)
    assert fa.compile(fa.read(path)).infer_many(rows).log_z == pytest.approx(fa.compile(model).infer_many(rows).log_z)


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("chance", [Fraction(1, 10), Fraction(1, 2**70)])
def test_a_noisy_or_of_fractions_is_exact(count, chance):
    model = fa.Model([fa.NoisyOr("y", {k: chance * (k + 1) for k in range(count)})])
    assert fa.partition_function(model) == 2**count
    assert fa.partition_function(model, evidence={"y": 0}) == np.prod([2 - chance * (k + 1) for k in range(count)])


def test_a_misspelt_input_is_named(recwarn):
    parts = [fa.Factor([name], [0.99, 0.01]) for name in ("pump", "valve")]
    fa.Model([fa.Gate("t", ["pump", "valve"])])
    fa.Model([*parts, fa.Gate("t", ["pump", "spare"])], states={"spare": 2})
    assert not recwarn
    with pytest.warns(UserWarning, match="'vlave'.*Did you mean 'valve'"):
        fa.Model([*parts, fa.Gate("t", ["pump", "vlave"])])
