import gzip

import numpy as np
import pytest
from published import DATA, needs_data

import factoralg as fa

CLEAN = """network unknown {
}
variable age {
  type discrete [ 3 ] { <5, 5-12, 12+ };
}
variable 7 {
  type discrete [ 2 ] { 1, 0 };
}
variable ill {
  type discrete [ 2 ] { yes, no };
}
probability ( age ) {
  table 0.25, 0.25, 0.5;
}
probability ( 7 ) {
  table 0.125, 0.875;
}
probability ( ill | age, 7 ) {
  (<5, 1) 0.1, 0.9;
  (5-12, 1) 0.5, 0.5;
  (12+, 1) 0.5, 0.5;
  (<5, 0) 0.3, 0.7;
  (5-12, 0) 0.5, 0.5;
  (12+, 0) 0.6, 0.4;
}
"""
HEAD = CLEAN.split("probability ( ill")[0]
DIALECTS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "one line": CLEAN.replace("\n", " "),
    "comments": "// a { note\n" + CLEAN.replace(";\n", "; // so; it }\n").replace("{ yes,", "{ /* a, b */ yes,"),
    "properties": CLEAN.replace("{\n", '{\n property position = (1, 2) ;\n property "url = http://a.b/{c};d" ;\n'),
    "spaces": HEAD + "probability (ill | age, 7) { default 0.5 0.5; (<5, 1) .1 9e-1; (<5 0) 0.3 0.7; (12+,0) 0.6 0.4 }",
    "table": HEAD + 'probability ( "ill" "age" "7" ) { table 0.1 0.3 0.5 0.5 0.5 0.6 0.9 0.7 0.5 0.5 0.5 0.4 ; }',
    "quoted": CLEAN.replace("<5", '"<5"').replace("age", '"age"').replace("[ 3 ]", "[3]"),
    "nested": CLEAN.replace("{\n}\n", "{\n", 1) + "}",
    "inches": CLEAN.replace("{\n  type", '{\n  property a = 5" ;\n  property b = " ;\n  type'),
    "bars": CLEAN.replace("| age, 7", "| age 7").replace("0.3, 0.7", "0.3 | 0.7"),
    "any state": HEAD + "probability (ill | age, 7) { (*, *) .5 .5; (<5, *) .1 .9; (<5, 0) .3 .7; (12+, 0) .6 .4; }",
    "free text": "A network, it's 5\" long; see\n" + CLEAN.replace("}\nvar", "} each variable is\nvar") + "The end.",
    "tables first": CLEAN[len(HEAD) :] + HEAD,
}


def read(tmp_path, text):
    (path := tmp_path / "m.bif").write_bytes(text.encode())
    return fa.read(path)


def tables(model):
    return {factor.scope: factor.weights.tolist() for factor in model.factors}


def test_names_and_labels_stay_text(tmp_path):
    model = read(tmp_path, CLEAN)
    assert dict(model.states) == {"age": ("<5", "5-12", "12+"), "7": ("1", "0"), "ill": ("yes", "no")}
    assert fa.marginals(model, evidence={"age": "<5"}).probability("ill", "yes") == pytest.approx(0.275)


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_reads_the_same(name, tmp_path):
    clean, other = read(tmp_path, CLEAN), read(tmp_path, DIALECTS[name])
    assert tables(other) == tables(clean) and dict(other.states) == dict(clean.states)


