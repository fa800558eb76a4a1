"""XMLBIF 0.3, as JavaBayes, Weka, pgmpy and pyAgrum write it."""

from pathlib import Path

from factoralg.algebra.model import Model
from factoralg.formats.bayesian.nodes import Nodes
from factoralg.formats.bayesian.trees import xml_tree
from factoralg.runtime.limits import Limits


def read_model(path: Path, limits: Limits) -> Model:
    nodes = Nodes(path, limits)
    root = xml_tree(path, limits)
    if root.tag != "bif":
        advice = "; GeNIe's files have the format 'xdsl'" * (root.tag == "smile")
        raise root.error(f"XMLBIF starts with <BIF>, not <{root.tag[:40]}>{advice}")
    network = root.one("network", "the file")
    for part in network.children:
        if part.tag not in ("name", "property", "variable", "definition"):
            raise part.error(f"<{part.tag[:40].upper()}> is no part of a network in XMLBIF 0.3")
    for variable in network.every("variable"):
        name = variable.one("name", "a variable").text.strip()
        if (kind := variable.attributes.get("type", "nature")).lower() != "nature":
            raise variable.error(f"{name!r} is of the type {kind[:40]!r}, and only 'nature' variables are read")
        nodes.declare(name, [outcome.text.strip() for outcome in variable.every("outcome")], variable.line)
    for definition in network.every("definition"):
        child = definition.one("for", "a definition").text.strip()
        shape = nodes.begin_table(child, [given.text.strip() for given in definition.every("given")], definition.line)
        table = definition.one("table", f"the definition of {child!r}")
        nodes.end_table(*nodes.listed_table(child, shape, table.text, table.line))
    return nodes.model()
