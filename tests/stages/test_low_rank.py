"""Tensor-train frontiers, against exact inference and Kac and Ward's closed form."""

import numpy as np
import pytest
from hypothesis import given
from lattices import hard_core, ising, kac_ward, lattice, potts, shuffled
from oracle import Oracle, largest_error

import factoralg as fa
from factoralg import testing
from factoralg.engines.truncation.train import Train

RNG = np.random.default_rng(0)
RAGGED = lattice(16, 16)[(lattice(16, 16) % 16 < 16 - lattice(16, 16) // 48).all(axis=1)]
LATTICES = {
    "shuffled": (lambda: ising(shuffled(lattice(16, 16)), 0.44, 0.01), 1e-8),
    "ragged": (lambda: ising(RAGGED, 0.44, 0.01), 1e-8),
    "torus": (lambda: ising(shuffled(lattice(9, 9, periodic=True)), 0.44, 0.01), 1e-3),
    "hard squares": (lambda: hard_core(lattice(16, 16), 3.8), 1e-8),
    "three states": (lambda: potts(lattice(9, 9), 3, 1.005, 0.05), 1e-5),
    "third order": (lambda: fa.families.third_order_grid(13, coefficient=(-2, 2)), 1e-6),
    "evidence": (lambda: fa.families.spin_glass(17).condition({5: 1, 150: -1, 200: fa.Likelihood([1, 9])}), 1e-8),
}


def test_the_closed_form_itself():
    couplings = RNG.normal(size=12)
    assert kac_ward(3, couplings) == pytest.approx(Oracle(ising(lattice(3, 3), couplings)).log_z)


@pytest.mark.parametrize(
    "couplings", [0.4407, 0.5, RNG.choice([-1.0, 1.0], 2 * 24 * 23)], ids=["critical", "cold", "±1"]
)
def test_log_z_of_planar_models(couplings):
    result = fa.infer(ising(lattice(24, 24), couplings), tau=12)
    assert abs(result.log_z - kac_ward(24, couplings)) < min(1e-6, result.log_z_error)
    assert result.plan.width <= 12 and result.method == fa.Truncated(12) and result.kind == "estimate"


@pytest.mark.parametrize("name", LATTICES)
def test_kinds_of_lattice(name):
    model, allowed = LATTICES[name][0](), LATTICES[name][1]
    result, truth = fa.infer(model, tau=12), fa.infer(model)
    assert result.kind == "estimate" and max(step.size for step in result.plan.steps) <= 2**12
    assert largest_error(result, truth) < allowed and abs(result.log_z - truth.log_z) < 10 * allowed
    assert all(np.abs(a - b).max() < 10 * allowed for a, b in zip(result.factor_marginals, truth.factor_marginals))


@pytest.mark.filterwarnings("ignore::factoralg.ConvergenceWarning")
@given(testing.models(zeros=True, scale=4))
def test_any_model_gets_distributions(model):
    if Oracle(model).log_z > -np.inf:
        result = fa.infer(model, method=fa.Truncated(3, projection="low-rank"))
        tables = [*result.marginals.values(), *result.factor_marginals]
        assert np.isfinite(result.log_z) and all(t.min() >= 0 and t.sum() == pytest.approx(1) for t in tables)


def test_checkpoints_change_only_the_memory():
    model, method = fa.families.spin_glass(20), fa.Truncated(9, projection="low-rank")
    whole = fa.infer(model, method=method)
    small = fa.infer(model, method=method, memory=whole.plan.peak_bytes // 2)
    assert small.plan.peak_bytes <= whole.plan.peak_bytes // 2 and largest_error(small, whole) < 1e-8


def test_memory_just_below_the_exact_width():
    model = fa.families.spin_glass(16)
    assert fa.plan(model, tau=16).peak_bytes <= 4 * fa.plan(model).peak_bytes


@pytest.mark.parametrize(
    ("edges", "states"), [(lattice(7, 7, periodic=True), 2), (lattice(5, 5, periodic=True), 4), (lattice(4, 4, 3), 3)]
)
def test_a_steps_scratch_stays_within_q_squared_tables(edges, states, monkeypatch):
    sizes, compress = [], Train._compress

    def watched(train, made, step):
        sizes.extend(site.size for site in made)
        compress(train, made, step)

    monkeypatch.setattr(Train, "_compress", watched)
    fa.infer(potts(edges, states, 0.6, 0.5), method=fa.Truncated(8, projection="low-rank"))
    assert 2**8 < max(sizes) <= states**2 * 2**8
