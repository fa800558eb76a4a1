"""Small models that break inference libraries, as one trial for every method."""

import itertools
import math
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import sympy
from oracle import EXECUTORS, Oracle, complete_graph

import factoralg as fa

pytestmark = pytest.mark.filterwarnings("ignore::factoralg.ConvergenceWarning")
K = [2, 1, 1, 2]


def model(*tables, **options):
    return fa.Model([fa.Factor(tuple(scope), weights) for scope, weights in tables], **options)


def opposite_entries():
    h, a, b, c, d = fa.variables("h y1 y2 y3 y4")
    return fa.Model.from_energy(-400 * h * (a + b) - 400 * (1 - h) * (c + d))


def from_text(text, folder):
    (folder / "m.uai").write_text(text)
    return fa.read(folder / "m.uai")


GRID = [(v, v + 1) for v in range(9) if v % 3 < 2] + [(v, v + 3) for v in range(6)]
SOFT = {"b": fa.Likelihood([Fraction(1, 4), Fraction(3, 4)])}
IMPOSSIBLE = model(("ab", [1, 0, 0, 1]), ("bc", [1, 0, 0, 1]), ("de", K)).condition({"a": 0, "c": 1})
TIES = model(*((pair, [1, 2, 2, 1]) for pair in ("ab", "bc", "ca")))
# The model, Z, some marginals P(v = 1), and whether its factor graph is a forest.
CASES = {
    "equal factors": (model(("a", [1, 3]), ("a", [1, 3])), 10, {"a": 9 / 10}, True),
    "disconnected": (model(("ab", [1, 2, 3, 4]), ("cd", K), variables=list("abcde")), 120, {"a": 0.7, "e": 0.5}, True),
    "no variables": (fa.Model(), 1, {}, True),
    "one clique": (model(("abc", [1] * 7 + [5])), 12, dict.fromkeys("abc", 2 / 3), True),
    "shared separator": (
        model(("hx", [1, 1, 1, 2]), ("hy", [1, 1, 1, 3]), ("hz", [1, 1, 1, 4])), 68, {"h": 15 / 17, "y": 49 / 68}, True
    ),
    "axis order": (
        model(("ab", [1, 2, 3, 4]), ("ba", [1, 5, 7, 1]), ("ca", [1, 2, 3, 5])),
        193, {"a": 133 / 193, "b": 84 / 193, "c": 140 / 193}, False
    ),
    "triangle": (model(*((pair, [3, 1, 1, 3]) for pair in ("ab", "bc", "ca")), ("a", [1, 4])), 180, {"a": 0.8}, False),
    "Z overflows": (model(*(((v, v + 1), K) for v in range(999))), 2 * 3**999, {500: 0.5}, True),
    "opposite entries": (opposite_entries(), 8 * (1 + sympy.exp(400)) ** 2, {"h": 0.5}, True),
    "zeros": (model(("ab", [0, 0, 1, 2]), ("ac", [5, 5, 1, 3])), 12, {"a": 1, "b": 2 / 3, "c": 3 / 4}, True),
    "labels": (model(("s", [1, 3]), states={"s": (-1, 1)}), 4, {"s": 3 / 4}, True),
    "soft evidence": (model(("ab", [1, 2, 3, 4])).condition(SOFT), Fraction(11, 2), {"a": 15 / 22, "b": 9 / 11}, True),
    "hard evidence": (model(("ab", K), ("bc", K)).condition({"c": 1}), 9, {"b": 2 / 3, "a": 5 / 9, "c": 1}, True),
    "all observed": (model(("ab", [1, 2, 3, 4])).condition({"a": 1, "b": 0}), 3, {"a": 1, "b": 0}, True),
    "spins": (fa.Model.from_energy(math.prod(fa.spins("x y z"))), 4 * (sympy.E + 1 / sympy.E), {"x": 0.5}, True),
    "zero or one": (fa.Model.from_energy(math.prod(fa.variables("x y z"))), 7 + 1 / sympy.E, {}, True),
    "many operands": (model(*(((0, v), K) for v in range(1, 71))), 2 * 3**70, {0: 0.5}, True),
    "grid": (model(*((pair, K) for pair in GRID)), 70146, {4: 0.5}, False),
    "ties": (TIES, 26, {"a": 0.5}, False),
}  # fmt: skip

EXACT = [
    *(fa.Exact(executor=name) for name in EXECUTORS),
    fa.Truncated(8),
    fa.EdgeDeletion(8),
    fa.Enumeration(),
]
ON_FORESTS = [
    *(fa.LoopyBP(schedule=schedule) for schedule in ("parallel", "sequential", "residual")),
    fa.TreeReweighted(),
    fa.GeneralizedBP(),
    fa.ExpectationPropagation(),
    fa.StructuredMeanField(3),
]
ROUGH = [
    fa.Truncated(1),
    fa.Truncated(2, projection="probabilities"),
    fa.EdgeDeletion(1),
    fa.MeanField(),
    fa.Preconditioner(),
    fa.Gibbs(rng=0),
]
MAXIMISERS = [
    *EXACT[:3],
    fa.Truncated(1),
    fa.LinearRelaxation(),
    fa.TreeReweightedMaxProduct(),
    fa.QuadraticRelaxation(),
    fa.QuadraticRelaxation(convex=True),
]


