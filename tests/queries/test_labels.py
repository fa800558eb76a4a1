"""pandas objects are read by their labels, and other libraries' objects by their values."""

import io

import numpy as np
import pandas as pd
import pytest

import factoralg as fa

STATES = {"v": ("lo", "hi")}
SERIES = pd.Series({"hi": 9, "lo": 1})


@pytest.mark.parametrize(
    "model",
    [
        fa.Model(states=STATES).condition({"v": fa.Likelihood(SERIES)}),
        fa.Model(states=STATES).condition({"v": fa.Likelihood(pd.Series([1, 9]))}),
        fa.Model([fa.Factor(["v"], SERIES, states=STATES)]),
        fa.Model([fa.Factor(["v"], SERIES)], states=STATES),
        fa.Model([fa.Factor.from_log(["v"], np.log(SERIES)), fa.Factor(["v"], [1, 1], states=STATES)]),
        fa.Model([fa.Factor(["v"], SERIES**0.5), fa.Factor(["v"], SERIES[::-1] ** 0.5)]),
        fa.Model([fa.Factor(["v"], [1, 1], states=STATES) * fa.Factor(["v"], SERIES)]),
    ],
)
def test_a_series_of_weights(model):
    assert fa.marginals(model).probability("v", "hi") == pytest.approx(0.9)


def test_tables_of_counts():
    frame = pd.DataFrame({"v": ["hi", "hi", "lo", "lo", "lo", "hi", "hi"], "n": [1, 1, 0, 1, 1, 0, 1]})
    for counts in (pd.crosstab(frame.n, frame.v), frame.value_counts(), frame.value_counts().to_frame()):
        assert fa.Model([fa.Factor(["v", "n"], counts)], states=STATES).factors[0].weights.tolist() == [[1, 2], [1, 3]]
    assert fa.marginals(fa.Model([fa.Factor(["n"], frame.n.value_counts())]))["n"] == pytest.approx([2 / 7, 5 / 7])
    assert fa.Count(["a", "b"], pd.Series({2: 5, 0: 3, 1: 4})).weights == (3, 4, 5)
    with pytest.raises(fa.InvalidInput, match="only one side has 'mid'"):
        fa.Factor(["v"], pd.Series({"lo": 1, "mid": 2}), states=STATES)


def test_matrices_and_coefficients():
    couplings = pd.DataFrame([[2, 0], [0, 2]], ["a", "b"], ["b", "a"])
    found = fa.Polynomial.from_couplings(couplings, pd.Series({"b": 5, "a": 3}), variables=["b", "a"])
    assert dict(found.terms) == {("a",): 3, ("b",): 5, ("a", "b"): 2}
    edges = pd.DataFrame({"from": [0, 1], "to": [1, 2], "weight": [1.0, 2.0]})
    assert fa.Polynomial.from_arrays(edges[["from", "to"]][::-1], edges.weight).coefficient(1, 2) == 2
    assert fa.Polynomial.from_table(["x"], pd.Series({1: 5, 0: 2}))({"x": 1}) == 5


@pytest.mark.parametrize("tau", [None, 3])
def test_a_batch_keeps_its_index_and_its_rows_error(tau):
    frame = pd.DataFrame({0: [1, -1, 1]}, index=["c", "a", "b"])
    batch = fa.compile(fa.families.spin_glass(4), tau=tau).infer_many(frame)
    assert batch.to_pandas().index.equals(frame.index) and batch.marginals.to_pandas().index.equals(frame.index)
    assert batch.marginals.error == max(row.marginals.error for row in batch) < 0.5


