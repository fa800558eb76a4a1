"""Small inputs that stand for huge ones, and memory= on every method."""

import gzip
import json
import resource
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from oracle import exported_methods
from questions import TIMED

import factoralg as fa
from factoralg.formats import tokens

pytestmark = pytest.mark.filterwarnings("ignore::factoralg.ConvergenceWarning")


def polynomial_file(count, terms):
    polynomial = {"role": "energy", "beta": 1, "spins": False, "terms": terms}
    parts = {"format": "factoralg-model", "version": 1, "variables": list(range(count)), "states": [2] * count}
    return json.dumps(parts | {"polynomial": polynomial})


def nested(wrap, tree=2):
    for _ in range(12):
        tree = wrap(tree)
    return polynomial_file(1, [[[0], {"sympy": tree}]])


BOMBS = {
    "terms.json --tau 8": polynomial_file(56, [[list(range(k, k + 26)), 1] for k in range(30)]),
    "states.uai --memory 100MB": "MARKOV 8" + " 16777216" * 8 + " 0",
    "states.uai": "MARKOV 8" + " 16777216" * 8 + " 0",
    "empty.fg --memory 100MB": f"1 27 {' '.join(map(str, range(27)))} {'2 ' * 27} 0",
    "free.qubo --memory 100MB": "p qubo 0 10000000 0 0",
    "power.json": nested(lambda tree: ["Pow", tree, 10]),
    "exp.json": nested(lambda tree: ["exp", tree]),
    "log.json": polynomial_file(1, [[[0], {"sympy": ["exp", ["Mul", 10**12, ["log", 3]]]}]]),
}


@pytest.mark.parametrize("line", BOMBS)
def test_the_command_refuses_and_names_the_limit(line, tmp_path):
    (tmp_path / line.split()[0]).write_text(BOMBS[line])
    done = subprocess.run(
        [sys.executable, "-m", "factoralg", "infer", *line.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (6_000_000 << 10,) * 2),
    )
    assert done.returncode == 2 and "limit" in done.stderr and "ran into" not in done.stderr


def test_a_file_is_read_no_further_than_its_first_surplus_token(tmp_path):
    whole = gzip.compress(b"MARKOV 1 2 0\n" + b"0 " * 2_000_000)
    (tmp_path / "m.uai.gz").write_bytes(whole[:-100])  # reading to the end would find it cut short
    with pytest.raises(fa.InvalidInput, match="line 2: unexpected extra content"):
        fa.read(tmp_path / "m.uai.gz")


@pytest.mark.parametrize("size", range(8, 20))
def test_words_comments_and_lines_survive_any_chunk_boundary(size, tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "_CHUNK", size)
    text = "c a long comment 1 2 3 4 5 6 7 8 9\nMARKOV 2 2 2 # 1 2 3 4 5 6 7 8 9\n1 2 0 1\n\n  c x\n4 0.125 2 3.5 {}"
    (tmp_path / "m.uai").write_text(text.format(4))
    assert fa.read(tmp_path / "m.uai").factors[0].weights.ravel().tolist() == [0.125, 2, 3.5, 4]
    (tmp_path / "m.uai").write_text(text.format(-4))
    with pytest.raises(fa.InvalidInput, match="line 6: the weight '-4'"):
        fa.read(tmp_path / "m.uai")


def peak_unless_refused(work):
    tracemalloc.start()
    with suppress(fa.TooExpensive, fa.InvalidInput):
        work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("method", list(exported_methods([6])), ids=repr)
def test_memory_is_held_or_refused(method):
    for question in (fa.infer, fa.most_probable, lambda model, **options: fa.sample(model, 100_000, **options)):
        for rows, columns in ((4, 5), (40, 40)):
            model = fa.families.spin_glass(rows, columns)
            with suppress(fa.TooExpensive, fa.InvalidInput):  # what is imported or compiled does not count
                question(fa.families.spin_glass(rows, columns), method=method, memory="1MB")
            assert peak_unless_refused(lambda q=question, m=model: q(m, method=method, memory="1MB")) < 1e6 + (5 << 20)


@pytest.mark.parametrize("name", TIMED)
@pytest.mark.parametrize(("side", "options"), [(17, {}), (30, {"tau": 8})], ids=["exact", "tau"])
def test_every_question_is_answered_within_its_memory(name, side, options):
    if side == 30 and name in ("marginal_bounds", "probability_bounds of a sum"):
        side = 10  # they take many passes
    memory = 100e6 if name == "sample" else 45e6 if "ariance" in name else 25e6 if options or "sum" in name else 5e6
    TIMED[name](fa.families.spin_glass(side - 1), memory=memory, **options)  # what is imported does not count
    model = fa.families.spin_glass(side)
    tracemalloc.start()
    try:
        TIMED[name](model, memory=memory, **options)
        assert tracemalloc.get_traced_memory()[1] < memory + (5 << 20)
    finally:
        tracemalloc.stop()


def test_counts_and_temperatures_keep_to_the_memory():
    chain = fa.Model.from_arrays(np.zeros((3000, 2)), np.c_[:2999, 1:3000], np.eye(2))
    count = partial(fa.density_of_states, chain, lowest=1, memory="10MB")
    assert count() == {-2999: 2} and peak_unless_refused(count) < 15e6
    with pytest.raises(fa.TooExpensive, match="memory limit"):
        fa.infer(chain, method=fa.PopulationAnnealing(32, temperatures=10**9), memory="50MB")


def test_a_refusal_and_the_plan_agree():
    model = fa.families.spin_glass(40)
    with pytest.raises(fa.TooExpensive) as caught:
        fa.infer(model)
    assert caught.value.peak_bytes == fa.plan(model).peak_bytes


def test_many_states_and_wide_rules_keep_to_the_memory():
    rng = np.random.default_rng(0)
    rows = [{"a": k, "b": k % 2} for k in range(3000)] + [{"b": 1}]
    star = fa.Model([fa.Factor(["hub", v], rng.random((800, 2))) for v in range(12)])
    plain, counted = fa.Model(variables=range(20)), fa.Model([fa.Count(range(20), np.arange(1, 22))])
    for work, most in [
        (partial(fa.fit_tables, {"b": ["a"]}, rows, memory="50MB"), 50e6),
        (partial(fa.mutual_information, star, "hub", memory="10MB"), 10e6),
    ]:
        work()  # what is imported or compiled does not count
        assert peak_unless_refused(work) < most
    assert peak_unless_refused(partial(fa.kl_divergence, plain, counted, memory="2MB")) < 2e6
