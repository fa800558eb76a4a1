"""Models with rules, for the tests and the benchmarks."""

import lzma
from xml.etree import ElementTree

import numpy as np

import factoralg as fa

# The probability of each public fault tree's top event.
TREES = {
    "baobab1": 1.0170807783837e-4,
    "das9601": 4.234402887369e-3,
    "edfpa15o": 0.362955915219753,
    "jbd9601": 0.755090615056510,
    "edf9204": 0.525374288467506,
    "edf9203": 0.599589097665552,
}


def exactly(names, count):
    return fa.Count(names, np.arange(len(names) + 1) == count)


def diagnosis(rng, diseases, findings, parents):
    """All the findings are on. Also returns the priors, the causes by finding and disease, and the leaks."""
    priors, leaks, causes = (
        rng.uniform(1e-4, 0.02, diseases),
        rng.uniform(1e-3, 0.02, findings),
        np.zeros((findings, diseases)),
    )
    parts = [fa.Factor([v], [1 - prior, prior]) for v, prior in enumerate(priors)]
    for k, row in enumerate(causes):
        chosen = rng.permutation(diseases)[:parents]
        row[chosen] = rng.uniform(0.05, 0.9, parents)
        parts.append(fa.NoisyOr(diseases + k, dict(zip(chosen.tolist(), row[chosen].tolist())), leaks[k]))
    model = fa.Model([parts[i] for i in rng.permutation(len(parts))])
    return model.condition(dict.fromkeys(range(diseases, diseases + findings), 1)), priors, causes, leaks


def permutations(matrix):
    """Its Z is the permanent."""
    cells = np.arange(matrix.size).reshape(matrix.shape)
    weights = [fa.Factor([v], [1, entry]) for v, entry in enumerate(matrix.ravel().tolist())]
    return fa.Model(weights + [exactly(line.tolist(), 1) for line in (*cells, *cells.T)])


def fault_tree(path, rng):
    """From Open-PSA XML, with the arguments shuffled: the model, and its top event."""
    root, parts, used = ElementTree.fromstring(lzma.decompress(path.read_bytes())), [], set()
    waiting = [(gate.get("name"), gate[-1]) for gate in root.iter("define-gate")]
    for name, formula in waiting:  # it grows by the formulas that have no name
        inputs = []
        for argument in formula if len(formula) else [formula]:
            inputs.append(argument.get("name") or f"{name}.{len(inputs)}")
            waiting += [] if argument.get("name") else [(inputs[-1], argument)]
        used.update(inputs := rng.permutation(list(dict.fromkeys(inputs))).tolist())
        if formula.tag in ("not", "xor"):
            parts.append(fa.Parity([*inputs, name], odd=formula.tag == "not"))
        else:
            parts.append(fa.Gate(name, inputs, len(inputs) if formula.tag == "and" else int(formula.get("min", 1))))
    for event in root.iter("define-basic-event"):
        chance = float(event.find("float").get("value"))
        parts.append(fa.Factor([event.get("name")], [1 - chance, chance]))
    [top] = {name for name, _ in waiting} - used
    return fa.Model([parts[i] for i in rng.permutation(len(parts))]), top


def clauses_of(model):
    """The DIMACS text of a model whose tables each forbid some states."""
    rows = [
        " ".join(str(-(v + 1) if on else v + 1) for v, on in zip(factor.scope, zero)) + " 0"
        for factor in model.factors
        for zero in np.argwhere(factor.weights == 0)
    ]
    return "\n".join([f"p cnf {len(model.variables)} {len(rows)}", *rows])
