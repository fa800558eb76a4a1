"""Building, differentiating and fitting."""

import numpy as np
from report import fastest, header, main, row, timed

import factoralg as fa

from lattices import lattice  # isort: skip


def arrays():
    """Model.from_arrays on a three-state grid with a million edges"""
    edges, unary = lattice(708, 708), np.zeros((708**2, 3))
    header("Edges", "Seconds")
    row(f"{len(edges):,}", fastest(lambda: fa.Model.from_arrays(unary, edges, np.eye(3)), 3))


def training():
    """log Z and its gradient for a batch of a CRF's log weights, beside torch's autodiff through opt_einsum"""
    import opt_einsum
    import torch

    header("Grid", "States", "Batch", "Seconds", "Times faster")
    for sides, states, batch in [((1, 50), 10, 32), ((6, 6), 3, 32), ((10, 10), 2, 16)]:
        engine = fa.compile(fa.families.potts(*sides, states=states))
        factors, function = engine.model.factors, engine.differentiable("torch")
        logs = torch.tensor(np.random.default_rng(0).normal(size=(batch, len(engine.log_weights))), requires_grad=True)
        terms = ["".join(opt_einsum.get_symbol(v + 1) for v in factor.scope) for factor in factors]
        path = opt_einsum.contract_path(",".join(terms) + "->", *(f.shape for f in factors), shapes=True)[0]
        shapes = [(batch, *factor.shape) for factor in factors]
        expression = opt_einsum.contract_expression(",".join(f"a{t}" for t in terms) + "->a", *shapes, optimize=path)

        def einsum(logs):
            tables = logs.exp().split([factor.weights.size for factor in factors], dim=1)
            return expression(*map(torch.reshape, tables, shapes), backend="torch").log()

        def step(log_z):
            return torch.autograd.grad(log_z(logs).sum(), logs)[0]

        assert torch.allclose(step(function), step(einsum), atol=1e-9)
        seconds = fastest(lambda: step(function), 9)
        row("×".join(map(str, sides)), states, batch, seconds, fastest(lambda: step(einsum), 9) / seconds)


def missing():
    """a fit of a field and a coupling to 1,000 rows, with 5% of the values missing and with none"""
    header("Grid", "Complete, s", "With gaps, s", "Ratio")
    for side in (4, 8, 12):
        spins, rng = fa.spins(side**2), np.random.default_rng(0)
        features = {"field": sum(spins), "coupling": sum(spins[a] * spins[b] for a, b in lattice(side, side))}
        truth = fa.Model.from_log_potential(0.1 * features["field"] + 0.3 * features["coupling"])
        rows = np.asarray(fa.sample(truth, 1000, rng=rng), float)
        gaps = np.where(rng.random(rows.shape) < 0.05, np.nan, rows)
        whole, holed = (fastest(lambda: fa.fit(features, data), 3) for data in (rows, gaps))
        row(f"{side}×{side}", whole, holed, holed / whole)


def hidden():
    """the coupling of a three-state Potts field from one 40×40 image with Gaussian noise, at tau=10"""
    header("Coupling", "Estimate", "Standard error", "Seconds")
    for seed, coupling in enumerate((0.5, 0.8, 0.95)):
        field, rng = fa.families.potts(40, coupling=coupling), np.random.default_rng(seed)
        labels = np.asarray(fa.sample(field, 1, method=fa.Gibbs(chains=1), rng=rng))[0]
        seen = np.exp(-(((labels + rng.normal(0, 0.5, 1600))[:, None] - np.arange(3)) ** 2) / 0.5)
        image = dict(enumerate(map(fa.Likelihood, seen)))
        seconds, found = timed(lambda: fa.fit({"coupling": fa.families.potts(40)}, [image], tau=10))
        row(coupling, found.parameters["coupling"], found.standard_errors["coupling"], seconds)


if __name__ == "__main__":
    main(arrays, training, missing, hidden)
