"""`error=` beside the exact method and `tau=`, and how well a plan predicts its stages."""

import itertools
import tracemalloc
from contextlib import suppress
from functools import partial

import numpy as np
from report import header, main, row, timed

import factoralg as fa

from kinds import KEPT_BACK, TUNED_ON  # isort: skip
from published import answers, errors, load  # isort: skip
from wide import FAMILIES  # isort: skip


def competition():
    """marginals of the UAI 2014 models by `error=`, beside the exact method where that answers within a minute"""
    fa.marginals(fa.families.spin_glass(30), tau=8)
    fa.marginals(fa.families.spin_glass(18))
    found = {error: [] for error in (1e-2, 1e-4)}
    header("Model", "Exact, s", *(f"{column} at {error:g}" for error in found for column in ("Seconds", "Miss")))
    for name in answers("uai2014"):
        exact = np.inf
        with suppress(fa.TooExpensive):
            exact = timed(partial(fa.marginals, load("uai2014", name), method=fa.Exact(max_seconds=60)))[0]
        for error, own in found.items():
            seconds, marginals = timed(partial(fa.marginals, load("uai2014", name), error=error, seconds=60))
            own.append((seconds, errors("uai2014", name, marginals.values()).max(), exact, marginals.exact))
        row(name, exact, *(cell for own in found.values() for cell in (own[-1][0], f"{own[-1][1]:.0e}")))
    header("`error=`", "Within it", "Within twice the exact time and 0.3 s", "Answered exactly", "Seconds", "Exact, s")
    for error, own in found.items():
        seconds, misses, exact, exactly = np.transpose(own)
        shares = np.mean(misses <= error), np.mean(seconds <= 2 * exact + 0.3), exactly.mean()
        row(f"{error:g}", *(f"{share:.0%}" for share in shares), seconds.sum(), exact[exact < np.inf].sum())


def wide_models():
    """a 50×50 glass at `error=1e-5` beside `tau=12`, and log Z of dense models of 100 spins at `error=0.03`"""
    fa.infer(fa.families.spin_glass(30), tau=12)
    header("Seed", "`error=1e-5`, s", "Over `tau=12`'s", "Its error")
    for seed in range(3):
        seconds, found = timed(partial(fa.marginals, fa.families.spin_glass(50, rng=seed), error=1e-5))
        theirs = timed(partial(fa.marginals, fa.families.spin_glass(50, rng=seed), tau=12))[0]
        row(seed, seconds, seconds / theirs, f"{found.error:.0e}")
    runs = []
    for seed, build in zip(range(21), itertools.cycle(FAMILIES.values())):
        solved = build(np.random.default_rng(seed), 100)
        seconds, log_z = timed(partial(fa.log_partition, solved.model, error=0.03))
        runs.append((abs(log_z - solved.log_z) <= 0.03, seconds))
    header("Dense models", "Within 0.03", "Median, s", "Most, s")
    within, seconds = np.transpose(runs)
    row(len(runs), int(within.sum()), float(np.median(seconds)), seconds.max())


def _peak(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def predictions():
    """the plan's times and memory over those of the run, on one draw of every kind, on one thread"""
    header("τ", "Runs", "Time within 3 times", "Within 1.5 `most_seconds`", "Memory: least ratio", "Most, above 50 MB")
    for tau in (8, 12):
        times, overs, memories = [], [], []
        for build in (TUNED_ON | KEPT_BACK).values():
            model = build(np.random.default_rng(200))
            run, plan = partial(fa.infer, model, tau=tau, threads=1), fa.plan(model, tau=tau, threads=1)
            peak, (seconds, result) = _peak(run), timed(run)
            ran = [stage for stage in plan.stages if stage.name in {one.name for one in result.stages}]
            times.append(sum(stage.seconds for stage in ran) / seconds)
            overs.append(seconds / plan.most_seconds)
            memories.append((max(stage.peak_bytes for stage in ran), peak))
        predicted, peaks = np.transpose(memories)
        ratios, large = predicted / peaks, predicted > 50e6
        shares = np.mean(np.abs(np.log(times)) < np.log(3)), np.mean(np.less(overs, 1.5))
        row(
            tau,
            len(times),
            *(f"{share:.0%}" for share in shares),
            ratios.min(),
            ratios[large].max() if large.any() else "-",
        )


if __name__ == "__main__":
    main(competition, wide_models, predictions)
