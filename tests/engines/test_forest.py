"""Large trees, which are summed from their leaves, against the planned contraction of the same models."""

import numpy as np
import pytest

import factoralg as fa

COUNT, PLANNED = 2100, fa.Exact(executor="compiled")


def tree(kind, seed=0):
    rng = np.random.default_rng(seed)
    parents = (
        np.zeros(COUNT - 1, int)
        if kind == "star"
        else np.maximum(np.arange(COUNT - 1) - rng.integers(3, size=COUNT - 1), 0)
    )
    edges = rng.permutation(COUNT)[rng.permuted(np.c_[parents, 1:COUNT], axis=1)][: -5 if kind == "forest" else None]
    unary, table = rng.normal(0, 900 if kind == "strong" else 2, (COUNT, 3)), rng.normal(size=(3, 3))
    if kind == "zeros":
        table[2, 0] = table[1, 0] = -np.inf
    tables = rng.normal(size=(len(edges), 3, 3)) if kind == "own tables" else table * (700 if kind == "strong" else 1)
    return fa.Model.from_arrays(unary, edges, tables, scale=rng.normal(size=len(edges)) if kind == "scaled" else None)


@pytest.mark.parametrize("kind", ["plain", "forest", "star", "zeros", "strong", "scaled", "own tables"])
def test_a_tree_has_the_answers_of_its_planned_contraction(kind):
    model = tree(kind).condition({5: 1, 9: fa.OneOf(1, 2)})
    ours, theirs = fa.infer(model), fa.infer(model, method=PLANNED)
    assert type(ours.plan) is not type(theirs.plan) and ours.kind == "exact"
    assert ours.log_z == pytest.approx(theirs.log_z, rel=1e-12) == fa.log_partition(model)
    assert ours.marginals.flat == pytest.approx(theirs.marginals.flat, abs=1e-9)
    assert ours.factor_marginals.flat == pytest.approx(theirs.factor_marginals.flat, abs=1e-9)
    assert fa.most_probable(model).log_weight == pytest.approx(fa.most_probable(model, method=PLANNED).log_weight)


def test_its_plan_has_steps_when_they_are_asked_for():
    plan = fa.infer(tree("plain")).plan
    assert plan.width == 4 and len(plan.order) == COUNT and plan.junction_tree.cliques and plan.steps


def test_impossible_evidence_on_a_chain():
    chain = fa.Model.from_arrays(np.zeros((COUNT, 2)), np.c_[: COUNT - 1, 1:COUNT], [[0, 0], [-np.inf, 0]])
    assert fa.log_partition(chain) == pytest.approx(np.log(COUNT + 1))
    assert fa.log_partition(chain := chain.condition({0: 1, COUNT - 1: 0})) == -np.inf
    for ask in (fa.marginals, fa.most_probable):
        with pytest.raises(fa.ImpossibleEvidence):
            ask(chain)


def test_a_long_chain_of_many_states_never_writes_its_table_out():
    chain = fa.Model.from_arrays(np.zeros((COUNT, 50)), np.c_[: COUNT - 1, 1:COUNT], np.eye(50))
    assert fa.marginals(chain, memory="6MB")[7] == pytest.approx(1 / 50)
