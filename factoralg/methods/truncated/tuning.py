"""The tuned numbers of truncated elimination, each with its reason. Changes and errors are those of a marginal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Centring:
    """How passes of one projection follow each other."""

    passes: int  # recentring gains little after this many
    floor: float  # added to every mean, because weights fitted to nearly impossible states swing widely
    first_kept: float  # the share of the old centre that is kept after the first pass
    kept: float  # and after later ones; with less, strongly coupled fields oscillate


@dataclass(frozen=True)
class Tuning:
    squares: Centring = Centring(4, 1e-6, 0.0, 0.4)
    probabilities: Centring = Centring(6, 3e-4, 0.5, 0.5)
    start_sweeps: int = 50  # belief propagation need only be roughly settled to give a centre
    start_tolerance: float = 1e-4

    settled: float = 1e-11  # below this change, a further pass shows only rounding
    rough: float = 1e-3  # below this error, sampling noise would exceed it
    unsettled: float = 0.05  # marginals that still move by more have not converged
    discarded_share: float = 0.1  # a marginal moves by about this part of the root of the squared error that was cut
    worth_checking: float = 3e-3  # a pass that discards less centres the next one well enough without draws
    check_reserve: int = 10  # passes that those draws must leave for the later stages

    refit_rate: float = 0.7  # full steps of the weights overshoot
    refit_passes: int = 8
    refit_reserve: int = 6  # with fewer passes left, a refit could not show that it settles
    refit_stalled: float = 0.9  # changes that shrink more slowly than this will not settle in time
    refit_done: float = 0.02  # the last change, over the whole move, at which more passes add nothing
    refit_settled: float = 0.3  # the same ratio at which the refit counts at all
    refit_doubt: float = 0.5  # a refit leaves about this share of its move, and of what was discarded, as error

    cross_reserve: int = 8  # one pass and a refit in the other projection
    cross_gap: float = 5e-3  # two projections that differ by more do not confirm each other
    cross_doubt: float = 2.0  # their errors are alike in kind, so the gap understates them

    plain_cut: float = 0.01  # a first pass that discards more can land in one mode, although it favoured none
    mode_reserve: int = 18  # a run from the rival, and a short one in each part
    mode_passes: int = 3
    mode_drift: float = 0.05  # a run that stayed this near its first, unbiased pass was not drawn into a mode
    mode_blur: float = 0.05  # lets a run that starts at a peak leave it
    mode_gap: float = 0.8  # two runs are in different modes if a marginal differs by this much
    mode_depth: float = 9.0  # a mode whose log Z is lower by more moves no marginal by 1e-4
    mode_doubt: float = 4.0  # where there are two modes there may be more, which neither run can see
    peak_bits: int = 14  # annealing for peaks gains nothing from more than 2^14 lookups a variable

    sample_reserve: int = 4  # a pass, a batch, and the same again from the better centre
    many_draws: int = 500  # this many that agree with a settled answer end the sampling
    few_draws: int = 10  # fewer say nothing
    sharp_draws: float = 3.0  # draws whose error is within this multiple of ours may replace our answer
    log_z_noise: float = 2.0  # standard errors within which our log Z is kept, as it has no noise

    log_z_discarded: float = 0.5  # log Z is off by at most about this share of all the squared error that was cut
    log_z_marginals: float = 2.0  # and by this multiple of a marginal's error
    own_doubt: float = 1.5  # makes the error of edge deletion cover at small widths too
    markov_margin: float = 3.0  # however few the draws, their Z exceeds e^3 times the truth once in twenty at most
    draws_cover: float = 3.0  # standard errors of the draws' log Z

    near_width: int = 2  # so near the exact width, a run that takes far more memory than an exact one is of no use
    near_memory: float = 3.0  # and it keeps to this multiple of that, which leaves room for what is not counted

    # For predicting the time of a run.
    usual_opinions: float = 4.0  # the check takes about this multiple of its least
    harder: float = 2.0  # zeros, and many states, each slow the passes and the check so much
    usual_ranks: float = 1.9  # the climb takes about this multiple of its first rank
    top_rank_share: float = 0.1  # and reaches its last one in this share of runs
    usual_rank: int = 16  # a lower rank often leaves the answer unsettled

    few_passes: int = 6  # enough to recentre, for an answer that only has to be a start
    summed_bits: int = 10  # larger tables left by summing slow the search for a marginal MAP more than they help it

    wandering_tau: int = 8  # many narrow passes find better states than a few wide ones
    wandering_noise: float = 0.2  # in log weights: enough to make each pass cut other edges
    wandering_betas: tuple[float, ...] = (1.0, 2.0, 3.0)  # colder passes only repeat the best state
    wandering_draws: int = 64  # these take about as long as the pass
    wandering_pull: float = 0.1  # with more weight on the best state, the centre never leaves it

    most_sites: float = 6.5  # a sweep that touches more sites for each variable is slow, and loses to edge deletion
    least_rank: int = 5  # and so does a train of lower rank
    first_rank: int = 30  # up to here a pass costs little more than Python's overhead, so none starts lower
    rank_ratio: float = 0.6  # between two ranks: near enough to be alike, far enough to differ
    rank_goal: float = 0.33  # to the power τ, an error at which a higher rank is not worth its time
    lost_share: float = 0.003  # a marginal moves by at most about this part of the root of what a train lost
    lost_power: float = 0.35  # between ranks, errors fall at least as fast as this power of what was lost
    flaws_in_log_z: float = 0.1  # the errors of a train's steps add up, over about this share of the variables
    rank_doubt: float = 3.0  # turns those typical errors into ones that cover
    fitting_flaw: float = 1e-3  # beliefs this good move a fitted weight by far less than its standard error
    rank_settles: float = 3e-3  # two ranks that agree so well leave nothing for edge deletion or annealing to find

    # For each population: its replicas over 2^τ, its least steps, and its steps for each unit of the path's length.
    opinions: tuple[tuple[float, int, float], ...] = ((0.25, 40, 2.0), (2.0, 80, 6.0))
    last_opinion: tuple[float, int, float] = (5.0, 120, 9.0)  # about halves the error of the one before
    last_tau: int = 12  # a narrower run is asked for its speed, and goes without it
    last_work: float = 1.5e9  # nanoseconds of the one before; it takes four times as long, which must stay seconds
    last_error: float = 0.08  # it is not needed by a run that states less than this, which is seldom off by 0.05
    last_log_z: float = 0.13  # together with this for log Z, which is then seldom off by 0.1
    least_replicas: int = 1 << 9  # in place of 2^τ, because smaller populations check nothing
    small_boost: float = 4.0  # a small model can afford up to this multiple of that
    few_variables: int = 100  # and the sweeps of one that has this many
    most_replicas: int = 1 << 15  # and larger ones no longer fit the cache
    annealed_variables: int = 330  # on more, a large population seldom beats the passes, so it shrinks in proportion
    least_share: float = 0.25  # but not below the first one
    sweep_work: float = 20.0  # nanoseconds for each variable and replica, beyond which there are fewer replicas
    good_error: float = 0.02  # a larger population would gain little on this error
    good_log_z: float = 0.1  # together with this one of log Z
    confirming_gap: float = 0.1  # a population that is further off, even by noise, cannot rule out a missed mode
    hidden_share: float = 1 / 3  # of a gap that noise explains, this much may still be a missed mode
    outlier: float = 5.0  # standard errors that one of thousands of marginals does not reach by chance
    excess_variance: float = 4.0  # nor all of them together this multiple of their variance, though they move as one
    sound_log_z: float = 0.6  # populations that agree on log Z within this have found the same modes
    hopeless_log_z: float = 8.0  # and no larger one would help those that differ by this
    hopeless_error: float = 0.05  # an answer that is surer than this needs no help from populations that missed weight
    own_margin: float = 3.0  # our stated error overstates the true one by this much more than the populations' does
    broken_gap: float = 0.2  # marginals this far from their symmetric mean are those of one mode


TUNING = Tuning()
