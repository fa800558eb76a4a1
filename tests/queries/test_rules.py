"""Rules against their dense tables, which are written out here from the definitions, and against closed forms."""

import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from lattices import ising, lattice
from oracle import Oracle
from ruled import dense, diagnosis, exactly, permutations
from wide import permanent

import factoralg as fa

pytestmark = pytest.mark.filterwarnings("ignore::factoralg.ConvergenceWarning")
NEAR = {"rel": 1e-9, "abs": 1e-10}


def random_rule(rng, states, noisy=True):
    names = rng.permutation(7)[: rng.integers(1, 8)].tolist()
    match rng.integers(5 + noisy):
        case 0:
            return fa.Parity(names, odd=bool(rng.integers(2)))
        case 1:
            return fa.Clause({name: states[name][rng.integers(2)] for name in names})
        case 2:
            return fa.Count(names, rng.choice([0, 1, 1, 2, 4], len(names) + 1).tolist())
        case 3:
            return fa.Gate(names[0], names[1:], at_least=int(rng.integers(len(names))))
        case 4:
            terms = {
                tuple(rng.permutation(names)[:size].tolist()): int(rng.integers(-30, 30)) for size in [1, 1, 1, 2, 3]
            }
            return fa.AtLeast(fa.Polynomial(terms), int(rng.integers(-20, 10)))
    chances = [Fraction(int(k), 8) for k in rng.integers(9, size=len(names))]
    return fa.NoisyOr(names[0], dict(zip(names[1:], chances)), leak=chances[-1] / 2)


@st.composite
def ruled_models(draw, noisy=True):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    states = {v: [(0, 1), ("no", "yes")][rng.integers(2)] for v in range(7)} | {7: (0, 1, 2)}
    while True:
        parts = [random_rule(rng, states, noisy) for _ in range(rng.integers(1, 5))]
        for scope in (rng.permutation(8)[:size].tolist() for size in (1, 2, 2)):
            parts.append(fa.Factor(scope, 2 ** rng.integers(3, size=[len(states[v]) for v in scope])))
        findings = {
            v: [states[v][rng.integers(2)], fa.Likelihood([1, 2])][v % 3 == 0] for v in rng.permutation(7)[:2].tolist()
        }
        model = fa.Model([parts[i] for i in rng.permutation(len(parts))], states=states)
        model = model.condition(findings if rng.integers(2) else {})
        if (truth := Oracle(dense(model))).log_z > -math.inf:
            return model, truth


@settings(max_examples=3 * settings().max_examples)
@given(ruled_models())
def test_sums_agree_with_the_dense_tables(case):
    model, truth = case
    result, twin, x = fa.infer(model), truth.model, fa.Polynomial({(0,): 1, (1, 2): 2})
    assert result.log_z == pytest.approx(truth.log_z, **NEAR) and truth.error_of(result.marginals) < 1e-10
    assert list(result.marginals) == list(range(8)) and set(result.plan.order) <= set(range(8))
    for part, table in zip(model.factors, result.factor_marginals, strict=True):
        assert table == pytest.approx(truth.joint(part.scope), **NEAR) if isinstance(part, fa.Factor) else table is None
    assert fa.log_partition(model) == pytest.approx(truth.log_z, **NEAR)
    assert fa.partition_function(model) == fa.partition_function(twin)
    assert np.asarray(fa.joint(model, [7, 2])) == pytest.approx(truth.joint([7, 2]), **NEAR)
    assert [model.log_weight(state) for state in truth.states[::17]] == pytest.approx(truth.logs[::17], **NEAR)
    for ask, *arguments in [
        (fa.variance, x),
        (fa.entropy,),
        (fa.probability, fa.AtLeast(x, 1)),
        (fa.mutual_information, 7),
    ]:
        assert ask(model, *arguments) == pytest.approx(ask(twin, *arguments), **NEAR)
    other = fa.Model([*model.factors, fa.Factor([7], [1, 2, 3])], states=model.states).condition(model.evidence)
    assert fa.kl_divergence(model, other) == pytest.approx(fa.kl_divergence(twin, dense(other)), **NEAR)
    for method in (fa.Enumeration(), fa.Exact(order=range(8))):
        assert truth.error_of(fa.marginals(model, method=method)) < 1e-10
    assert fa.marginal_bounds(model)[7].lower == pytest.approx(truth.joint([7]), **NEAR)


@settings(max_examples=2 * settings().max_examples)
@given(ruled_models())
def test_states_agree_with_the_dense_tables(case):
    model, truth = case
    ranked, draws = fa.k_best(model, 4), fa.sample(model, 2000, rng=0)
    best = [log for log in sorted(truth.logs, reverse=True)[:4] if log > -math.inf]
    assert [truth.log_weight(one.state) for one in ranked] == pytest.approx(best, **NEAR)
    assert truth.log_weight(fa.most_probable(model).state) == pytest.approx(truth.best, **NEAR)
    assert len(fa.optimal_states(model)) == np.sum(truth.logs > truth.best - 1e-9)
    assert fa.most_probable(model, over=[1, 7]).log_weight == pytest.approx(
        truth.log_z + np.log(truth.joint([1, 7]).max())
    )
    assert draws.indices.shape == (2000, 8) and draws.indices[:, 3].mean() == pytest.approx(
        truth.joint([3])[1], abs=0.05
    )


