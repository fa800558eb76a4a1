"""DIMACS files, and the counts of their solutions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from kinds import on_edges, ones_in
from published import DATA, needs_data
from ruled import TREES, clauses_of, fault_tree

import factoralg as fa

CLEAN = "p cnf 7 3\n1 -2 0\n2 3 -4 5 6 0\n-1 0\n"
FORMS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "satlib": "c a comment\nc independent sets\np cnf 7  3 \n 1 -2 0\n2 3 -4 5 6 0\n-1 0\n%\n0\n\n",
    "spanning lines": "p\tcnf 7 3\n1\n-2 0 2 3\nc here too\n-4 5 6 0 -1",
    "repeats": "p cnf 7 4\n1 -2 1 0\n2 3 -4 5 6 0\n-1 0\n7 -7 0\n",
    "all shown": "c t pmc\nc p show 1 2 3 0\nc p show 4 5 6 7 0\n" + CLEAN,
    "all independent": CLEAN + "c ind 7 6 5 4 3 2 1 0\nc MUST MULTIPLY BY 2**0\n",
    "prose": "c weights are all alike\nc---- 1 0\ncreated in 2020\n" + CLEAN,
    "weights of one": "c t wmc\nc p weight 1 1.0 0\nc p weight -1 2/2 0\n" + CLEAN,
}


def read(tmp_path, text):
    (path := tmp_path / "f.cnf").write_bytes(text.encode())
    return fa.read(path)


@pytest.mark.parametrize("text", [CLEAN, *FORMS.values()], ids=["clean", *FORMS])
def test_every_form_has_the_same_count(text, tmp_path):
    assert fa.partition_function(model := read(tmp_path, text)) == 30 and model.variables == tuple(range(1, 8))


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (CLEAN + "c p weight 7 0.25 0\nc p weight -7 0.5 0\nc p weight -1 3 0\nc p weight 1 1 0\n", Fraction(135, 4)),
        ("p cnf 2 1\nc weights 0.3 0.7 0.6 0.4\n1 2 0\n", Fraction(18, 25)),
        ("p cnf 1 0\nc p weight 1 1/3 0\nc p weight -1 1/7 0\n", Fraction(10, 21)),
        ("p cnf 1 1\nc p weight 1 9007199254740993 0\nc p weight -1 1 0\n1 0\n", 9007199254740993),
        ("p cnf 1 0\n%\n0\nc p weight 1 1E-400 0\nc p weight -1 0 0\n", Fraction(1, 10**400)),
    ],
)
def test_weights_are_exact(text, count, tmp_path):
    model = read(tmp_path, text)
    assert fa.partition_function(model) == count
    assert fa.log_partition(model) == pytest.approx(math.log(count.numerator) - math.log(count.denominator))
    fa.write(model, tmp_path / "f.json")
    assert fa.partition_function(fa.read(tmp_path / "f.json")) == count


def test_a_formula_may_be_named_wcnf(tmp_path):
    (path := tmp_path / "f.wcnf").write_text(CLEAN)
    assert fa.partition_function(fa.read(path)) == 30


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c p show 1 2 0\n" + CLEAN, "line 1: .* projected"),
        (CLEAN + "c ind 1 2 0\n", "line 5: .* projected"),
        (CLEAN.replace("-4", "-8"), "line 3: the literal -8 is out of range"),
        (CLEAN.replace("-1 0\n", ""), "declares 3 clauses, but the file has 2"),
        (CLEAN.replace("cnf", "wcnf"), "line 1: .* not 'p wcnf"),
        (CLEAN + "w 1 0.5\n", "line 5: .*c p weight"),
        (CLEAN + "c p weight 1 -0.5 0\n", "line 5: .* negative"),
        (CLEAN + "c p weight -1 0.25 0\n", "line 5: .*Add the line 'c p weight 1 3/4 0'"),
        (CLEAN + "c p weight 1 1e999999999 0\n", "line 5: the weight"),
        (CLEAN + "c p distribution 0.2 0.3 0.5\n", "line 5: 'c p distribution.* may change the count"),
        (CLEAN + "cr 1 2 0\n", "line 5: 'cr 1 2 0' may change the count"),
        (CLEAN + "c MUST MULTIPLY BY 2**3\n", "line 5: .* may change the count"),
        (CLEAN + "c weights 0.5 0.5\n", "line 5: .* needs 14 numbers"),
        (CLEAN + "%\n0\n2 0\n", "line 7: .* follows"),
        ("p cnf 99999999999 0", "limits"),
        ("", "no line 'p cnf"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(text, cause, tmp_path):
    with pytest.raises(fa.InvalidInput, match=cause):
        read(tmp_path, text)


@settings(max_examples=5 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_resolving_a_circuit_keeps_its_count(seed):
    rng, clauses = np.random.default_rng(seed), []
    for out in range(4, 11):
        a, b = rng.permutation(out)[:2].tolist()
        for x, y, z in itertools.product((0, 1), repeat=3):
            clauses += [{a: 1 - x, b: 1 - y, out: 1 - z}] * bool(z != [x & y, x ^ y, x | 1 - y][out % 3])
    clauses = [clause for clause in clauses if rng.random() > 0.03]
    clauses += [{v: int(rng.integers(2)) for v in rng.permutation(11)[: rng.integers(1, 5)].tolist()} for _ in range(2)]
    states = np.array(list(itertools.product((0, 1), repeat=11)))
    satisfied = np.all([(states[:, list(own)] == list(own.values())).any(axis=1) for own in clauses], axis=0)
    model = fa.Model([*map(fa.Clause, clauses), fa.Factor([6], [1, 3])], variables=range(11))
    count = int(satisfied @ (1 + 2 * states[:, 6]))
    assert fa.partition_function(model) == count and math.exp(fa.log_partition(model)) == pytest.approx(count)


@needs_data
def test_a_circuit_is_counted_within_a_small_width(tmp_path):
    tables = fa.read(DATA / "formats/c880.isc.cnf.uai")
    for model in (tables, read(tmp_path, clauses_of(tables))):
        found = fa.log_partition(model, tau=12)
        assert found.error == 0 and found == pytest.approx(60 * math.log(2)) and fa.partition_function(model) == 2**60


def test_dimers_are_counted_by_residues():
    assert fa.partition_function(on_edges(14, lambda _, scope: 1 * (ones_in(scope) == 1))) == 112202208776036178000000
    huge = fa.Model([fa.Factor(f.scope, np.full(f.shape, 10**20)) for f in fa.families.spin_glass(13).factors])
    assert fa.partition_function(huge) == 2**169 * 10 ** (20 * len(huge.factors))


@needs_data
@pytest.mark.parametrize("name", ["baobab1", "das9601"])
def test_fault_trees(name):
    model, top = fault_tree(DATA / f"trees/{name}.xml.xz", np.random.default_rng(0))
    assert fa.probability(model, {top: 1}) == pytest.approx(TREES[name], rel=1e-9)
