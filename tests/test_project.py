"""The package as users get it: its layers, its manual, its examples and its installs."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import factoralg as fa

ROOT = Path(__file__).resolve().parents[1]
LAYERS = """text errors runtime algebra planning execution methods queries formats families learning comparison plots
testing cli"""
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def test_imports_point_up_the_layers():
    layers = LAYERS.split()
    for path in ROOT.glob("factoralg/**/[a-z]*.py"):
        own = layers.index(path.relative_to(ROOT).parts[1].removesuffix(".py"))
        used = re.findall(r"(?m)^\s*(?:from|import) factoralg\.(\w+)", path.read_text())
        assert max(map(layers.index, used), default=0) <= own, path


def test_importing_and_a_small_job_load_nothing_heavy():
    program = """if True:
        import sys
        from factoralg import *
        infer(read(sys.argv[1]))
        print(*{"numba", "sympy", "scipy", "matplotlib", "distributed", "pandas", "hypothesis"} & set(sys.modules))
    """
    assert python("-c", program, ROOT / "examples/ring.uai").split() == []


def test_every_public_name_is_typed_and_documented():
    stub = ast.parse((ROOT / "factoralg/__init__.pyi").read_text()).body
    assert (
        sorted(name.name for line in stub[:-1] for name in line.names) == fa.__all__ == ast.literal_eval(stub[-1].value)
    )
    reference = (ROOT / "docs/api.md").read_text()
    assert [
        name for name in fa.__all__ if not re.search(rf"`{name}[`(]", reference) or not getattr(fa, name).__doc__
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, scope = page.read_text(), {}
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(code, scope)
    for line in re.findall(r"(?m)^\$ (factoralg .*)", text):
        python("-m", *shlex.split(line))
    assert [link for link in re.findall(r"\]\(([\w./-]+)[#)]", text) if not (page.parent / link).exists()] == []


def test_the_short_examples():
    assert "add up" in python(ROOT / "examples/theorem.py")
    before, after = re.search(r"(\d+) before, (\d+) after", python(ROOT / "examples/denoise.py")).groups()
    assert int(after) < int(before) / 2
    assert float(python(ROOT / "examples/choose_tau.py").split()[-1].rstrip(".")) < 0.01


def test_the_thesis_script(tmp_path):
    assert "EdgeDeletion(ranking=fill-in)" in python(ROOT / "examples/thesis.py", tmp_path, "ising5")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ising5-deletion.png", "ising5.csv", "ising5.png"]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout_with_nowhere_to_write(route, tmp_path):
    source, target = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "factoralg", source / "factoralg", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
    if route == "wheel":
        python("-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, source)
    else:
        for line in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm copy"):
            subprocess.run(["git", *line.split()], cwd=source, check=True)
    python(
        "-m",
        "pip",
        "install",
        *offline,
        "--no-compile",
        "--target",
        target,
        next(tmp_path.glob("*.whl"), f"git+{source.as_uri()}"),
    )

    # A file in the place of each cache folder stops even root from writing there.
    for folder in target.glob("factoralg/**/"):
        (folder / "__pycache__").touch()
    nowhere = str(target / "factoralg" / "__pycache__")
    environment = (
        os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), nowhere) | {"PYTHONPATH": str(target)}
    )
    found = json.loads(
        python(target / "bin/factoralg", "infer", ROOT / "examples/ring.uai", "--json", cwd=tmp_path, env=environment)
    )
    assert found["log_z"] == pytest.approx(fa.log_partition(fa.read(ROOT / "examples/ring.uai")))
    program = (
        "import factoralg as fa; print(fa.__file__, fa.infer(fa.families.ising(2), method=fa.Gibbs(rng=0)).converged)"
    )
    assert python("-c", program, cwd=tmp_path, env=environment).split() == [
        str(target / "factoralg/__init__.py"),
        "True",
    ]


def test_fresh_and_cached_kernels_give_the_same_bits(tmp_path):
    program = """if True:
        import factoralg as fa
        method = fa.Truncated(9, projection="probabilities", passes=2)
        print(fa.marginals(fa.families.spin_glass(12), method=method).to_array().tobytes().hex())
    """
    fresh, cached = (python("-c", program, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}) for _ in range(2))
    assert fresh == cached and any(tmp_path.iterdir())
