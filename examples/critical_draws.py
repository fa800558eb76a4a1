"""Independent draws of the critical Ising model, beside a Gibbs chain that had the same time. Needs the plot extra."""

import sys
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np

import factoralg as fa

path, side = sys.argv[1] if sys.argv[1:] else "critical-draws.png", int(sys.argv[2]) if sys.argv[2:] else 64
model, chain = fa.families.spin_glass(side, coupling=0.4407, field=0), fa.Gibbs(chains=1, burn_in=0)
warnings.simplefilter("ignore", fa.ConvergenceWarning)  # the chain is known not to mix


def timed(count: int, **options: object) -> tuple[fa.Samples, float]:
    began = time.perf_counter()
    return fa.sample(model, count, rng=0, **options), time.perf_counter() - began


timed(10, tau=12), timed(10, method=chain)  # so that loading the kernels is not counted
draws, seconds = timed(500, tau=12)
sweeps, _ = timed(max(int(300 * seconds / timed(300, method=chain)[1]), 500), method=chain)
print(f"In {seconds:.1f} s: 500 draws worth {draws.effective_size:.0f}, or sweeps worth {sweeps.effective_size:.0f}")

figure = plt.figure(figsize=(10, 3.9), layout="constrained")
titles = "Six of 500 draws at τ = 12", "The chain, at the same pace"
for row, samples, title in zip(figure.subfigures(2), (draws, sweeps), titles):
    row.suptitle(f"{title}; all together are worth {samples.effective_size:.0f}")
    for ax, spins in zip(row.subplots(1, 6), np.asarray(samples)[:: len(samples) // 500][-6:]):
        ax.imshow(spins.reshape(side, side), cmap="gray", vmin=-1, vmax=1)
        ax.set(xticks=[], yticks=[])
figure.savefig(path, dpi=80)
