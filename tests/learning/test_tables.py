"""Bayesian networks: learning their tables, intervening, and what to observe next."""

import csv
import gzip
import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from hypothesis import given, strategies as st
from oracle import Oracle
from published import DATA, needs_data
from wide import grid_network

import factoralg as fa

PARENTS = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["d", "a"]}
CARDS = {"a": 2, "b": 3, "c": 2, "d": 2, "e": 3}


def network(rng):
    sizes = {child: [CARDS[name] for name in own] for child, own in PARENTS.items()}
    return fa.Model([fa.Factor([*PARENTS[v], v], rng.dirichlet(np.ones(CARDS[v]), sizes[v] or None)) for v in PARENTS])


def by_enumeration(tables, rows, weights, prior):
    """One step of expectation-maximisation, and the log likelihood before it."""
    states = np.array(list(itertools.product(*map(range, CARDS.values()))))
    cells = [tuple(states[:, list(CARDS).index(name)] for name in (*own, child)) for child, own in PARENTS.items()]
    joints = ((rows[:, None] == states) | np.isnan(rows[:, None])).all(axis=2) * math.prod(
        t[c] for t, c in zip(tables, cells)
    )
    shares, counts = weights @ (joints / joints.sum(axis=1, keepdims=True)), [np.full(t.shape, prior) for t in tables]
    for table, own in zip(counts, cells):
        np.add.at(table, own, shares)
    return [table / table.sum(axis=-1, keepdims=True) for table in counts], weights @ np.log(joints.sum(axis=1))


@given(st.integers(0, 1000), st.sampled_from([0, 0.2, 0.5]), st.sampled_from([0.1, 1.0]), st.booleans())
def test_the_fit_is_the_fixed_point_of_enumerated_expectation_maximisation(seed, missing, prior, latent):
    rng = np.random.default_rng(seed)
    rows, weights = np.asarray(fa.sample(model := network(rng), 150, rng=rng), float), rng.uniform(0, 2, 150)
    rows[rng.random(rows.shape) < missing] = np.nan
    rows[:, 2] *= np.nan if latent else 1
    found = fa.fit_tables(model, rows, prior=prior, weights=weights)
    tables = ours = [factor.weights for factor in found.model.factors]
    assert found.converged and found.log_likelihood == pytest.approx(by_enumeration(ours, rows, weights, prior)[1])
    for _ in range(300):
        tables = by_enumeration(tables, rows, weights, prior)[0]
    assert max(np.abs(one - other).max() for one, other in zip(ours, tables)) < 3e-5


def test_a_mapping_takes_its_states_from_the_columns(tmp_path):
    size = pd.Categorical(["small", "large", None, "small"], ["small", "medium", "large"])
    frame = pd.DataFrame({"size": size, "rain": ["yes", "no", "no", "no"], "hours": [2, 1, None, 2]})
    found = fa.fit_tables({"hours": ["size"], "rain": []}, frame.dropna(), prior=0)
    assert dict(found.model.states) == {"hours": (1, 2), "rain": ("no", "yes"), "size": ("small", "medium", "large")}
    assert found.model.factors[0].weights.tolist() == [[0, 1], [0.5, 0.5], [1, 0]] and "1 of the 5 rows" in found.note
    assert fa.fit_tables({"hours": ["size"], "rain": []}, frame).rows_used == 4
    with pytest.warns(fa.LossyFormatWarning):
        fa.write(found.model, tmp_path / "m.bif")
    assert fa.marginals(fa.read(tmp_path / "m.bif")).probability("rain", "no") == pytest.approx(2 / 3)


def test_soft_evidence_and_zeros_that_bind_nothing():
    coin = fa.Model([fa.Factor(["side"], [1, 0])])
    rows = [{"side": fa.Likelihood([0.8, 0.2])}] * 350 + [{"side": fa.Likelihood([0.2, 0.8])}] * 650
    assert fa.marginals(fa.fit_tables(coin, rows, prior=0).model)["side"] == pytest.approx([0.25, 0.75], abs=3e-5)


def test_a_latent_class_is_found_from_a_seeded_start():
    rng, structure = np.random.default_rng(0), {item: ["class"] for item in "uvwx"}
    frame = pd.DataFrame(rng.random((4000, 4)) < rng.choice([0.1, 0.8], (4000, 1)), columns=list("uvwx"))
    found, again = (fa.fit_tables(structure, frame, latent={"class": 2}) for _ in range(2))
    assert sorted(found.model.factors[1].weights[:, 1]) == pytest.approx([0.1, 0.8], abs=0.03)
    assert found.model.factors == again.model.factors