def test_rounded_rows_are_normalised_and_wrong_ones_are_named(tmp_path, recwarn):
    assert read(tmp_path, CLEAN.replace("0.25, 0.25, 0.5", "0.33, 0.33, 0.33")).factors[0].weights == pytest.approx(
        1 / 3
    )
    assert not recwarn
    with pytest.warns(UserWarning, match="line 22: a row of 'ill' sums to 0.9"):
        assert read(tmp_path, CLEAN.replace("0.3, 0.7", "0.3, 0.6")).factors[2].weights[0, 1].tolist() == pytest.approx(
            [1 / 3, 2 / 3]
        )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(<5, 0) 0.3, 0.7;", "", r"line 18: 'ill' has no row for \(<5, 0\)"),
        ("(<5, 0)", "(<5, 1)", "line 22: 'ill' has a second row"),
        ("(<5, 0)", "(<6, 0)", "line 22: Unknown state '<6' of 'age'"),
        ("0.3, 0.7", "0.3", "line 22: 'ill' needs 2 probabilities"),
        ("0.3, 0.7", "0,3 0,7", "line 22: .* decimal comma"),
        ("0.3, 0.7", "-0.3, 1.3", "line 22: .* negative"),
        ("0.3, 0.7", "nan, 0.7", "line 22: .* not a number"),
        ("0.3, 0.7", "1e-999, 1", "line 22: .* too small"),
        ("0.3, 0.7;", "0.3, 0.7", "line 22: .* lacks its ';'"),
        ("| age", "| aeg", "line 18: Unknown variable 'aeg'. Did you mean 'age'"),
        ("[ 3 ]", "[ 4 ]", "line 4: 'age' declares 4 states and lists 3"),
        ("yes, no", "yes, yes", "line 9: .* twice"),
        ("variable 7", "variable age", "line 6: .* declared twice"),
        ("( 7 ) {\n  table", "( 7 | ill ) {\n  default", "is its own ancestor"),
        ("probability ( 7 ) {\n  table 0.125, 0.875;\n}", "", "line 6: the variable '7' has no table"),
        ("0.6, 0.4;\n}", "0.6, 0.4;", "the file ends before"),
        ("variable 7", "/* variable 7", "line 6: a comment is never closed"),
        ("discrete [ 3 ]", "continuous", "line 4: expected 'type discrete"),
        (CLEAN, " \n", "the file is empty"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_gets_its_line_and_cause(old, new, cause, tmp_path):
    with pytest.raises(fa.InvalidInput, match=cause):
        read(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize(("parents", "error"), [(40, fa.InvalidInput), (24, fa.TooExpensive)])
def test_a_default_row_cannot_expand_past_the_limits(parents, error, tmp_path):
    names = [f"v{i}" for i in range(parents + 1)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    (path := tmp_path / "m.bif").write_text(text + f"probability ({', '.join(names)}) {{ default 0.5 0.5; }}")
    with pytest.raises(error, match="limit"):
        fa.read(path, memory="100MB")


def test_awkward_names_survive_a_round_trip(tmp_path):
    states = {"a, (b)": ("very low", "x;y", "{", " "), "property": ("table", "//", "é|")}
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 4)
    model = fa.Model([fa.Factor(["a, (b)"], [0.25] * 4), fa.Factor(list(states), rows)], states=states)
    with pytest.warns(fa.LossyFormatWarning, match="pyAgrum cannot read"):
        fa.write(model, tmp_path / "m.BIF.xz")
    again = fa.read(tmp_path / "m.BIF.xz")
    assert dict(again.states) == states and tables(again) == tables(model)


def test_only_a_bayesian_network_is_written(tmp_path):
    network, halves = read(tmp_path, CLEAN), [[0.5, 0.5]] * 2
    refused = {
        "last in exactly one": fa.families.ising(3),
        "does not sum to 1": fa.Model([fa.Factor(["a"], [1, 2])]),
        "its own ancestor": fa.Model([fa.Factor(["a", "b"], halves), fa.Factor(["b", "a"], halves)]),
        "beyond a float": fa.Model([fa.Factor.from_log(["a"], [0, -800])]),
        "evidence": network.condition({"ill": "no"}),
    }
    for cause, model in refused.items():
        with pytest.raises(fa.InvalidInput, match=cause):
            fa.write(model, tmp_path / "m.bif")
    assert (tmp_path / "m.bif").read_text() == CLEAN
    with pytest.warns(fa.LossyFormatWarning, match="become text"):
        fa.write(fa.Model([fa.Factor([0], [0.5, 0.5])]), tmp_path / "m.bif")


def test_what_pyagrum_and_pgmpy_write_and_read(tmp_path):
    pyagrum, readwrite = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.readwrite")
    network = pyagrum.fastBN("a[3]->c{x|y}<-b[4]->d")
    model, path = fa.from_pyagrum(network), tmp_path / "m.bif"
    truth = pyagrum.getPosterior(network, target="a", evs={"c": "y", "d": "0"}).toarray()

    def check(found):
        assert fa.marginals(found, evidence={"c": "y", "d": "0"})["a"] == pytest.approx(truth, abs=1e-4)

    check(model)
    pyagrum.saveBN(network, str(path))
    check(fa.read(path))
    path.write_text(str(readwrite.BIFWriter(fa.to_pgmpy(model, bayesian=True))))
    check(fa.read(path))
    fa.write(model, path)
    check(fa.from_pyagrum(pyagrum.loadBN(str(path))))


def test_a_markov_field_of_pyagrum():
    pyagrum = pytest.importorskip("pyagrum")
    field = pyagrum.fastMRF("a[3]--b{u|v}--c[4];c--d;d--a")
    engine = pyagrum.ShaferShenoyMRFInference(field)
    engine.setEvidence({"b": "v"})
    found = fa.marginals(fa.from_pyagrum(field), evidence={"b": "v"})
    assert all(found[name] == pytest.approx(engine.posterior(name).toarray()) for name in "acd")
    with pytest.raises(fa.InvalidInput, match="pyAgrum"):
        fa.from_pyagrum({})


@needs_data
@pytest.mark.parametrize("name", ["formats/alarm", "networks/hepar2", "networks/water"])
def test_public_networks_agree_with_pyagrum(name, tmp_path):
    pyagrum, path = pytest.importorskip("pyagrum"), DATA / f"{name}.bif.gz"
    (tmp_path / "m.bif").write_bytes(gzip.decompress(path.read_bytes()))
    engine = pyagrum.LazyPropagation(network := pyagrum.loadBN(str(tmp_path / "m.bif")))
    found = fa.marginals(fa.read(path))
    assert set(found) == network.names()
    assert all(row == pytest.approx(engine.posterior(name).toarray(), abs=1e-4) for name, row in found.items())


@pytest.mark.parametrize("labels", [("(0, 30]", "(30, 60]"), ("[0,1)", "[1,2]"), ("a|b", "c"), ('5"', '6"')])
def test_labels_as_other_tools_write_them(labels, tmp_path):
    first, second = labels
    text = (
        CLEAN.replace("{ 1, 0 }", f"{{ {first}, {second} }}")
        .replace(", 1)", f", {first})")
        .replace(", 0)", f", {second})")
    )
    assert (model := read(tmp_path, text)).states["7"] == labels and tables(model) == tables(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    "text", ["a", "a.b", "a-b", "_a", "12", "-1", "1a", "1.5", "a b", "<5", "12+", "é", "-a", "1e3"]
)
@pytest.mark.parametrize("is_name", [False, True])
def test_a_warning_says_when_pyagrum_cannot_read_the_file(text, is_name, tmp_path, recwarn):
    pyagrum, states = pytest.importorskip("pyagrum"), {text: ("u", "v")} if is_name else {"n": (text, "v")}
    fa.write(fa.Model([fa.Factor(list(states), [0.5, 0.5])], states=states), path := tmp_path / "m.bif")
    try:
        same = fa.from_pyagrum(pyagrum.loadBN(str(path))).states == states
    except pyagrum.GumException:
        same = False
    assert same != any("pyAgrum cannot" in str(one.message) for one in recwarn)
