"""`confidence=` and `fixed=`, against the counts worked by hand."""

import numpy as np
import pytest

import factoralg as fa

NETWORK = fa.Model([fa.Factor("a", [0.8, 0.2]), fa.Factor(("a", "b"), [[0.9, 0.1], [0.0, 1.0]])])


def tables(found):
    return [np.asarray(factor) for factor in found.model.factors]


def test_the_networks_rows_count_as_cases():
    rows = [{"a": 0, "b": 1}] * 5
    first, second = tables(fa.fit_tables(NETWORK, rows, confidence=20))
    assert first == pytest.approx([21 / 25, 4 / 25]) and second == pytest.approx(np.array([[18 / 25, 7 / 25], [0, 1]]))
    assert tables(fa.fit_tables(NETWORK, rows, confidence=20, prior=1.0))[0] == pytest.approx([22 / 27, 5 / 27])


def test_a_fixed_table_is_kept_and_the_rest_is_fitted_through_it():
    found = fa.fit_tables(NETWORK, [{"b": 1}] * 55 + [{"b": 0}] * 45, fixed=["b"], prior=0, tolerance=1e-9)
    assert found.model.factors[1] == NETWORK.factors[1] and tables(found)[0] == pytest.approx([0.5, 0.5], abs=1e-6)


def test_an_update_with_gaps_is_a_fixed_point():
    first, second = tables(fa.fit_tables(NETWORK, [{"b": 1}] * 10, confidence=10, fixed="b", tolerance=1e-10))
    posterior = first * second[:, 1] / (first @ second[:, 1])
    assert first == pytest.approx((10 * posterior + [8, 2]) / 20)


def test_a_noisy_or_is_fixed_or_updated_as_one():
    network = fa.Model([fa.Factor("a", [0.5, 0.5]), fa.NoisyOr("y", {"a": 0.6}, 0.1)])
    rows = [{"a": 0, "y": 1}] * 10
    assert fa.fit_tables(network, rows, fixed=["y"]).model.factors[1] == network.factors[1]
    assert fa.fit_tables(network, rows, confidence=10).model.factors[1].leak == pytest.approx(11 / 20)


def test_what_cannot_be_meant_is_refused():
    with pytest.raises(fa.ImpossibleEvidence, match="Row 1"):
        fa.fit_tables(NETWORK, [{"a": 0, "b": 0}, {"a": 1, "b": 0}], fixed=["b"])
    for network, options, cause in (
        ({"b": ["a"]}, {"fixed": ["a"]}, "not a mapping"),
        (NETWORK, {"fixed": ["c"]}, "'c'"),
        (NETWORK, {"confidence": -1}, "confidence"),
    ):
        with pytest.raises(fa.InvalidInput, match=cause):
            fa.fit_tables(network, [{"a": 0, "b": 0}], **options)
