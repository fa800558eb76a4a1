"""Inputs on which a wrong answer would look like a right one."""

import collections
import itertools
import json
import math

import numpy as np
import pytest
from oracle import Oracle, complete_graph

import factoralg as fa

F = fa.Factor


@pytest.mark.parametrize("labels", [(1, 0), (1, -1), (True, False), ("b", "a")])
def test_a_models_own_polynomial_follows_its_labels(labels):
    model = fa.Model([F(("a",), [1, 3])], states={"a": labels})
    assert fa.expectation(model, model.log_potential) == pytest.approx(0.75 * math.log(3))


def test_edge_deletion_follows_reversed_labels():
    factors = [*complete_graph(4).factors, F((0,), [1, 5]), F((1, 2), [1, 2, 3, 9])]
    plain, turned = (fa.Model(factors, states={0: labels, 1: labels}) for labels in ((0, 1), (1, 0)))
    found = [
        fa.marginals(model, method=fa.EdgeDeletion(2, order=range(4)), evidence={1: fa.Likelihood([1, 2])}).to_array()
        for model in (plain, turned)
    ]
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize("evidence", [{"a": 0, "b": 1}, {}])
def test_a_split_table_keeps_its_factor_marginals(evidence):
    table = np.random.default_rng(0).random((2,) * 4) if evidence else np.ones((2,) * 4)
    model = fa.Model([F(tuple("abcd"), table)]).condition(evidence)
    result = fa.infer(model, method=fa.EdgeDeletion(2))
    assert result.kind == "exact" and len(result.factor_marginals) == 1
    assert result.factor_marginals[0] == pytest.approx(Oracle(model).joint("abcd"))
    assert np.asarray(fa.joint(model, ["c"], method=fa.EdgeDeletion(2))) == pytest.approx(Oracle(model).joint("c"))


@pytest.mark.parametrize("seed", range(4))
def test_an_avoided_penalty_does_not_widen_what_counts_as_optimal(seed):
    rng = np.random.default_rng(seed)
    pairs = [F.from_log(pair, rng.normal(0, 2, (3, 3))) for pair in itertools.combinations(range(7), 2)]
    model = fa.Model([*pairs, F.from_log((0, 1), -1e16 * np.eye(3))])
    best = Oracle(model).best
    assert [one.optimal for one in fa.k_best(model, 3)] == [True, False, False]
    for method in (fa.Truncated(4), fa.QuadraticRelaxation()):
        found = fa.most_probable(model, method=method)
        assert best - 1e-9 <= found.upper_bound < best + 100
        assert not found.optimal or found.log_weight == pytest.approx(best)


def test_a_penalty_that_cannot_be_avoided():
    forced = fa.Model([F.from_log(("a", "b"), [[0, 0], [-1e100, -1e100]]), F(("b",), [1, 3])])
    assert fa.marginals(forced, evidence={"a": 1})["b"] == pytest.approx([0.25, 0.75])
    clash = [F.from_log(pair, -1e100 * np.eye(2)) for pair in itertools.combinations(range(3), 2)]
    for method in (fa.Exact(), fa.Enumeration()):
        result = fa.infer(fa.Model([*clash, F((0,), [1, 3])]), method=method)
        assert result.kind == "estimate" and result.error == 1


TIED = [
    {(0, 1): [1, 0, 1, 1], (0, 2): [1, 1, 0, 1], (1, 2): [0, 1, 1, 0]},
    dict.fromkeys([(0, 1), (0, 3), (1, 3)], [0, 1, 1, 1]) | {(0, 2): [1] * 4, (2, 3): [1, 1, 1, 0]},
]
MAXIMISERS = [fa.TreeReweightedMaxProduct(), fa.LinearRelaxation(), fa.QuadraticRelaxation(), fa.Truncated(1)]


