"""Which symptoms go together? A sparse Ising network from made-up yes/no answers, some of them left blank."""

import itertools

import numpy as np

import factoralg as fa

ITEMS = "worry restless tense irritable sleep tired focus appetite sad interest guilt slow"
item, rng = dict(zip(ITEMS.split(), fa.spins(ITEMS))), np.random.default_rng(0)
LINKS = {
    ("worry", "restless"): 0.5,
    ("worry", "tense"): 0.6,
    ("restless", "irritable"): 0.4,
    ("tense", "sleep"): 0.4,
    ("sleep", "tired"): 0.7,
    ("tired", "focus"): 0.4,
    ("appetite", "sad"): 0.35,
    ("sad", "interest"): 0.7,
    ("sad", "guilt"): 0.5,
    ("restless", "slow"): -0.4,
}
truth = sum(weight * item[a] * item[b] for (a, b), weight in LINKS.items()) - 0.1 * sum(item.values())
draws = fa.sample(fa.Model.from_log_potential(truth), 3000, rng=rng)
answers = np.where(rng.random((3000, len(item))) < 0.02, np.nan, np.asarray(draws))

# The penalty picks links among all pairs, and leaves the fields free. It also shrinks the links, so each choice is
# fitted again without it, and judged by the extended BIC (Chen and Chen, 2008).
pairs = {(a, b): item[a] * item[b] for a, b in itertools.combinations(item, 2)}
options, sparse, scored = {"data": answers, "variables": draws.variables}, None, {}
for strength in np.geomspace(800, 80, 7):
    sparse = fa.fit(item | pairs, objective="pseudo", l1=dict.fromkeys(pairs, strength), start=sparse, **options)
    links = tuple(pair for pair in pairs if sparse.parameters[pair] != 0)
    if links not in scored:
        refit = fa.fit(item | {pair: pairs[pair] for pair in links}, **options)
        scored[links] = len(links) * np.log(refit.rows_used * len(item) ** 2) - 2 * refit.log_likelihood, refit
chosen = min(scored, key=lambda links: scored[links][0])
fit = scored[chosen][1]

for pair in chosen:
    estimate, error = fit.parameters[pair], fit.standard_errors[pair]
    print(f"{' - '.join(pair):<22}{estimate:6.2f} ± {error:.2f}   true {LINKS.get(pair, 0):5.2f}")
print(f"Kept {len(chosen)} of {len(pairs)} pairs; missed {len(LINKS.keys() - set(chosen))} true links.")
