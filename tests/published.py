"""Public models with known answers, read in place from `shared/data` beside the checkout."""

import csv
from pathlib import Path

import numpy as np
import pytest

import factoralg as fa

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public models are not in ../shared/data")
# Its published log Z and marginals leave out states that have positive weight under its own tables.
WRONGLY_PUBLISHED = {"linkage_15"}


def answers(folder):
    if not DATA.is_dir():
        return {}
    with open(DATA / folder / "answers.csv") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def files(folder, name):
    """The model, its evidence if it has any, and its marginals."""
    found = list((DATA / folder).glob(f"{name}.*"))
    evidence, marginals = (next((path for path in found if path.suffix == end), None) for end in (".evid", ".MAR"))
    return next(path for path in found if path not in (evidence, marginals)), evidence, marginals


def load(folder, name):
    path, evidence, _ = files(folder, name)
    return fa.read(path, evidence=evidence)


def parse_marginals(text):
    words = iter(text.split()[1:])
    return [np.array([float(next(words)) for _ in range(int(next(words)))]) for _ in range(int(next(words)))]


def errors(folder, name, marginals):
    """For each variable, the largest error in a state's probability."""
    truth = parse_marginals(files(folder, name)[2].read_text())
    return np.array([np.abs(mine - theirs).max() for mine, theirs in zip(marginals, truth, strict=True)])


def log_z_range(row):
    """The natural logs that round to the published log10 Z."""
    half = 0.5 * 10.0 ** -max(
        len(row["log10_z"].partition(".")[2]), 6 - len(row["log10_z"].lstrip("-").partition(".")[0])
    )
    return np.log(10) * (float(row["log10_z"]) + np.array([-half, half]))
