import math

import dimod
import networkx
import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import Oracle
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

import factoralg as fa
from factoralg.testing import models, polynomials


@given(st.booleans().flatmap(lambda spins: polynomials(spins=spins, values=st.integers(-9, 9))))
def test_dimod_agrees_on_every_energy(energy):
    theirs = fa.to_dimod(fa.Model.from_energy(energy, 2))
    assert isinstance(theirs, dimod.BinaryPolynomial if energy.degree > 2 else dimod.BinaryQuadraticModel)
    again = fa.from_dimod(theirs, beta=0.5)
    assert again.log_potential == -energy and again.variables == energy.variables
    assert all(theirs.energy(state) == 2 * energy(state) for state in Oracle(again).states)


def test_the_ground_state_of_a_dimod_model():
    theirs = dimod.generators.gnp_random_bqm(
        9, 0.6, "SPIN", random_state=1, bias_generator=lambda n: np.cos(np.arange(n))
    )
    assert fa.most_probable(fa.from_dimod(theirs)).energy == pytest.approx(
        dimod.ExactSolver().sample(theirs).first.energy
    )


@given(models(zeros=True))
def test_markov_networks_to_and_from_pgmpy(model):
    model = fa.Model([*model.factors, model.factors[0], fa.Factor((), 2)], states={"free": ("no", "yes")}).condition(
        {0: fa.OneOf(0, 1)}
    )
    theirs, oracle = fa.to_pgmpy(model), Oracle(model)
    assert theirs.check_model() and theirs.get_partition_function() == pytest.approx(math.exp(oracle.log_z))
    again = fa.from_pgmpy(theirs)
    assert again.states == model.states
    assert oracle.log_z == -math.inf or oracle.error_of(fa.marginals(again)) < 1e-12


def test_bayesian_networks_to_and_from_pgmpy():
    theirs = DiscreteBayesianNetwork([("rain", "wet"), ("hose", "wet")])
    names = {"rain": ["no", "light", "heavy"], "hose": ["off", "on"], "wet": ["no", "yes"]}
    wet = np.array([0.01, 0.8, 0.5, 0.9, 0.95, 0.99])
    theirs.add_cpds(
        TabularCPD("rain", 3, [[0.6], [0.3], [0.1]], state_names=names),
        TabularCPD("hose", 2, [[0.7], [0.3]], state_names=names),
        TabularCPD("wet", 2, [1 - wet, wet], ["rain", "hose"], [3, 2], state_names=names),
    )
    model = fa.from_pgmpy(theirs)
    for network in (theirs, fa.to_pgmpy(model, bayesian=True)):
        expected = VariableElimination(network).query(["rain"], {"wet": "yes"}, show_progress=False).values
        assert fa.marginals(model, evidence={"wet": "yes"})["rain"] == pytest.approx(expected)
    with pytest.raises(fa.InvalidInput, match="no Bayesian network"):
        fa.to_pgmpy(fa.families.ising(2), bayesian=True)


def test_networkx_graphs():
    graph = networkx.MultiGraph([("s", "t"), ("s", "t", {"weight": 2})])
    graph.add_node((0, 1), field=0.5)
    s, t, u = fa.spins(["s", "t", (0, 1)])
    assert fa.from_networkx(graph) == 3 * s * t + u / 2
    ring = fa.Model.from_log_potential(fa.from_networkx(networkx.cycle_graph(9)))
    assert fa.log_partition(ring) == pytest.approx(math.log((2 * math.cosh(1)) ** 9 + (2 * math.sinh(1)) ** 9))


def test_pyagrum_infers_the_same_from_a_network_or_a_field_and_saves_it_whole(tmp_path):
    gum, rng = pytest.importorskip("pyagrum"), np.random.default_rng(0)
    tables = [("b",), ("a",), ("b", "a", "c")]
    cards = {"a": 2, "b": 3, "c": 4}
    network = fa.Model(
        [fa.Factor(own, rng.dirichlet(np.ones(cards[own[-1]]), [cards[v] for v in own[:-1]])) for own in tables]
    )
    for model, engine in ((network, gum.LazyPropagation), (network.condition({"c": 1}), gum.ShaferShenoyMRFInference)):
        theirs = engine(converted := fa.to_pyagrum(model))
        theirs.makeInference()
        for name, marginal in fa.marginals(model).items():
            assert theirs.posterior(name).tolist() == pytest.approx(marginal)
        assert fa.marginals(fa.from_pyagrum(converted)).flat == pytest.approx(fa.marginals(model).flat)
    for name in ("m.net", "m.bifxml"):
        gum.saveBN(fa.to_pyagrum(network), str(tmp_path / name))
        assert fa.marginals(fa.read(tmp_path / name))["c"] == pytest.approx(fa.marginals(network)["c"], abs=1e-5)
    with pytest.raises(fa.InvalidInput, match="would become the same"):
        fa.to_pyagrum(fa.Model(states={1: 2, "1": 2}))