def answer(question, subject, method):
    try:
        return question(subject, method=method)
    except (fa.InvalidInput, fa.TooExpensive) as error:
        assert any(reason in str(error) for reason in ("at most two", "no zeros", "Enumeration takes"))
        return None


@pytest.mark.parametrize("method", EXACT + ON_FORESTS + ROUGH, ids=repr)
@pytest.mark.parametrize("name", CASES)
def test_marginals_and_log_z(name, method):
    subject, z, chances, is_forest = CASES[name]
    if (result := answer(fa.infer, subject, method)) is None:
        return
    log_z = float(sympy.log(z))
    assert result.kind == "exact" or method not in EXACT
    assert result.marginals.exact == (result.kind == "exact")
    assert all(marginal.min() >= 0 and marginal.sum() == pytest.approx(1) for marginal in result.marginals.values())
    if result.kind == "exact" or (method in ON_FORESTS and is_forest):
        tolerance = 1e-12 if result.kind == "exact" else 1e-6
        assert result.log_z == pytest.approx(log_z, rel=tolerance, abs=tolerance)
        assert {v: result.marginals[v][1] for v in chances} == pytest.approx(chances, abs=tolerance)
    assert result.kind != "lower bound" or result.log_z <= log_z
    assert result.kind != "upper bound" or result.log_z >= log_z
    if isinstance(method, fa.Gibbs) and result.converged:
        assert {v: result.marginals[v][1] for v in chances} == pytest.approx(chances, abs=0.04)


@pytest.mark.parametrize("name", CASES)
def test_z_in_exact_arithmetic(name):
    subject, z, _, _ = CASES[name]
    found = fa.partition_function(subject)
    assert sympy.expand(found - z) == 0 and (type(found) is type(z) or isinstance(z, sympy.Expr))


@pytest.mark.parametrize("tau", [None, 1, 2])
@pytest.mark.parametrize("name", CASES)
def test_bounds(name, tau):
    subject, z, chances, _ = CASES[name]
    lower, upper = fa.log_partition_bounds(subject, tau=tau)
    assert -math.inf < lower <= sympy.log(z).n(30) <= upper < (math.inf if tau else lower + 1e-8)
    for variable, chance in chances.items():
        lower, upper = fa.probability_bounds(subject, {variable: subject.states[variable][1]}, tau=tau)
        assert 0 <= lower <= chance <= upper <= 1


@pytest.mark.parametrize("method", MAXIMISERS, ids=repr)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if len(case[0].variables) < 10])
def test_most_probable_states(name, method):
    subject = CASES[name][0]
    if (found := answer(fa.most_probable, subject, method)) is not None:
        oracle = Oracle(subject)
        assert found.log_weight == pytest.approx(oracle.log_weight(found.state), abs=1e-12)
        assert found.upper_bound >= oracle.best - 1e-12
        assert isinstance(method, fa.QuadraticRelaxation) or found.log_weight == pytest.approx(oracle.best)
        assert found.optimal or method not in EXACT


@pytest.mark.parametrize("method", EXACT + ON_FORESTS + ROUGH, ids=repr)
def test_impossible_evidence(method):
    assert fa.log_partition(IMPOSSIBLE, method=method) == -math.inf
    with pytest.raises(fa.ImpossibleEvidence):
        fa.marginals(IMPOSSIBLE, method=method)


@pytest.mark.parametrize("tau", [None, 3])
@pytest.mark.parametrize(
    "subject", [IMPOSSIBLE, model(*((pair, [0, 1, 1, 0]) for pair in ("ab", "bc", "ca")), ("de", K))]
)
def test_every_other_question_raises_when_z_is_zero(subject, tau):
    assert fa.partition_function(subject) == 0
    assert tuple(fa.log_partition_bounds(subject, tau=tau)) == (-math.inf, -math.inf)
    [d] = fa.variables("d")
    questions = [(fa.infer,), (fa.most_probable,), (fa.entropy,), (fa.marginal_bounds,), (fa.sample, 3), (fa.k_best, 2)]
    questions += [(fa.joint, ["d"]), (fa.expectation, d), (fa.variance, d), (fa.kl_divergence, subject)]
    questions += itertools.product((fa.probability, fa.probability_bounds), ({"d": 1}, fa.AtLeast(d, 1)))
    for question, *arguments in questions:
        with pytest.raises(fa.ImpossibleEvidence):
            question(subject, *arguments, tau=tau)


def test_loopy_bp_says_that_it_is_an_estimate():
    result = fa.infer(CASES["triangle"][0], method=fa.LoopyBP())
    assert (result.kind, round(result.marginals["a"][1], 4)) == ("estimate", 0.8471)
    assert "estimate" in repr(fa.log_partition(CASES["triangle"][0], method=fa.LoopyBP()))


