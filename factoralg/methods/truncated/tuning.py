"""The tuned numbers of `tau=` and `seconds=`, each with its reason. Changes and errors are those of a marginal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Centring:
    """How passes of one projection follow each other."""

    passes: int  # recentring gains little after this many
    floor: float  # added to every mean, because weights fitted to nearly impossible states swing widely
    first_kept: float  # the share of the old centre that is kept after the first pass
    kept: float  # and after later ones; with less, strongly coupled fields oscillate


@dataclass(frozen=True)
class BeamSize:
    """Colder trains lose states to rounding, and warmer ones prefer many good states to the best one."""

    coldness: float  # β times a typical table's range
    width: int  # the partial states that are kept
    rank: int = 45  # cold trains seldom fill it, so it costs little, and at 32 they lose the optimum of large glasses


@dataclass(frozen=True)
class Tuning:
    # Which stages run.
    settled: float = 3e-3  # an error that a population would not improve on, if witnesses vouch for it
    sharp_slack: float = 0.5  # witnesses vouch only for a proposal whose log weights are this even
    good_error: float = 0.01  # after one population, a larger one would gain little on this error
    good_log_z: float = 0.03  # together with this one of log Z
    own_draws: int = 32  # enough to show how even a proposal's log weights are
    lost_doubt: float = 3.0  # the weight of a lost mode is known to within about this factor

    # Low rank.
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

    # Edge deletion.
    squares: Centring = Centring(4, 1e-6, 0.0, 0.4)
    probabilities: Centring = Centring(6, 3e-4, 0.5, 0.5)
    start_sweeps: int = 50  # belief propagation need only be roughly settled to give a centre
    start_tolerance: float = 1e-4
    still: float = 1e-11  # below this change, a further pass shows only rounding
    unsettled: float = 0.05  # marginals that still move by more have not converged
    discarded_share: float = 0.1  # a marginal moves by about this part of the root of the squared error that was cut
    worth_checking: float = 3e-3  # a pass that discards less centres the next one well enough without draws
    check_reserve: int = 10  # passes that those draws must leave for the later stages
    log_z_discarded: float = 0.5  # log Z is off by at most about this share of all the squared error that was cut
    log_z_marginals: float = 2.0  # and by this multiple of a marginal's error
    own_doubt: float = 1.5  # makes the error of edge deletion cover at small widths too
    few_passes: int = 6  # enough to recentre, for an answer that only has to be a start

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

    # Importance sampling.
    rough: float = 1e-3  # below this error, sampling noise would exceed it
    sample_reserve: int = 4  # a pass, a batch, and the same again from the better centre
    few_draws: int = 10  # fewer say nothing
    heavy_tails: float = 2.5  # weighted draws show about this much less noise than they have
    heavy_log_z: float = 1.6  # and their log Z this much less
    unmet_regions: float = 1.7  # hard zeros multiply their marginals' error by this, as whole regions go undrawn

    # Populations. Their work is in nanoseconds for each variable, times 2^τ.
    population_work: float = 2500.0  # of the largest, which is about that of the passes
    population_shares: tuple[float, ...] = (1 / 24, 1 / 5, 1)  # the earlier ones, which may make it needless
    population_reach: float = 3.0  # the largest has about this many times less error than those before it
    population_taus: tuple[float, float] = (
        10.6,
        15,
    )  # a smaller one checks nothing, and a larger one is for `seconds=`
    population_variables: tuple[int, int] = (40, 330)  # on more, a population seldom beats the passes
    least_share: float = 0.1  # so the work for each further variable is only this share
    steps_balance: float = 60.0  # replicas for each step, times the path's length. More steps mix, more replicas vary
    measuring_share: float = 0.45  # sweeps at the end of the path, for each step along it
    block_bits: int = 4  # wider blocks cost more than they mix
    blocks_lead: float = 2.0  # two errors are too noisy to compare unless one is this many times less
    blocks_beyond: float = 0.4  # they are tried if two rounds of single moves leave this error of log Z

    # Samples.
    drawing_rank: int = 16  # enough for a plane lattice, and quick
    even_worth: float = 0.97  # of their number; draws that are worth more gain nothing from a higher rank
    poor_worth: float = 0.3  # and those that are worth less may be beaten by another source
    least_loss: float = 1e-4  # a lost mode of less weight is not worth a pass of its own
    mode_blur: float = 0.05  # lets a pass that is centred on a peak leave it
    most_modes: int = 8  # each takes two passes

    # Best states.
    summed_bits: int = 10  # larger tables left by summing slow the search for a marginal MAP more than they help it
    wandering_tau: int = 8  # many narrow passes find better states than a few wide ones
    wandering_noise: float = 0.2  # in log weights: enough to make each pass cut other edges
    wandering_betas: tuple[float, ...] = (1.0, 2.0, 3.0)  # colder passes only repeat the best state
    wandering_draws: int = 64  # these take about as long as the pass
    wandering_pull: float = 0.1  # with more weight on the best state, the centre never leaves it
    beams: tuple[BeamSize, ...] = (
        BeamSize(8, 64),  # suits equal couplings, whose trains fail if they are much colder
        BeamSize(10, 64),
        BeamSize(12, 128),  # tells near ties apart, where couplings vary
        BeamSize(9, 128),
        BeamSize(7, 512),
    )

    # Memory and predicted time.
    near_width: int = 2  # so near the exact width, a run that takes far more memory than an exact one is of no use
    near_memory: float = 3.0  # and it keeps to this multiple of that, which leaves room for what is not counted
    usual_populations: float = 1.2  # most runs that need a population need all three, which is this times the largest
    unsettled_share: float = 0.2  # of the runs whose trains have a low rank, those that need the other stages too
    harder: float = 2.0  # zeros, and many states, each slow the passes so much
    usual_ranks: float = 2.2  # the climb takes about this multiple of its first rank
    top_rank_share: float = 0.1  # and reaches its last one in this share of runs

    # How `seconds=` is spent. The shares are of those seconds.
    first_tau: int = 4
    first_link: float = 3e-6  # seconds of the first, narrow run for each link
    glance_beyond: float = 0.3  # if that run would take more, a glance comes before it
    first_share: float = 0.06  # and takes this
    unnoticed: float = 0.05  # seconds that a first answer may always take
    trial_runs: int = 3  # widths from which to tell how fast the error falls
    round_growth: float = 8.0  # of one round over the last, whose speed is all that predicts its time
    exact_enough: float = 1e-11  # an error at which the rest of the time is not used
    trial_share: float = 0.04  # what an untried way may take to show its worth
    round_share: float = 0.25  # no round of populations takes more, as the deadline would lose all of it
    last_share: float = 0.85  # of the time that is left, what the last round is planned to take
    fastest_gain: float = 3.0  # the error of wider passes falls at most as this power of their time
    out_of_reach: float = 1000.0  # annealing the tree seldom makes an exact run this many times cheaper
    bounding_share: float = 0.2  # for a best state, the least for the bound and proofs, and the least for the search
    slow_share: float = 0.5  # the most for that bound, which gets more where even its first run takes long
    planning_slot: float = 1.2e-5  # seconds of that run which cannot be interrupted, for each variable of each table
    bounding_tau: int = 7  # its second run, since up to here a wider one takes hardly longer
    beam_share: float = 0.5  # of the search's time, for beams that do not far outdo the passes
    beam_variable: float = 3e-4  # seconds that the first beam takes for each variable
    beam_tau: int = 12  # enough for their ranks
    small_links: int = 2000  # on more, a best state starts from a glance
    compiling: float = 2.0  # which has a use even with an empty kernel cache, so no compilation begins after this
    relaxed_bits: tuple[int, ...] = (5, 9)  # marginal MAP sums out small tables first, which leaves the easier search
    relaxing_share: float = 0.2  # for each of those. The rest goes to exact neighbourhoods
    polishing_tau: int = 19  # of a width that takes milliseconds


TUNING = Tuning()