def test_a_frame_from_a_csv_file_matches_text_labels():
    engine = fa.compile(fa.Model(states={"a": ("TRUE", "FALSE"), "b": ("2", "1"), 7: ("None", "Mild")}))
    batch = engine.infer_many(pd.read_csv(io.StringIO("a,b,7\nTRUE,1,Mild\nFALSE,,Mild\n,2,Mild\n")))
    assert batch.marginals["a"][:, 0].tolist() == [1, 0, 0.5] and batch.marginals["b"][:, 0].tolist() == [0, 0.5, 1]
    with pytest.warns(UserWarning, match="keep_default_na"):
        engine.infer_many(pd.read_csv(io.StringIO("7\nNone\nMild\n")))
    for labels in (("1", "1.0"), ("TRUE", "FALSE")):
        with pytest.raises(fa.InvalidInput, match="Unknown state 1"):
            fa.compile(fa.Model(states={"a": labels})).infer_many(pd.DataFrame({"a": [1]}))


def test_a_state_labelled_none_is_observed_everywhere():
    engine = fa.compile(fa.Model(states={"a": (None, "some"), "b": 2}))
    batch = engine.infer_many([{"a": None, "b": None}, {"b": 1}, {"a": np.nan}])
    assert (
        batch.marginals["a"][:, 0].tolist() == [engine.infer({"a": None}).marginals["a"][0], 0.5, 0.5] == [1, 0.5, 0.5]
    )


@pytest.mark.parametrize("kind", ["OR", "AND", "COUNT", "NoisyOR", "Logit"])
def test_pyagrum_nodes_that_compute_their_tables(kind):
    pyagrum = pytest.importorskip("pyagrum")
    network, weighted = pyagrum.fastBN("a->b;c"), kind in ("NoisyOR", "Logit")
    getattr(network, f"add{kind}")(pyagrum.LabelizedVariable("y", "", 4 if kind == "COUNT" else 2), *[0.1] * weighted)
    for parent, weight in zip("abc", (0.3, 0.6, 0.9)):
        network.addWeightedArc(parent, "y", weight) if weighted else network.addArc(parent, "y")
    truth = pyagrum.getPosterior(network, target="a", evs={"y": 1}).toarray()
    assert fa.marginals(fa.from_pyagrum(network), evidence={"y": "1"})["a"] == pytest.approx(truth)


def test_objects_that_are_no_models_get_a_message():
    dimod, models = pytest.importorskip("dimod"), pytest.importorskip("pgmpy.models")
    with pytest.raises(fa.InvalidInput, match="not a SampleSet"):
        fa.from_dimod(dimod.SampleSet.from_samples([{"a": 1}], "SPIN", 0))
    with pytest.raises(fa.InvalidInput, match="dynamic"):
        fa.from_pgmpy(models.DynamicBayesianNetwork([(("a", 0), ("a", 1))]))


def test_columns_are_read_from_a_mapping_and_from_polars():
    model = fa.Model([fa.Factor(["a", "b"], [[1, 2], [3, 4]], states={"b": ("x", "y")})])
    engine, truth = fa.compile(model), np.log([2, 4, 7])
    columns = {"a": np.array([0, np.nan, 1]), "b": ["y", "x", " "]}
    assert engine.infer_many(columns).log_z == pytest.approx(truth)
    with pytest.raises(fa.InvalidInput, match="'b' has 1 values, but 'a' has 3"):
        engine.infer_many(columns | {"b": ["x"]})
    frame = pytest.importorskip("polars").DataFrame({"a": [0, None, 1], "b": ["y", "x", None]})
    assert engine.infer_many(frame).log_z == pytest.approx(truth)


def test_a_slip_in_a_call_gets_a_message_in_our_words():
    model = fa.families.ising(2)
    for call, cause in [
        (lambda: model.log_weight(np.zeros(4)), "A state is a mapping"),
        (lambda: fa.compile(model).infer(beta=np.array([1, 2])), "beta is one number"),
        (lambda: fa.k_best(model, 2, over=[0]), "fa.k_best takes no over="),
        (lambda: fa.marginals(model, evidense={}), "Did you mean 'evidence'"),
    ]:
        with pytest.raises(fa.InvalidInput, match=cause):
            call()
