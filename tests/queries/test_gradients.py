"""log Z as a function of the log weights."""

import numpy as np
import pytest
from lattices import lattice
from oracle import Oracle

import factoralg as fa


@pytest.fixture(scope="module")
def strip():
    """Its Z overflows a float."""
    rng, edges = np.random.default_rng(0), lattice(400, 3)
    engine = fa.compile(fa.Model.from_arrays(rng.normal(size=(1200, 3)), edges, rng.normal(size=(len(edges), 3, 3))))
    result = fa.infer(engine.model, method=fa.Exact(executor="einsum"))
    return engine, result.log_z, np.concatenate([table.ravel() for table in result.factor_marginals])


def test_a_model_from_arrays_is_that_of_its_factors():
    unary, table = np.arange(6.0).reshape(3, 2) / 5, np.array([[0, 1], [-np.inf, 0.5]])
    factors = [fa.Factor.from_log([v], row) for v, row in enumerate(unary)]
    listed = fa.Model(factors + [fa.Factor.from_log(edge, table) for edge in ((2, 0), (1, 2))])
    assert Oracle(listed).error_of(fa.marginals(fa.Model.from_arrays(unary, [[2, 0], [1, 2]], table))) < 1e-12
    for edges in ([[0, 0]], [[0, 3]], [[0, -1]], [[0.5, 1]]):
        with pytest.raises(fa.InvalidInput):
            fa.Model.from_arrays(unary, edges, table)


def test_the_gradient_is_the_slope_of_enumerated_log_z():
    model = fa.families.potts(2, states=3, field=(-1, 1)).condition({0: fa.OneOf(0, 2)})
    rows = np.random.default_rng(0).normal(size=(2, 3, 48))
    rows[0, 0, 20] = -np.inf
    values, gradients = fa.compile(model).value_and_gradient(rows)
    for row, value, gradient in zip(rows.reshape(6, 48), values.ravel(), gradients.reshape(6, 48)):
        parts = np.split(row, np.cumsum([factor.weights.size for factor in model.factors])[:-1])
        factors = [fa.Factor.from_log(f.scope, part.reshape(f.shape)) for f, part in zip(model.factors, parts)]
        truth = Oracle(fa.Model(factors).condition(model.evidence))
        assert value == pytest.approx(truth.log_z)
        assert gradient == pytest.approx(np.concatenate([truth.joint(f.scope).ravel() for f in factors]), abs=1e-12)


def test_in_numpy(strip):
    engine, log_z, marginals = strip
    value, gradient = engine.value_and_gradient(engine.log_weights)
    assert value == pytest.approx(log_z, rel=1e-12) and np.abs(gradient - marginals).max() < 1e-9


def test_in_torch(strip):
    torch, (engine, log_z, marginals) = pytest.importorskip("torch"), strip
    function, rows = engine.differentiable("torch"), torch.tensor(np.tile(engine.log_weights, (2, 1)))
    (function(rows.requires_grad_()) * torch.tensor([1, -2])).sum().backward()
    assert np.abs(rows.grad.numpy() - np.outer([1, -2], marginals)).max() < 1e-9
    assert np.abs(torch.func.vmap(torch.func.grad(function))(rows.detach()).numpy() - marginals).max() < 1e-9
    assert function(rows.detach().float()).tolist() == pytest.approx([log_z] * 2)


def test_in_jax(strip):
    jax, (engine, log_z, marginals) = pytest.importorskip("jax"), strip
    jax.config.update("jax_enable_x64", True)
    both = jax.jit(jax.vmap(jax.value_and_grad(engine.differentiable("jax"))))
    values, gradients = both(np.tile(engine.log_weights, (2, 1)))
    assert values.tolist() == pytest.approx([log_z] * 2) and np.abs(gradients - marginals).max() < 1e-9


def test_within_a_width():
    model = fa.families.potts(8, states=3, coupling=0.5, field=(-1, 1))
    weights = 0.9 * fa.compile(model).log_weights
    (value, gradient), (truth, slope) = (fa.compile(model, tau=tau).value_and_gradient(weights) for tau in (9, None))
    assert abs(value - truth) < value.error < 1e-2 and np.abs(gradient - slope).max() < 1e-4
