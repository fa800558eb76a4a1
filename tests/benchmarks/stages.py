"""What each stage of `tau=` is worth, and a search for the models on which its stated errors fail worst."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings, strategies as st, target
from report import header, main, row, timed

import factoralg as fa

from awkward import awkward  # isort: skip
from kinds import KEPT_BACK, TUNED_ON  # isort: skip
from oracle import largest_error  # isort: skip

# The number in factoralg.stages that switches each off, and its value.
WITHOUT = {
    "nothing": None,
    "low rank": ("pass_plan._MOST_SITES", 0),
    "sparse frontiers": ("pass_plan.MOST_WORDS", 0),
    "draws between passes": ("recentring._WORTH_CHECKING", np.inf),
    "the refit": ("recentring._REFIT_RESERVE", 99),
    "the other projection": ("recentring._CROSS_RESERVE", 99),
    "importance sampling": ("recentring._SAMPLE_RESERVE", 99),
    "the third population": ("annealing._REACH", 0),
    "exact blocks": ("populations._BLOCKS_BEYOND", np.inf),
    "the witnesses' doubt": ("ledger.LOST_DOUBT", 0.0),
}


def _judged(model, truth, tau):
    """Both misses, both stated errors, and the seconds."""
    seconds, result = timed(lambda: fa.infer(model, tau=tau, threads=1))
    return largest_error(result, truth), abs(result.log_z - truth.log_z), result.error, result.log_z_error, seconds


def ablation():
    """each stage switched off in turn, on four draws of every kind at τ = 8 and 12. It takes most of an hour"""
    models = [
        build(np.random.default_rng(seed)) for build in (TUNED_ON | KEPT_BACK).values() for seed in range(100, 104)
    ]
    truths = list(map(fa.infer, models))
    header("Without", "Marginals", "log Z", "Misses above 0.02", "Covered", "Seconds")
    for name, change in WITHOUT.items():
        with patch(f"factoralg.stages.{change[0]}", change[1]) if change else nullcontext():
            found = np.array([_judged(*case, tau) for case in zip(models, truths) for tau in (8, 12)])
        misses, stated = found[:, :2], found[:, 2:4]
        means = (f"{mean:.1e}" for mean in np.exp(np.log(np.maximum(misses, 1e-6)).mean(axis=0)))
        row(
            name,
            *means,
            int(np.sum(misses > 0.02)),
            f"{np.mean((stated >= misses)[misses > 1e-6]):.1%}",
            found[:, 4].mean(),
        )


def adversary(examples=300, seed=0):
    """Hypothesis seeks the worst ratio of miss to stated error, over regions, symmetries, zeros, evidence and scales"""
    from hypothesis import seed as seeded

    found, phases = [], [Phase.generate, Phase.target]
    recipes = st.tuples(
        st.integers(0, 10**6),
        st.sampled_from(["grid", "grid", "random", "dense"]),
        st.integers(2, 4),
        st.sampled_from(["alike", "mirrored", "cyclic", "random"]),
        st.integers(-8, 8).map(lambda k: round(10 ** (k / 4), 3)),
        st.sampled_from([0, 0.01, 0.1, 0.25]),
        st.sampled_from([0, 0, 0.03, 0.15]),
        st.sampled_from([0, 0, 0.03, 0.1]),
    )

    @seeded(seed)
    @settings(
        max_examples=examples, deadline=None, database=None, phases=phases, suppress_health_check=list(HealthCheck)
    )
    @given(recipes, st.sampled_from([6, 8, 12]))
    def search(recipe, tau):
        model = awkward(*recipe)
        *misses, error, log_z_error, _ = _judged(model, fa.infer(model), tau)
        rows = zip(("marginals", "log Z"), misses, (error, log_z_error))
        own = [(miss / (stated + 1e-300), miss, what, tau, recipe) for what, miss, stated in rows if miss > 1e-6]
        found.extend(own)
        target(float(np.log(max(own, default=[1e-3])[0] + 1e-3)))

    search()
    ratios = np.array([one[0] for one in set(found)])
    print(f"\nOf {len(ratios)} misses above 1e-6, {np.mean(ratios <= 1):.0%} are covered. The worst:")
    header("Miss over stated", "Miss", "Of", "τ", "Recipe")
    for one in sorted(set(found), reverse=True)[:8]:
        row(*one)


if __name__ == "__main__":
    main(adversary, ablation)
