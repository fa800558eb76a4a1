"""Hugin's, GeNIe's and other tools' Bayesian networks, which pyAgrum parses for us."""

from pathlib import Path
from tempfile import TemporaryDirectory

from factoralg.algebra.model import Model
from factoralg.errors import InvalidInput
from factoralg.formats.libraries import from_pyagrum
from factoralg.formats.tokens import read_text
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load

# pyAgrum's own extension for each. It would unpickle a .pkl, so it only ever sees a copy that we have named.
EXTENSIONS = {"net": "net", "xdsl": "xdsl", "bifxml": "bifxml", "xmlbif": "bifxml", "dsl": "dsl"}


def read_model(path: Path, kind: str, limits: Limits) -> Model:
    pyagrum, text = load("pyagrum", "pyagrum"), read_text(path, limits, " ,")
    if not text.strip():
        raise InvalidInput(f"{path}, line 1: the file is empty.")
    with TemporaryDirectory() as folder:
        (copy := Path(folder, f"network.{EXTENSIONS[kind]}")).write_text(text.lstrip(), encoding="utf-8")
        try:
            network = pyagrum.loadBN(str(copy))
        except (pyagrum.GumException, RuntimeError, ValueError, IndexError) as error:
            cause = " ".join(str(error).replace(str(copy), path.name).split())[:300].rstrip(".")
            raise InvalidInput(f"{path}: pyAgrum cannot read this as a .{kind} file: {cause}.") from None
    if not network.size():
        raise InvalidInput(f"{path}: pyAgrum finds no variable in this .{kind} file.")
    limits.require_input(sum(network.cpt(node).domainSize() for node in network.nodes()), network.size(), str(path))
    try:
        return from_pyagrum(network)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
