"""The prior predictive check: the response itself, beside data sets simulated from the priors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.bayes.answers.checks import CHECKED_DRAWS, CHECKED_ROWS, compared, repeats
from probreg.bayes.answers.simulation import simulate
from probreg.bayes.correlated.likelihood import all_rows
from probreg.bayes.correlated.whitening import visits_of
from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.prior.draws import prior_draws
from probreg.data.threads import workers
from probreg.design.new_rows import NewBatch, RowVariance
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.numerics.arrays import Array, or_ones

STATISTICS = ("mean", "sd", "smallest", "largest")
TAME_SIDES = np.array([0, -1, 1, -1])  # on which each lies, if the priors expect more spread


@dataclass(frozen=True, eq=False)
class PriorChecks:
    """Statistics of the response, in its modelled units, and those of simulated data sets."""

    table: pd.DataFrame  # a row for each of `STATISTICS`, with the columns of a posterior's checks
    simulated: Array  # statistics × data sets
    rows: int  # in each data set
    is_sample: bool  # whether those are only some of the fit's

    @property
    def rule_out_data(self) -> bool:
        """Whether any statistic is flagged for another reason than that the priors are vague."""
        sides = np.sign(self.table["observed"] - self.table["replicated"])
        return bool((self.table["flagged"] & (sides != TAME_SIDES)).any())


@workers()
def check_priors(prior: PosteriorRecord, rows: Rows, alpha: float) -> PriorChecks:
    """Simulate at the fitted rows, with their predictors, weights, groups and times."""
    seed = prior.draws.seed
    random = np.random.default_rng([seed, 2])
    batch = all_rows(rows.sample(CHECKED_ROWS))
    if batch.frequencies is not None:
        batch = Batch(batch.recipe, batch.chunk.take(repeats(batch.frequencies, random)))
    prior = replace(
        prior, draws=prior_draws(prior.estimate, prior.settings, CHECKED_DRAWS, 1, seed)
    )
    simulated = _statistics(simulate(prior, _as_new(batch), True, None, random))
    table = compared(_statistics(batch.response[None]), simulated, alpha)
    is_sample = batch.size != prior.estimate.nobs
    return PriorChecks(
        table.set_axis(pd.Index(STATISTICS, name="check")), simulated, batch.size, is_sample
    )


def _as_new(batch: Batch) -> NewBatch:
    log_variance = batch.recipe.log_variance
    z = log_variance.columns(batch) if log_variance else np.empty((0, batch.size))
    variance = 1 / or_ones(batch.precision, batch.size)
    return NewBatch(batch.x, RowVariance(variance, z, visits_of(batch)), batch.members, batch.chunk)


def _statistics(responses: Array) -> Array:
    """Turn data sets × rows into statistics × data sets."""
    sds = responses.std(axis=1, ddof=1)
    return np.array([responses.mean(axis=1), sds, responses.min(axis=1), responses.max(axis=1)])