@pytest.mark.parametrize("method", MAXIMISERS, ids=repr)
def test_a_best_state_is_possible_or_there_is_a_message(method):
    for tables in TIED:
        assert fa.most_probable(fa.Model(itertools.starmap(F, tables.items())), method=method).log_weight == 0
    with pytest.raises(fa.ImpossibleEvidence):
        fa.most_probable(complete_graph(3, [0, 1, 1, 0]), method=method)


def test_named_fields_are_matched_by_name():
    pandas = pytest.importorskip("pandas")
    engine = fa.compile(fa.Model([F(("a", "b"), [1, 2, 3, 4])]))
    frame = pandas.DataFrame({"b": [0, 1], "a": [1, 0]})
    records = frame.to_records(index=False)
    for rows in (records, list(records), frame.itertuples(index=False), [row for _, row in frame.iterrows()]):
        assert np.exp(engine.infer_many(rows).log_z) == pytest.approx([3, 2])
    assert np.exp(engine.infer_many([[1, pandas.NA]]).log_z) == pytest.approx([7])
    assert np.exp(engine.infer_many([{"b": pandas.NA}]).log_z) == pytest.approx([10])
    with pytest.raises(fa.InvalidInput, match="Unknown field 'c'"):
        engine.infer_many([collections.namedtuple("Row", "c a")(0, 1)])


def test_a_factor_graphs_factor_nodes_are_not_variables():
    pytest.importorskip("pgmpy")
    model = fa.Model([F(("a", "b"), [1, 2, 3, 4]), F(("b", "c"), [1, 1, 2, 2])])
    again = fa.from_pgmpy(fa.to_pgmpy(model).to_factor_graph())
    assert again.variables == model.variables and fa.partition_function(again) == 32


def test_toulbar2_reads_our_zeros(tmp_path):
    model, path = fa.Model([F((0,), [0, 1]), F((0, 1), [5, 1, 1, 2])]), tmp_path / "m.LG"
    fa.write(model, path)
    assert fa.read(path).factors[0].log_weights[0] == -math.inf
    solver = pytest.importorskip("pytoulbar2").CFN()
    solver.Read(str(path))
    assert solver.Solve()[0] == [1, 1]


@pytest.mark.parametrize("place", ["factors", "evidence"])
def test_a_weight_that_underflows_is_refused(place, tmp_path):
    parts = {"format": "factoralg-model", "version": 1, "variables": [0], "states": [2], "factors": []}
    parts[place] = [{"scope": [0], "variable": 0, "weights": [1, 0.125]}]
    (tmp_path / "m.json").write_text(json.dumps(parts).replace("0.125", "1e-400"))
    with pytest.raises(fa.InvalidInput, match="too small for a float"):
        fa.read(tmp_path / "m.json")


@pytest.mark.parametrize("text, cause", [("2\n1 0 1\n0\n", "holds 2 samples"), ("0\n0 1\n", "2 are surplus")])
def test_evidence_that_is_not_one_sample(text, cause, tmp_path):
    fa.write(complete_graph(2), tmp_path / "m.uai")
    (tmp_path / "e").write_text(text)
    with pytest.raises(fa.InvalidInput, match=cause):
        fa.read(tmp_path / "m.uai", evidence=tmp_path / "e")


def test_options_are_honoured():
    model = fa.families.spin_glass(12)
    with pytest.raises(fa.TooExpensive):
        fa.most_probable(model, over=[0], method=fa.Exact(max_seconds=1e-9))
    with pytest.raises(fa.TooExpensive):
        fa.variance(model, model.log_potential, method=fa.Exact(max_seconds=1e-9))
    found = [fa.log_partition_bounds(model, method=fa.Truncated(8, passes=passes)) for passes in (1, 2, 30)]
    assert all(lower < fa.log_partition(model) < upper for lower, upper in found)
    assert len({upper - lower for lower, upper in found}) == 3
    engine, sparser = fa.compile(complete_graph(5), tau=3), fa.Model(complete_graph(2).factors, variables=range(5))
    assert not engine.plan.exact and engine.using(sparser).plan.exact


