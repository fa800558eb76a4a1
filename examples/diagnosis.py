"""Which of 300 made-up diseases explains the findings, each of which has 60 possible causes?"""

import numpy as np

import factoralg as fa

rng, diseases = np.random.default_rng(0), [f"disease {k}" for k in range(300)]
priors = [fa.Factor([name], [1 - p, p]) for name, p in zip(diseases, rng.uniform(0.001, 0.01, 300))]
findings = [
    fa.NoisyOr(f"finding {k}", dict(zip(rng.choice(diseases, 60, False), rng.uniform(0.3, 0.95, 60))), leak=0.01)
    for k in range(30)
]
network = fa.Model(priors + findings)

# A patient shows the findings of disease 7, and none of the others.
signs = {rule.output: int("disease 7" in rule.parents) for rule in findings}
result = fa.infer(network, evidence=signs)
print(f"{sum(signs.values())} findings are on; the answer is {result.kind}, at width {result.plan.width}.")
for name in sorted(diseases, key=lambda name: -result.marginals[name][1])[:3]:
    print(f"{name}: {result.marginals[name][1]:.3f}")
