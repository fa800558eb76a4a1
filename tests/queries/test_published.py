"""Public models against their published answers. The benchmarks run the ones that take longer."""

import gzip
import math

import numpy as np
import pytest
from published import DATA, WRONGLY_PUBLISHED, answers, errors, load, log_z_range, needs_data

import factoralg as fa

pytestmark = [needs_data, pytest.mark.filterwarnings("ignore::factoralg.ConvergenceWarning")]
FIELDS, COMPETITION = answers("fields"), answers("uai2014")
FORMATS = DATA / "formats"
# The largest error of a marginal, and the longest interval on log Z, at τ = 12.
TARGETS = {
    "biased16": (1e-10, 1e-8),
    "third14": (1e-10, 1e-8),
    "third14_mixed": (1e-4, 0.03),
    "glass16": (1e-4, 0.03),
    "boltzmann204": (1e-4, 0.2),
    "boltzmann204_strong": (1e-3, 0.2),
    "critical16": (1e-2, 0.7),
    "frozen16": (1e-2, 2),
    "dense22": (1e-2, 1.5),
}


@pytest.mark.parametrize("name", FIELDS)
def test_fields(name):
    model, log_z = load("fields", name), float(FIELDS[name]["log_z"])
    exact, best = fa.infer(model, method=fa.Exact(executor="compiled")), fa.most_probable(model)
    assert (
        exact.log_z == pytest.approx(log_z, abs=1e-9) and errors("fields", name, exact.marginals.values()).max() < 1e-9
    )
    assert best.optimal and best.log_weight == pytest.approx(float(FIELDS[name]["best_log_weight"]))
    assert errors("fields", name, fa.marginals(model, tau=12).values()).max() <= TARGETS[name][0]
    lower, upper = fa.log_partition_bounds(model, tau=12)
    assert lower <= log_z <= upper <= lower + TARGETS[name][1]


@pytest.mark.parametrize("name", [name for name, row in COMPETITION.items() if float(row["plain_width"]) <= 24])
def test_competition_models(name):
    model, row = load("uai2014", name), COMPETITION[name]
    assert name not in WRONGLY_PUBLISHED
    result, (low, high) = fa.infer(model, method=fa.Exact(executor="compiled")), log_z_range(row)
    assert low <= result.log_z <= high and errors("uai2014", name, result.marginals.values()).max() < 1e-5
    assert fa.most_probable(model).log_weight >= float(row["best_log_weight"]) - 1e-4


@pytest.mark.parametrize(
    "name", ["CSP_11", "DBN_11", "Grids_11", "ObjectDetection_19", "Pedigree_11", "Promedus_15", "linkage_21"]
)
def test_competition_models_within_a_width(name):
    model, row = load("uai2014", name), COMPETITION[name]
    free = [v not in model.evidence for v in model.variables]
    assert errors("uai2014", name, fa.marginals(model, tau=12).values())[free].mean() < float(row["trial_error"])
    (lower, upper), (low, high) = fa.log_partition_bounds(model, tau=12), log_z_range(row)
    assert -math.inf < lower <= high and low <= upper < math.inf
    found = fa.most_probable(model, tau=12)
    assert found.upper_bound >= found.log_weight >= float(row["best_log_weight"]) - 1e-4


def test_the_named_methods_on_the_fields():
    for name in ("biased16", "glass16"):
        model, methods = load("fields", name), (fa.LoopyBP(), fa.GeneralizedBP(), fa.ExpectationPropagation())
        baseline, *others = (
            errors("fields", name, fa.marginals(model, method=method).values()).max() for method in methods
        )
        assert max(others) < baseline
    assert fa.sample(load("fields", "glass16"), 2000, tau=12, rng=0).effective_size > 0.99 * 2000
    assert (
        max((upper - lower).max() for lower, upper in fa.marginal_bounds(load("fields", "biased16"), tau=12).values())
        < 1e-7
    )
    assert [fa.infer(load("fields", name), method=fa.Gibbs(rng=0)).converged for name in ("biased16", "frozen16")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("name", "evidence", "log_z"),
    [
        ("testfast.fg", None, 14.32823328),
        ("alarm.fg", None, -0.00019992),
        ("hoi1.fg", None, 5.53078089),
        ("zeroes1.fg", None, 2.19722458),
        ("ChestClinic.uai", "ChestClinic.evid", -2.20464166),
        ("pedigree1.uai", "pedigree1.evid", -41.29007695),
        ("c880.isc.cnf.uai", None, 18.06179974 * math.log(10)),
        ("relational_3.uai", "relational_3.uai.evid", 376.71656623 * math.log(10)),
    ],
)
def test_log_z_of_other_tools_files(name, evidence, log_z):
    assert fa.log_partition(fa.read(FORMATS / name, evidence=evidence and FORMATS / evidence)) == pytest.approx(
        log_z, abs=3e-8
    )


def test_marginals_of_a_libdai_file():
    assert fa.marginals(fa.read(FORMATS / "testfast.fg")).to_array()[[0, 1, 13], 1] == pytest.approx(
        [0.65, 0.3553, 0.09617], abs=5e-5
    )


@pytest.mark.parametrize(
    ("name", "tau", "best"),
    [
        ("bqp50_1.qubo", 12, 2098),
        ("bqp100_1.qubo", 12, 7970),
        ("bqp250_1.qubo", 12, 45607),
        ("pedigree9.uai.xz", None, -282.997),
        ("1cb6.LG.xz", 14, 132.405304),
    ],
)
def test_best_states_of_other_tools_files(name, tau, best):
    found = fa.most_probable(fa.read(FORMATS / name, maximize=name.endswith("qubo")), tau=tau)
    assert found.log_weight == pytest.approx(best, abs=5e-4) and found.upper_bound > best - 5e-4


@pytest.mark.parametrize("name", ["asia", "alarm"])
def test_bif_files_through_pgmpy(name):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    network = BIFReader(string=gzip.decompress((FORMATS / f"{name}.bif.gz").read_bytes()).decode()).get_model()
    model = fa.from_pgmpy(network)
    evidence = {model.variables[0]: model.states[model.variables[0]][0]}
    marginals = fa.marginals(model, evidence=evidence)
    for variable in model.variables[1:]:
        theirs = VariableElimination(network).query([variable], evidence, show_progress=False).values
        assert np.abs(marginals[variable] - theirs).max() < 1e-6
