"""A fault tree: how likely is the cooling to fail, which part is to blame, and what would a repair gain?"""

import factoralg as fa

PUMPS = [f"pump {k}" for k in range(1, 7)]
FAILURES = {"grid": 0.02, "diesel": 0.05, "valve": 0.0004, **{f"{pump} motor": 0.03 for pump in PUMPS}}
plant = fa.Model(
    [
        *(fa.Factor([part], [1 - chance, chance]) for part, chance in FAILURES.items()),
        fa.Gate("power", ["grid", "diesel"], at_least=2),  # and
        *(fa.Gate(pump, [f"{pump} motor", "power"]) for pump in PUMPS),  # or
        fa.Gate("flow", PUMPS, at_least=3),  # three of six
        fa.Gate("cooling", ["flow", "valve"]),
    ]
)

print(f"The cooling fails with probability {fa.probability(plant, {'cooling': 1}):.3e}.")
blame = fa.marginals(plant, evidence={"cooling": 1})
for part in ("diesel", "valve", "pump 1 motor"):
    repaired = fa.probability(plant.do({part: 0}), {"cooling": 1})
    print(f"{part}: failed in {blame[part][1]:.0%} of those cases. If it never did: {repaired:.3e}")