@given(ruled_models(noisy=False))
def test_counts_agree_with_the_dense_tables(case):
    ours, theirs = fa.density_of_states(case[0]), fa.density_of_states(case[1].model)
    assert list(ours) == pytest.approx(list(theirs)) and list(ours.values()) == list(theirs.values())


@given(ruled_models())
def test_an_engine_agrees_with_the_dense_tables(case):
    model, truth = case
    engine, twin = fa.compile(model), fa.compile(truth.model)
    rows = [{7: k % 3, 4: model.states[4][k % 2], 1: [None, fa.Likelihood([1, 3])][k // 4]} for k in range(8)] * 40
    ours, theirs = engine.infer_many(rows), twin.infer_many(rows)
    assert ours.log_z == pytest.approx(theirs.log_z, **NEAR)
    assert ours.to_pandas().fillna(0).to_numpy() == pytest.approx(theirs.to_pandas().fillna(0).to_numpy(), **NEAR)
    assert engine.infer(beta=0.3).marginals.to_array() == pytest.approx(twin.infer(beta=0.3).marginals.to_array())
    tables = [part for part in model.factors if isinstance(part, fa.Factor)]
    log_zs, gradients = engine.using(model).value_and_gradient(np.tile(engine.log_weights, (3, 1)))
    assert log_zs == pytest.approx(truth.log_z, **NEAR)
    assert gradients[1] == pytest.approx(np.concatenate([truth.joint(one.scope).ravel() for one in tables]), **NEAR)


@given(ruled_models(), st.sampled_from([{"tau": 3}, {"method": fa.PopulationAnnealing(rng=0)}, {"seconds": 0.01}]))
def test_approximations_cover_their_misses(case, options):
    model, truth = case
    result, draws = fa.infer(model, **options), fa.sample(model, 50, rng=0, **options)
    assert truth.error_of(result.marginals) <= 3 * result.error + 1e-10 and len(result.marginals) == 8
    assert abs(result.log_z - truth.log_z) <= 3 * result.log_z_error + 1e-10
    for row, log_weight in zip(draws.indices.tolist(), draws.log_weights):
        assert truth.logs[truth.indices.index(tuple(row))] > -math.inf or log_weight == -math.inf
    if "method" not in options:
        (lower, upper), best = fa.log_partition_bounds(model, **options), fa.most_probable(model, **options)
        assert lower <= truth.log_z <= upper and best.log_weight == pytest.approx(truth.log_weight(best.state))


@given(ruled_models())
def test_files_keep_or_expand_rules(tmp_path, case):
    model, truth = case
    fa.write(model, tmp_path / "m.json")
    assert '"version": 3' in (tmp_path / "m.json").read_text()
    for again in (fa.read(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert again.factors == model.factors and again.evidence == model.evidence and again.states == model.states
    with pytest.warns(fa.LossyFormatWarning, match="become tables"):
        fa.write(model, tmp_path / "m.uai")
    assert fa.log_partition(fa.read(tmp_path / "m.uai")) == pytest.approx(truth.log_z, **NEAR)


@pytest.mark.parametrize(("count", "on"), [(300, 120), (200, 190), (90, 45)])
def test_a_long_count_is_binomial(count, on):
    model = fa.Model([exactly(range(count), on)])
    assert fa.partition_function(model) == math.comb(count, on) and fa.plan(model).width <= 14
    assert fa.marginals(model).to_array()[:, 1] == pytest.approx(on / count)
    most = fa.Model(variables=range(count)).condition(fa.AtLeast(sum(fa.variables(count)), on))
    assert fa.partition_function(most) == sum(math.comb(count, k) for k in range(on, count + 1))


def test_many_findings_keep_their_digits_and_a_low_width():
    model, priors, causes, leaks = diagnosis(np.random.default_rng(0), 200, 8, 60)
    terms = []
    for silent in itertools.product((False, True), repeat=8):  # inclusion and exclusion, in fractions
        quiet = (math.prod((1 - Fraction(p) for p in column[list(silent)]), start=Fraction(1)) for column in causes.T)
        chances = (1 - Fraction(prior) + Fraction(prior) * own for prior, own in zip(priors, quiet))
        terms.append((-1) ** sum(silent) * math.prod(chances) * math.prod(1 - Fraction(p) for p in leaks[list(silent)]))
    result = fa.infer(model)
    assert result.log_z == pytest.approx(math.log(sum(terms)), abs=1e-11) and result.plan.width <= 11
    with pytest.raises(fa.TooExpensive, match="noisy-or .* 60 parents; the limit is 16"):
        fa.most_probable(model)
    assert fa.most_probable(model, over=[0, 1]).optimal


def test_a_network_drops_the_rules_that_a_question_does_not_need():
    rng, roots = np.random.default_rng(0), [fa.Factor([v], [0.75, 0.25]) for v in range(80)]
    gates = [fa.Gate(100 + k, rng.permutation(80)[:20].tolist()) for k in range(40)]
    noisy = [fa.NoisyOr(200 + k, dict.fromkeys(rng.permutation(80)[:20].tolist(), 0.5)) for k in range(40)]
    network = fa.Model([*roots, *gates, *noisy])
    assert fa.probability(network, {100: 0}) == pytest.approx(0.75**20)
    assert np.asarray(fa.joint(network.do({noisy[0].scope[0]: 0}), [200]))[0] == pytest.approx(0.875**19)


def test_samplers_are_not_frozen_by_helpers():
    rng, edges = np.random.default_rng(0), lattice(5, 5)
    counted = ising(edges, rng.normal(0, 0.7, len(edges)))
    counted = fa.Model([*counted.factors, exactly(range(25), 8)])
    found, truth = fa.infer(counted, method=fa.PopulationAnnealing(rng=0)), fa.infer(counted)
    assert abs(found.log_z - truth.log_z) < found.log_z_error < 0.3
    matrix = rng.random((6, 6))
    assert fa.log_partition(permutations(matrix), tau=4) == pytest.approx(math.log(permanent(matrix)), abs=0.1)
    findings = diagnosis(rng, 30, 3, 20)[0]
    chains = fa.infer(findings, method=fa.Gibbs(rng=0, sweeps=2000, burn_in=100))
    assert np.abs(chains.marginals.to_array() - fa.marginals(findings).to_array()).max() < min(2 * chains.error, 0.1)
    best = fa.most_probable(counted, tau=5)
    assert best.log_weight == pytest.approx(fa.most_probable(counted).log_weight) and len(best.state) == 25


def test_a_threshold_as_evidence_keeps_the_energy():
    s = fa.spins(6)
    model = fa.Model.from_energy(sum(s) + 1, beta=2).condition(fa.AtLeast(sum(s), 2))
    assert fa.most_probable(model).energy == 3 and fa.density_of_states(model) == {3: 15, 5: 6, 7: 1}
    engine = fa.compile(fa.Model.from_energy(sum(s) + 1, beta=2))
    assert engine.infer(fa.AtLeast(sum(s), 2)).log_z == pytest.approx(fa.log_partition(model))


@pytest.mark.parametrize("objective", ["likelihood", "pseudo"])
def test_a_fit_takes_rules_in_its_base(objective):
    x, base = (
        fa.variables(7),
        fa.Model([fa.Count(range(6), [0, 1, 2, 3, 1, 0, 0]), fa.NoisyOr(6, dict.fromkeys(range(5), 0.3), 0.1)]),
    )
    features = {"field": x[0] + x[1] + x[6], "pair": x[2] * x[3]}
    data = np.asarray(fa.sample(base, 300, rng=0), float)
    data[::5, 1] = np.nan
    ours, theirs = (fa.fit(features, data, base=one, objective=objective) for one in (base, dense(base)))
    assert ours.parameters == pytest.approx(theirs.parameters, abs=1e-6)
    assert (ours.log_likelihood, fa.log_partition(ours.model)) == pytest.approx(
        (theirs.log_likelihood, fa.log_partition(theirs.model))
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: fa.Parity(["a", "b", "a"]), "'a' twice"),
        (lambda: fa.Gate("y", ["a", "y"]), "'y' twice"),
        (lambda: fa.Gate("y", ["a", "b"], at_least=3), "only 2 inputs"),
        (lambda: fa.NoisyOr("y", {"a": 1.5}), "'a' on 'y' must be a probability"),
        (lambda: fa.NoisyOr("y", {"a": 0.5}, leak=math.nan), "leak of 'y'"),
        (lambda: fa.Count(["a", "b"], [1, 1]), "needs 3 weights"),
        (lambda: fa.Clause(["a", "b"]), "a mapping"),
        (lambda: fa.Model([fa.Clause({"a": "yes"})]), "Unknown state 'yes' of variable 'a'"),
        (lambda: fa.Model([fa.Parity(["a", "b"])], states={"b": 3}), "'b' has 3 states"),
        (lambda: fa.Model(variables="a").condition(fa.AtLeast(0.1 * fa.Polynomial({("a",): 1}), 1)), "small whole"),
    ],
)
def test_a_bad_rule_is_named(build, cause):
    with pytest.raises(fa.InvalidInput, match=cause):
        build()


def test_a_wide_rule_is_refused_where_only_a_table_will_do(tmp_path):
    with pytest.raises(fa.TooExpensive, match="Parity on 40 variables"):
        fa.write(fa.Model([fa.Parity(range(40))]), tmp_path / "m.uai")