@pytest.mark.parametrize(
    ("structure", "rows", "options", "cause"),
    [
        ({"a": ["b"], "b": ["a"]}, [{"a": 0}], {}, "cycle: 'a'"),
        ({"a": []}, pd.DataFrame({"a": [0], "aa": [1]}), {}, "Unknown variable 'aa'"),
        (fa.Model([fa.Factor(["a"], [0.5, 0.5])]), [{"a": 2}], {}, "Unknown state 2 of variable 'a'"),
        ({"a": []}, [{"a": 0}, {"a": 1}], {"weights": [1, -2]}, "row 1 is negative"),
        (fa.families.ising(2), [{0: 1}], {}, "no Bayesian network"),
    ],
)
def test_bad_input_is_named(structure, rows, options, cause):
    with pytest.raises(fa.InvalidInput, match=cause):
        fa.fit_tables(structure, rows, **options)


def test_an_intervention_is_the_adjustment_formula():
    model = network(np.random.default_rng(0))
    joint = Oracle(model).joint(["a", "b", "e"])
    adjusted = joint.sum(axis=(1, 2)) @ (joint[:, 2] / joint[:, 2].sum(axis=1, keepdims=True))
    assert fa.marginals(model.do({"b": 2}))["e"] == pytest.approx(adjusted)
    with pytest.raises(fa.InvalidInput, match="no Bayesian network"):
        fa.families.ising(2).do({0: 1})


@pytest.mark.parametrize("options", [{}, {"tau": 4}, {"seconds": 0.05}])
def test_mutual_information_agrees_with_enumeration(options):
    model = fa.families.potts(2, 4, states=3, field=(-1, 1)).condition({7: 0})
    truth, found = Oracle(model), fa.mutual_information(model, 1, **options)
    assert list(found) == [0, 2, 3, 4, 5, 6, 7] and found[7] == 0
    for name in range(2, 7):
        joint = truth.joint([1, name])
        nats = np.sum(joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0))))
        assert abs(found[name] - nats) <= found[name].error + 1e-12 < 0.2


@needs_data
@pytest.mark.parametrize("name", ["hepar2", "water"])
def test_public_networks_agree_with_pyagrum(name, tmp_path):
    pyagrum, path = pytest.importorskip("pyagrum"), DATA / f"networks/{name}.bif.gz"
    (tmp_path / "m.bif").write_bytes(gzip.decompress(path.read_bytes()))
    theirs, model = pyagrum.loadBN(str(tmp_path / "m.bif")), fa.read(path)
    *_, cause, effect = max(model.factors, key=lambda factor: len(factor.scope)).scope
    found = fa.mutual_information(model, effect)
    for other in (cause, *list(found)[::12]):
        bits = pyagrum.InformationTheory(pyagrum.LazyPropagation(theirs), [effect], [other]).mutualInformationXY()
        assert found[other] == pytest.approx(bits * math.log(2), abs=1e-5)
    for parent in theirs.parents(cause):
        theirs.eraseArc(parent, theirs.idFromName(cause))
    truth = pyagrum.getPosterior(theirs, target=effect, evs={cause: model.states[cause][1]}).toarray()
    assert fa.marginals(model.do({cause: model.states[cause][1]}))[effect] == pytest.approx(truth, abs=1e-4)


def parts_and(rule, count=2):
    return fa.Model([*(fa.Factor([v], [0.5, 0.5]) for v in range(count)), rule])


def test_a_gate_stays_as_it_is():
    rows = pd.DataFrame(np.random.default_rng(0).random((20_000, 2)) < 0.01)
    found = fa.fit_tables(parts_and(gate := fa.Gate("t", [0, 1], at_least=2)), rows)
    assert found.model.factors[2] == gate and "Latent, as no row shows them: 't'" in found.note
    assert fa.probability(found.model, {"t": 1}) == pytest.approx(rows.mean().prod(), rel=0.02)
    with pytest.raises(fa.ImpossibleEvidence, match="Row 1 "):
        fa.fit_tables(parts_and(gate), [{0: 1, 1: 1, "t": 1}, {0: 0, "t": 1}])


