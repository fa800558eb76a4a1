"""Choose τ from the cost table, then let the error estimate say whether it was enough."""

import factoralg as fa

BUDGET = 300_000_000  # bytes
model = fa.families.spin_glass(40)
print(f"Exact: {fa.plan(model)!r}")

plans = {tau: fa.plan(model, tau=tau) for tau in range(4, 17, 2)}
for tau, plan in plans.items():
    print(f"tau={tau:<3} at most {plan.flops:.1e} flops a pass and {plan.peak_bytes / 1e6:,.0f} MB")

tau = max(tau for tau, plan in plans.items() if plan.peak_bytes <= BUDGET)
result = fa.infer(model, tau=tau, memory=BUDGET)
print(
    f"With tau={tau}, log Z is about {result.log_z:.3f} and the largest error of a marginal about {result.error:.1g}."
)
