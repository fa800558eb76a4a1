"""What each stage of `tau=` is worth, and a search for the models on which its stated errors fail worst."""

from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings, strategies as st, target
from report import header, main, row, timed

import factoralg as fa
from factoralg.methods.truncated.tuning import TUNING

from awkward import awkward  # isort: skip
from kinds import KEPT_BACK, TUNED_ON  # isort: skip
from oracle import largest_error  # isort: skip

WITHOUT = {
    "nothing": {},
    "low rank": {"most_sites": 0},
    "draws between passes": {"worth_checking": np.inf},
    "the refit": {"refit_reserve": 99},
    "the other projection": {"cross_reserve": 99},
    "importance sampling": {"sample_reserve": 99},
    "the third population": {"population_shares": TUNING.population_shares[:2]},
    "exact blocks": {"blocks_beyond": np.inf},
    "the witnesses' doubt": {"lost_doubt": 0.0},
}


def _judged(model, truth, tau, tuning=TUNING):
    """Both misses, both stated errors, and the seconds."""
    seconds, result = timed(lambda: fa.infer(model, method=fa.Truncated(tau, _tuning=tuning), threads=1))
    return largest_error(result, truth), abs(result.log_z - truth.log_z), result.error, result.log_z_error, seconds


def ablation():
    """each stage switched off in turn, on four draws of every kind at τ = 8 and 12. It takes most of an hour"""
    models = [
        build(np.random.default_rng(seed)) for build in (TUNED_ON | KEPT_BACK).values() for seed in range(100, 104)
    ]
    truths = list(map(fa.infer, models))
    header("Without", "Marginals", "log Z", "Misses above 0.02", "Covered", "Seconds")
    for name, changes in WITHOUT.items():
        found = np.array(
            [_judged(*case, tau, replace(TUNING, **changes)) for case in zip(models, truths) for tau in (8, 12)]
        )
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