def test_no_message_or_repr_outgrows_a_screen():
    count = 2000
    model = fa.Model([F((f"{v:0100}",), [1, 2]) for v in range(count)])
    shown = [fa.most_probable(model), fa.k_best(model, 2), fa.marginal_bounds(model), fa.infer(model), model.states]
    shown += [fa.Exact(order=model.variables), fa.OneOf(*range(count)), fa.Likelihood([1] * count)]
    shown += [fa.Polynomial({model.variables: 1}), F(("a",), [1] * count, states={"a": range(count)})]
    for bad in (list(range(count)), {"x" * 5 * count: 0}):
        with pytest.raises(fa.InvalidInput) as caught:
            model.condition(bad)
        shown.append(caught.value)
    assert all(len(repr(one)) < 2000 and repr(one).count("\n") < 25 for one in shown)


def test_a_label_is_never_a_formula(tmp_path):
    table = fa.compare(complete_graph(3), {"$a_1_2$": fa.Truncated(2), "=1+1": fa.LoopyBP()})
    assert "\n'=1+1," in table.to_csv()
    fa.plots.comparison(table).savefig(tmp_path / "plot.png")


def test_energies_are_never_merged_or_invented():
    x, y, z = fa.variables("x y z")
    assert fa.density_of_states(fa.Model.from_energy(10**17 + x + y + z)) == {
        10**17 + k: n for k, n in enumerate([1, 3, 3, 1])
    }
    cancelling = fa.Model([fa.Factor.from_log(["a"], [0, rise]) for rise in (0.1, 0.2, -0.3)])
    assert fa.density_of_states(cancelling) == {0: 2}
    for energy in (10**12 * x * y - x - y - z, 1e12 * x * y - 0.1 * x, 10**17 * x + (10**17 + 1) * y, 1e17 + 0.5 * x):
        with pytest.raises(fa.InvalidInput, match="no common grid|cannot tell the energies apart"):
            fa.density_of_states(fa.Model.from_energy(energy))


def test_the_energy_of_a_marginal_map_is_in_the_models_units():
    x, y = fa.variables("x y")
    model = fa.Model.from_energy(x + y - 3, beta=2).condition({"x": fa.Likelihood([5, 1])})
    assert fa.most_probable(model, over=["y", "x"]).energy == fa.most_probable(model).energy == -3
    assert fa.most_probable(model, over=["x"]).energy == pytest.approx(-3 - np.log1p(np.exp(-2)) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_an_engine_does_not_call_lost_digits_exact(seed):
    rng, scopes = np.random.default_rng(seed), [(v, (v + step) % 10) for v in range(10) for step in (1, 3)]
    logs = np.where(rng.random((20, 2, 2)) < 0.2, -1e18, rng.normal(size=(20, 2, 2)))
    engine, states = fa.compile(fa.Model(map(fa.Factor.from_log, scopes, logs))), np.indices((2,) * 10).reshape(10, -1)
    chosen = np.array([table[states[a], states[b]] for (a, b), table in zip(scopes, logs)])
    penalties, weights = (chosen < -1e9).sum(axis=0), np.exp(np.where(chosen < -1e9, 0, chosen).sum(axis=0))
    for _ in range(60):
        evidence = {v: int(rng.integers(2)) for v in rng.permutation(10)[:3].tolist()}
        agrees = np.all([states[v] == s for v, s in evidence.items()], axis=0)
        own, result = weights * agrees * (penalties == penalties[agrees].min()), engine.infer(evidence)
        assert np.abs(result.marginals.to_array()[:, 1] - states @ own / own.sum()).max() <= result.error + 1e-9


def test_a_word_that_looks_like_a_comment_is_named(tmp_path):
    (tmp_path / "m.uai").write_text("CAUSAL\n1\n2\n0\n")
    with pytest.raises(fa.InvalidInput, match="line 1: .* not 'CAUSAL'"):
        fa.read(tmp_path / "m.uai")
