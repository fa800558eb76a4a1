"""Penalties by feature, weights, starts, units, and the rows that a fit can use."""

import itertools

import numpy as np
import pandas as pd
import pytest
from lattices import ising, lattice

import factoralg as fa

x, y, z = fa.variables("x y z")
FEATURES = {"field": x + y + z, "xy": x * y, "yz": y * z}
ROWS = np.asarray(fa.sample(fa.Model.from_log_potential(x * y - 0.5 * (x + y + z)), 400, rng=0))


def test_a_feature_that_a_penalty_does_not_name_is_free():
    sparse, alone = fa.fit(FEATURES, ROWS, l1={"xy": 1e3, "yz": 1e3}), fa.fit({"field": x + y + z}, ROWS)
    assert sparse.parameters == pytest.approx({"field": alone.parameters["field"], "xy": 0, "yz": 0}, abs=1e-7)
    assert fa.fit(FEATURES, ROWS, l2={"xy": 1e9, "yz": 1e9}).parameters == pytest.approx(sparse.parameters, abs=1e-5)
    for options in ({"l1": {"xz": 1}}, {"start": {"xz": 1}}, {"l2": {"xy": -1}}):
        with pytest.raises(fa.InvalidInput, match="'x[zy]'"):
            fa.fit(FEATURES, ROWS, **options)


@pytest.mark.parametrize("objective", ["likelihood", "pseudo"])
def test_a_weight_counts_as_so_many_rows_and_a_start_changes_nothing(objective):
    times = np.arange(400) % 3
    repeated = fa.fit(FEATURES, ROWS.repeat(times, axis=0), objective=objective)
    weighted = fa.fit(FEATURES, ROWS, weights=times, objective=objective, start={"xy": 3})
    assert weighted.parameters == pytest.approx(repeated.parameters) and weighted.covariance == pytest.approx(
        repeated.covariance
    )
    assert weighted.rows_used == 266 and "266 of the 400 rows" in repr(weighted)


def test_series_go_with_their_rows():
    frame = pd.DataFrame({"x": ROWS[:, 0], "z": ROWS[:, 0] + np.sin(np.arange(400)), "w": np.arange(400) % 5})
    plain, shuffled = (
        fa.fit({"h": x}, rows[["x"]], covariates={"h": frame.z}, weights=frame.w)
        for rows in (frame, frame.sample(frac=1))
    )
    assert shuffled.parameters == pytest.approx(plain.parameters) and plain.parameters["h"] > 0.5
    with pytest.raises(fa.InvalidInput, match="labels of the covariate"):
        fa.fit({"h": x}, frame[["x"]][1:], covariates={"h": frame.z[::-1][1:]})


def test_a_pseudo_likelihood_without_a_usable_row_is_refused():
    s, rng = fa.spins(12), np.random.default_rng(0)
    rows = np.where(np.eye(12), np.nan, rng.choice([-1, 1], (12, 12)))
    with pytest.raises(fa.InvalidInput, match="none of the 12 rows"):
        fa.fit(
            {pair: s[pair[0]] * s[pair[1]] for pair in itertools.combinations(range(12), 2)},
            rows,
            objective="pseudo",
            l1=10,
        )


@pytest.mark.parametrize("seed", range(10, 40))
def test_a_sparse_fit_does_not_depend_on_units(seed):
    rng = np.random.default_rng(seed)
    rows = (rng.random((80, 3)) < rng.random(3)) * 1
    found = fa.fit({"a": 0.01 * x, "b": 100 * (y * z + x), "c": x * y + z}, rows, l1=1, l2=1)
    total = sum(found.model.log_weight(dict(zip("xyz", row))) for row in rows.tolist()) - 80 * fa.log_partition(
        found.model
    )
    assert found.converged and found.log_likelihood == pytest.approx(total, abs=1e-8)


@pytest.mark.parametrize("tau", [None, 6])
def test_a_covariate_far_from_zero_is_the_centred_one(tau):
    s, edges, years = fa.spins(49), lattice(7, 7), np.repeat([-1.0, 0, 1], 20)
    rows = np.concatenate([fa.sample(ising(edges, 0.2, 0.1 * k), 20, rng=k + 1) for k in (-1, 0, 1)])
    features = {"field": sum(s), "coupling": sum(s[a] * s[b] for a, b in edges), "trend": sum(s)}
    truth = fa.fit(features, rows, covariates={"trend": years})
    found = fa.fit(features, rows, covariates={"trend": 2000 + years}, tau=tau)
    for name in ("coupling", "trend"):
        assert found.parameters[name] == pytest.approx(truth.parameters[name], abs=truth.standard_errors[name] / 10)
        assert found.standard_errors[name] == pytest.approx(truth.standard_errors[name], rel=0.05)


def test_the_pseudo_likelihood_of_one_lattice_knows_its_scatter():
    s, edges = fa.spins(1000), lattice(125, 8)
    features = {"field": sum(s), "coupling": sum(s[a] * s[b] for a, b in edges)}
    fits = [fa.fit(features, row, objective="pseudo") for row in fa.sample(ising(edges, 0.3), 60, rng=0)]
    scatter = np.std([found.parameters["coupling"] for found in fits])
    assert np.mean([found.standard_errors["coupling"] for found in fits]) == pytest.approx(scatter, rel=0.25)


def test_a_note_is_printed_whole():
    found = fa.fit(FEATURES, ROWS[:12], objective="pseudo", l2=1)
    assert len(found.note) > 120 and " ".join(repr(found).split()).endswith(found.note)