@pytest.mark.parametrize(("count", "blank"), [(3, 0.2), (40, 0)])
def test_a_noisy_or_stays_one_and_is_fitted(count, blank):
    rng, names = np.random.default_rng(0), [*range(count), "y"]
    causes, strengths = rng.random((3000, count)) < 2 / (count + 3), rng.uniform(0.2, 0.8, count)
    effects = rng.random(3000) > 0.9 * np.prod(1 - causes * strengths, axis=1)
    rows = pd.DataFrame(np.where(np.c_[causes, effects], "yes", "no"), columns=names)
    rows["y"] = rows["y"].mask(rng.random(3000) < blank, "")
    start = fa.Model(
        parts_and(fa.NoisyOr("y", dict.fromkeys(range(count), 1)), count).factors,
        states=dict.fromkeys(names, ("yes", "no")),
    )
    rule = fa.fit_tables(start, rows, prior=0, tolerance=1e-7).model.factors[-1]
    shown = (rows["y"] != "").to_numpy()
    design, effects = np.c_[np.ones(3000), causes][shown], effects[shown]

    def loss(hazards):
        totals = design @ hazards
        return totals[~effects].sum() - np.log(-np.expm1(-totals[effects])).sum()

    direct = scipy.optimize.minimize(loss, np.full(count + 1, 0.5), bounds=[(1e-6, 9)] * (count + 1), tol=1e-14)
    assert [rule.leak, *rule.parents.values()] == pytest.approx(-np.expm1(-direct.x), abs=1e-4)


def test_a_name_that_is_no_column_must_be_declared_latent():
    rows = pd.DataFrame({"season": ["dry", "wet"], "rain": [0, 1]})
    for data, structure, cause in [
        (rows, {"rain": ["seasn"]}, "no column 'seasn'. Did you mean 'season'"),
        (rows.to_dict("records"), {"rain": ["seasn"]}, "Did you mean 'season'"),
        (rows.set_index("season"), {"rain": ["season"]}, "in the frame's index"),
        (rows.assign(season=None), {"rain": ["season"]}, "No row shows a state of 'season'"),
    ]:
        with pytest.raises(fa.InvalidInput, match=cause):
            fa.fit_tables(structure, data)
    found = fa.fit_tables({"rain": ["z"], "season": ["z"]}, rows, latent={"z": ("a", "b", "c")})
    assert found.model.states["z"] == ("a", "b", "c")


def test_blank_text_is_missing_unless_it_is_a_label():
    text = "a,b\nx,u\ny,\n ,v\nx,v\n"
    clean = fa.fit_tables({"b": ["a"]}, pd.read_csv(io.StringIO(text), na_values=" "))
    for rows in (
        csv.DictReader(io.StringIO(text)),
        pd.read_csv(io.StringIO(text), keep_default_na=False, dtype="category"),
    ):
        assert fa.fit_tables({"b": ["a"]}, rows).model.factors == clean.model.factors
    labelled = fa.Model([fa.Factor(["a"], [0.5, 0.5])], states={"a": ("", "x")})
    assert fa.fit_tables(labelled, [{"a": ""}] * 3 + [{"a": "x"}], prior=0).model.factors[0].weights[0] == 0.75


def test_a_start_that_is_a_saddle_is_left():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((1500, 4)) < rng.choice([0.1, 0.8], (1500, 1)), columns=list("uvwx"))
    flat = fa.Model([fa.Factor(["z"], [0.5, 0.5]), *(fa.Factor(["z", item], np.full((2, 2), 0.5)) for item in "uvwx")])
    best = fa.fit_tables({item: ["z"] for item in "uvwx"}, rows, latent={"z": 2})
    found = fa.fit_tables(flat, rows)
    assert found.converged and found.log_likelihood == pytest.approx(best.log_likelihood) and "'z'" in found.note
    assert fa.fit_tables(best.model, rows).model.factors[1].weights == pytest.approx(
        best.model.factors[1].weights, abs=1e-4
    )


def test_pieces_and_the_whole_network_reach_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    network = fa.Model([*grid_network(3, rng).factors, fa.NoisyOr(9, dict.fromkeys(range(3, 8), 0.3), 0.1)])
    rows = [
        {v: s for v, s in enumerate(row) if rng.random() < 0.7} for row in np.asarray(fa.sample(network, 300, rng=0))
    ]
    rows += [{2: fa.Likelihood([1, 3]), 4: 0}, {8: fa.OneOf(0, 1), 9: 1}]
    whole = fa.fit_tables(network, rows, tolerance=1e-8, weights=(weights := rng.random(len(rows))))
    monkeypatch.setattr("factoralg.learning.counts._WORTH_TRYING", 0)
    monkeypatch.setattr("factoralg.learning.counts._InPieces.cost", 0)
    apart = fa.fit_tables(network, rows, tolerance=1e-8, weights=weights)
    assert apart.log_likelihood == pytest.approx(whole.log_likelihood) and apart.iterations != whole.iterations
    assert fa.marginals(apart.model).flat == pytest.approx(fa.marginals(whole.model).flat, abs=1e-6)
