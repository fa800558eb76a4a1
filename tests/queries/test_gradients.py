"""log Z as a function of the log weights."""

import itertools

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


@pytest.fixture(scope="module")
def loop():
    """With a hard zero, evidence and a rule: the engine, a point, and the first three cumulants of its entries."""
    model = fa.families.potts(2, states=2, field=(-1, 1))
    model = fa.Model([*model.factors, fa.Count(range(4), [1, 2, 0, 1, 3])]).condition({0: fa.Likelihood([1, 2])})
    engine, logs, tables = fa.compile(model), np.random.default_rng(0).normal(size=24), model.factors[:-1]
    logs[9] = -np.inf
    states = np.array(list(itertools.product((0, 1), repeat=4)))
    marks = np.hstack([np.eye(f.weights.size)[np.ravel_multi_index(states[:, f.scope].T, f.shape)] for f in tables])
    weights = (
        np.where(marks, np.exp(logs), 1).prod(axis=1)
        * np.array([1, 2, 0, 1, 3])[states.sum(axis=1)]
        * (1 + states[:, 0])
    )
    chances = weights / weights.sum()
    centred = marks - chances @ marks
    return (
        engine,
        logs,
        chances @ marks,
        centred.T * chances @ centred,
        np.einsum("s,si,sj,sk", chances, *[centred] * 3),
    )


def near(found, truth):
    return np.abs(np.asarray(found) - truth).max() < 1e-9


def test_every_derivative_in_torch(loop):
    torch, (engine, logs, mean, hessian, third) = pytest.importorskip("torch"), loop
    log_z, marginals, point = (
        engine.differentiable("torch"),
        engine.differentiable("torch", output="marginals"),
        torch.tensor(logs),
    )
    forwards, backwards, direction = torch.func.jacfwd, torch.func.jacrev, torch.linspace(-1, 2, 24).double()
    assert near(marginals(point), mean) and near(
        torch.func.jvp(log_z, (point,), (direction,))[1], mean @ direction.numpy()
    )
    assert near(torch.autograd.functional.hessian(log_z, point), hessian) and near(
        torch.func.hessian(log_z)(point), hessian
    )
    for outer, inner in itertools.product((forwards, backwards), repeat=2):
        assert near(outer(inner(log_z))(point), hessian) and near(outer(inner(marginals))(point), third)
    rows = point.repeat(3000, 1).requires_grad_()  # enough for the compiled walk
    (marginals(rows) @ direction).sum().backward()
    assert near(rows.grad, hessian @ direction.numpy()) and not rows.grad[:, 9].any()
    nothing = torch.full((2, 24), -np.inf, requires_grad=True)
    assert (
        log_z(nothing).isneginf().all() and not torch.autograd.grad(marginals(nothing).square().sum(), nothing)[0].any()
    )


def test_second_derivatives_of_a_strip_survive_rescaling(strip):
    torch, engine = pytest.importorskip("torch"), strip[0]
    rows, direction = np.tile(engine.log_weights, (4, 1)), np.random.default_rng(0).normal(size=len(strip[2]))
    slope = (
        engine.value_and_gradient(rows + 1e-5 * direction)[1] - engine.value_and_gradient(rows - 1e-5 * direction)[1]
    ) / 2e-5
    point = torch.tensor(rows, requires_grad=True)
    (engine.differentiable("torch", output="marginals")(point) @ torch.tensor(direction)).sum().backward()
    assert np.abs(point.grad.numpy() - slope).max() < 1e-7


def test_every_derivative_in_jax(loop):
    jax, (engine, logs, mean, hessian, third) = pytest.importorskip("jax"), loop
    jax.config.update("jax_enable_x64", True)
    log_z, marginals = engine.differentiable("jax"), engine.differentiable("jax", output="marginals")
    assert near(marginals(logs), mean) and near(jax.jit(jax.hessian(log_z))(logs), hessian)
    assert near(jax.jit(jax.jacrev(marginals))(logs), hessian) and near(jax.jit(jax.hessian(marginals))(logs), third)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_approximation_refuses_a_second_derivative(library):
    module, engine = pytest.importorskip(library), fa.compile(fa.families.spin_glass(5), tau=4)
    calculus, point = (
        (module.func, module.tensor(engine.log_weights)) if library == "torch" else (module, engine.log_weights)
    )
    log_z = engine.differentiable(library)
    assert np.asarray(calculus.grad(log_z)(point)) == pytest.approx(
        engine.value_and_gradient(engine.log_weights)[1], abs=1e-6
    )
    for outer, inner in itertools.product((calculus.jacfwd, calculus.jacrev), repeat=2):
        with pytest.raises(fa.InvalidInput, match="first derivative only"):
            outer(inner(log_z))(point)


def test_a_module_that_holds_the_function_can_be_saved(loop, tmp_path):
    torch, point = pytest.importorskip("torch"), loop[1]
    module = torch.nn.Module()
    module.marginals = loop[0].differentiable("torch", output="marginals")
    torch.func.jacfwd(module.marginals)(torch.tensor(point))
    torch.save(module, tmp_path / "module.pt")
    assert near(torch.load(tmp_path / "module.pt", weights_only=False).marginals(torch.tensor(point)), loop[2])


def test_a_tensor_stays_on_its_device(loop):
    torch = pytest.importorskip("torch")
    rows = torch.zeros(3, 24, device="meta", requires_grad=True)
    loop[0].differentiable("torch", output="marginals")(rows).square().sum().backward()
    assert (
        rows.grad.is_meta and rows.grad.dtype == torch.float32 and loop[0].differentiable("torch")(rows).shape == (3,)
    )


@pytest.mark.parametrize(("wrong", "cause"), [(np.nan, r"at \(7, 5\) is NaN"), (np.finfo(float).min, "-inf")])
def test_an_unsound_log_weight_is_named(strip, wrong, cause):
    rows = np.tile(strip[0].log_weights, (8, 1))
    rows[7, 5] = wrong
    with pytest.raises(fa.InvalidInput, match=cause):
        strip[0].value_and_gradient(rows)
