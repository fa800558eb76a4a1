"""CSV files of cases, as people save them."""

import csv
import io

import numpy as np
import pytest
from typer.testing import CliRunner

import factoralg as fa
from factoralg.cli.commands import app

STATES = {"rain": ("false", "true"), "wet": ("None", "1.0")}
NETWORK = fa.Model([fa.Factor("rain", [0.8, 0.2]), fa.Factor(("rain", "wet"), [[0.9, 0.1], [0, 1]])], states=STATES)
CLEAN = 'id,rain,wet\n=1+1,,1.0\n"a,é",true,None\n007,,\n'


@pytest.fixture
def run(tmp_path):
    fa.write(NETWORK, tmp_path / "net.json")

    def ran(text, *words, encoding="utf-8"):
        (tmp_path / "in.csv").write_bytes(text.encode(encoding))
        words = words or ("infer", "net.json", "--cases", "in.csv", "--target", "rain", "--keep", "id")
        return CliRunner().invoke(
            app, [str(tmp_path / w) if w.endswith((".json", ".csv")) else w for w in words], catch_exceptions=False
        )

    return ran


def test_each_case_gets_a_row_and_an_impossible_one_stops_nothing(run):
    found = run(CLEAN)
    header, first, impossible, blank = csv.reader(io.StringIO(found.stdout))
    assert header == ["id", "rain=false", "rain=true"] and impossible == ["a,é", "", ""]
    assert first[0] == "'=1+1" and float(first[2]) == pytest.approx(0.2 / 0.28)
    assert (
        blank[0] == "007"
        and float(blank[2]) == pytest.approx(0.2)
        and "line 3: this case is impossible" in found.stderr
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n") + ",,,,\n,,,,\n",
        "\n" + CLEAN.replace("\n", "\n\n").rstrip(),
        CLEAN.replace("true", "TRUE").replace("1.0", "1"),
        CLEAN.replace(",rain,", ", Rain ,").replace("None", " None "),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same(run, text):
    assert run(text).stdout == run(CLEAN).stdout


@pytest.mark.parametrize(
    "text, encoding, cause",
    [
        (CLEAN.replace(",", ";"), "utf-8", "semicolons"),
        (CLEAN, "utf-16", "not UTF-8"),
        (CLEAN, "cp1252", "not UTF-8"),
        (CLEAN + "8,maybe,\n", "utf-8", "line 5: .*'maybe'"),
        (CLEAN + "8,true\n", "utf-8", "line 5: there are 2 cells"),
        (CLEAN + '8,"true,\n', "utf-8", "line 5: this is not valid CSV"),
        ("id,rain,rain\n", "utf-8", "two columns"),
        ("rain\n", "utf-8", "'id'"),
        ("", "utf-8", "must be a header"),
    ],
)
def test_any_other_gets_a_message_that_names_the_cause(run, text, encoding, cause):
    with pytest.raises(fa.InvalidInput, match=cause):
        run(text, encoding=encoding)


def test_kept_text_is_unchanged(run):
    text = "two\nlines\u00a0\U0001f468\u200d\U0001f527"
    assert list(csv.reader(io.StringIO(run(f'id,rain\n"{text}",\n').stdout)))[1][0] == text


def test_a_column_that_is_left_out_is_named(run):
    with pytest.warns(UserWarning, match="'wett'.*'wet'"):
        run("id,rain,wett\n1,true,None\n")


def test_a_network_is_fitted_to_cases(run, tmp_path):
    text = "rain,wet\n" + "true,1.0\n" * 6 + "false,\n" * 2
    assert "8" in run(text, "fit", "net.json", "in.csv", "out.json", "--confidence", "2", "--fixed", "wet").stdout
    learned = fa.read(tmp_path / "out.json")
    assert np.asarray(learned.factors[0]) == pytest.approx([0.36, 0.64]) and learned.states == NETWORK.states
    with pytest.raises(fa.ImpossibleEvidence, match="line 10"):
        run(text + "true,None\n", "fit", "net.json", "in.csv", "out.json", "--fixed", "wet")
