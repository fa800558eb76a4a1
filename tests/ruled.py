"""Models with rules, for the tests and the benchmarks."""

import itertools
import lzma
import math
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


def weight(rule, on, states):
    """`on` has 0 or 1 for each variable of the scope."""
    match rule:
        case fa.Parity():
            return int(sum(on) % 2 == rule.odd)
        case fa.Clause():
            return int(any(states[name][bit] == label for (name, label), bit in zip(rule.literals.items(), on)))
        case fa.Count():
            return rule.weights[sum(on)]
        case fa.Gate():
            return int((sum(on[:-1]) >= rule.at_least) == on[-1])
        case fa.NoisyOr():
            off = (1 - rule.leak) * math.prod(1 - p * bit for p, bit in zip(rule.parents.values(), on))
            return 1 - off if on[-1] else off
    return int(rule.polynomial(dict(zip(rule.scope, on))) >= rule.threshold)


def dense(model):
    def table(part):
        if isinstance(part, fa.Factor):
            return part
        rows = itertools.product((0, 1), repeat=len(part.scope))
        values = np.array([weight(part, on, model.states) for on in rows], object)
        return fa.Factor(part.scope, values.reshape([2] * len(part.scope)))

    return fa.Model(map(table, model.factors), states=model.states, variables=model.variables).condition(model.evidence)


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


def unobserved_findings(rng, causes, findings, parents, observed):
    """The priors and then the noisy-ors, of which the first few are on."""
    parts = [fa.Factor([v], [1 - prior, prior]) for v, prior in enumerate(rng.uniform(1e-3, 0.02, causes))]
    for k in range(findings):
        strengths = zip(rng.permutation(causes)[:parents].tolist(), rng.uniform(0.05, 0.9, parents).tolist())
        parts.append(fa.NoisyOr(causes + k, dict(strengths), 0.01))
    return fa.Model(parts).condition(dict.fromkeys(range(causes, causes + observed), 1))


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
