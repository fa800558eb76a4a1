"""States by energy, and marginal MAP beyond the exact width."""

import math

import numpy as np
import pytest
from lattices import ising, kac_ward, lattice
from scipy import special

import factoralg as fa


def test_the_counts_of_a_glass_are_whole_and_give_log_z_at_any_temperature():
    couplings = np.random.default_rng(0).choice([-1, 1], 144)
    model = ising(lattice(9, 9), couplings)
    counts = fa.density_of_states(model)
    assert sum(counts.values()) == 2**81 and list(counts) == sorted(counts)
    for beta in (0.2, 1.5):
        log_z = special.logsumexp([math.log(count) - beta * energy for energy, count in counts.items()])
        assert log_z == pytest.approx(kac_ward(9, beta * couplings))
    assert fa.density_of_states(model, lowest=3) == dict(list(counts.items())[:3])


def test_energies_on_no_grid_are_refused():
    with pytest.raises(fa.InvalidInput, match="no common grid"):
        fa.density_of_states(fa.families.spin_glass(3))


def test_the_ground_states_of_a_frustrated_ring():
    model = ising(lattice(7, periodic=True), -1)
    states = fa.optimal_states(model)
    assert len({tuple(state.values()) for state in states}) == 14 and set(map(model.log_weight, states)) == {5}
    assert len(fa.optimal_states(model, limit=3)) == 3


@pytest.mark.parametrize("options", [{"tau": 5}, {"seconds": 0.3}], ids=str)
def test_marginal_map_keeps_its_bounds_beyond_the_width(options):
    model, over = fa.families.spin_glass(7), range(0, 49, 3)
    found, best = fa.most_probable(model, over=over, **options), fa.most_probable(model, over=over)
    value = fa.log_partition(model, evidence=found.state)
    assert best.log_weight - 1 < found.log_weight <= value + 1e-9
    assert best.log_weight <= found.upper_bound + 1e-9 < math.inf