def test_a_label_is_not_an_index():
    assert fa.probability(CASES["labels"][0], {"s": -1}) == pytest.approx(1 / 4)
    with pytest.raises(ValueError, match="Unknown state 0"):
        CASES["labels"][0].condition({"s": 0})


@pytest.mark.parametrize("tau", [None, 1])
def test_samples_heed_evidence(tau):
    draws = fa.sample(CASES["hard evidence"][0], 20_000, rng=1, tau=tau)
    assert draws.weights @ np.asarray(draws) == pytest.approx([5 / 9, 2 / 3, 1], abs=0.015)


def test_results_do_not_depend_on_the_process_or_its_hash_seed():
    program = """if True:
        import numpy as np, factoralg as fa
        v = fa.variables("a b c d e f")
        model = fa.Model.from_energy(sum((i - j / 3) / 7 * v[i] * v[j] * v[i - 1] for i in range(6) for j in range(i)))
        for tau in (None, 2):
            print(np.asarray(fa.sample(model, 9, rng=3, tau=tau, evidence={"c": 1})).tolist())
        for method in (fa.Exact(), fa.Truncated(2), fa.EdgeDeletion(2), fa.EdgeDeletion(3, "kl"), fa.Gibbs(rng=3)):
            print(fa.marginals(model, method=method).to_array().tolist())
    """
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", program], env=env) for env in environments)
    assert first == second and first.count(b"\n") == 7


def test_marginal_map_is_not_joint_map():
    subject = model(("ab", [5, 1, 4, 4]))
    assert fa.most_probable(subject).state == {"a": 0, "b": 0}
    found = fa.most_probable(subject, over=["a"])
    assert (found.state, found.log_weight) == ({"a": 1}, pytest.approx(math.log(8)))


def test_six_tied_optima():
    found = fa.k_best(TIES, 20)
    assert [one.optimal for one in found] == [True] * 6 + [False] * 2
    assert {tuple(one.state.values()) for one in found[6:]} == {(0, 0, 0), (1, 1, 1)}


@pytest.mark.parametrize("count", [60, 70])
def test_a_hopeless_job_is_refused_with_a_tau_that_fits(count):
    with pytest.raises(fa.TooExpensive, match=rf"width {count} and about .*(iB|bytes).* tau=\d+") as refusal:
        fa.infer(complete_graph(count), memory="1MB")
    assert fa.infer(complete_graph(count), memory="1MB", tau=refusal.value.tau).kind == "estimate"


@pytest.mark.parametrize("executor", EXECUTORS)
def test_slicing_to_tiny_tables(executor):
    result = fa.infer(CASES["grid"][0], memory=600 if executor == "torch" else 200, method=fa.Exact(executor=executor))
    assert result.plan.slices > 1 and max(step.size for step in result.plan.steps) <= 8
    assert math.exp(result.log_z) == pytest.approx(70146)


def test_many_queries_from_one_plan():
    batch = fa.compile(model(("ab", [1, 2, 3, 4]))).infer_many([{"b": 0}, {"b": 1}, {"b": None}])
    assert batch.marginals["a"][:, 1] == pytest.approx([3 / 4, 2 / 3, 7 / 10])


def test_table_order_in_a_file(tmp_path):
    subject = from_text("MARKOV 2 2 3 2 2 1 0 1 0 6 1 2 3 4 5 6 2 1e-1 2.5E+0", tmp_path)
    assert math.exp(fa.log_partition(subject)) == pytest.approx(30.9)
    assert fa.marginals(subject)[0][1] == pytest.approx(100 / 103)
    assert fa.most_probable(subject).state == {0: 1, 1: 2}


def test_a_round_trip_keeps_everything_or_says_what_it_cannot(tmp_path):
    subject = fa.Model.from_energy(800 + fa.variables(["site 7"])[0])
    fa.write(subject, tmp_path / "m.json")
    with pytest.warns(fa.LossyFormatWarning, match="names"):
        fa.write(subject, tmp_path / "m.LG")
    for name in ("m.json", "m.LG"):
        assert fa.log_partition(fa.read(tmp_path / name)) == pytest.approx(-799.6867383125, abs=1e-9)
    assert fa.read(tmp_path / "m.json").variables == ("site 7",)
    with pytest.warns(fa.LossyFormatWarning, match="constant 800"):
        fa.write(subject, tmp_path / "m.qubo")
    for name in ("m.uai", "m.fg"):
        with pytest.raises(fa.InvalidInput, match="cannot keep it"):
            fa.write(subject, tmp_path / name)


def test_fitting():
    a, b = fa.variables("a b")
    found = fa.fit({"a": a, "b": b, "ab": a * b}, [[0, 0]] * 4 + [[0, 1]] + [[1, 0]] * 2 + [[1, 1]] * 3)
    assert found.parameters == pytest.approx({"a": -math.log(2), "b": -math.log(4), "ab": math.log(6)}, abs=1e-7)
