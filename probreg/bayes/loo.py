"""PSIS-LOO, a block of rows at a time, so that no draws × rows array is ever whole."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.bayes import student
from probreg.bayes.containers import Smoothed, loo_result, smoothed
from probreg.bayes.observations import Observations
from probreg.bayes.pairing import Identities, Pass, matching
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted, warn
from probreg.numerics.arrays import Array

MOST_ROWS = 200_000
BLOCK_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Loo:
    """ArviZ's result, and each row's part in it."""

    result: Any
    elpd: Array
    counts: Array
    p: float  # the effective number of parameters
    order: Pass


def leave_one_out(posterior: PosteriorRecord, rows: Rows) -> Loo:
    estimate = posterior.estimate
    settings = posterior.settings
    if estimate.row_counts.used > MOST_ROWS:
        raise ProbregError(
            f"LOO is limited to {MOST_ROWS:,} rows. With more, the fit's AIC says the same."
        )

    def read(batch: Batch) -> tuple[Observations, Identities]:
        return Observations.of(estimate, settings, batch), Identities.of(batch)

    observations, identities = rows.total(read, width=estimate.rank)
    chains, draws = posterior.draws.parameters.sigma.shape
    efficiency = min(np.nanmean(posterior.mixing.ess_bulk) / (chains * draws), 1.0)
    size = len(observations)
    elpd, pareto_k, in_sample = (np.empty(size) for _ in range(3))
    blocks = min(math.ceil(size * chains * draws / BLOCK_CELLS), size)
    for block in np.array_split(np.arange(size), blocks):
        log = _log_likelihood(posterior, observations.take(block))
        result, elpd[block], pareto_k[block] = smoothed(log.reshape(chains, draws, -1), efficiency)
        in_sample[block] = scipy.special.logsumexp(log, axis=0) - np.log(len(log))
    if doubtful := int((pareto_k > result.good_k).sum()):
        warn(
            f"LOO is unreliable for {counted(doubtful, 'row')} with Pareto k over "
            f"{result.good_k:.2f}. Such rows move the fit alone: see fit.influence(), or try "
            'likelihood="student".'
        )
    counts = observations.counts
    p = float(counts @ (in_sample - elpd))
    whole = loo_result(Smoothed(result, elpd, pareto_k), *_total_and_error(elpd, counts), p)
    return Loo(whole, elpd, counts, p, Pass(rows, identities))


def ranking(models: dict[str, Loo]) -> pd.DataFrame:
    """Rank by elpd, with each model's distance from the best and the error of that distance."""
    best = max(models.values(), key=lambda model: model.counts @ model.elpd)
    figures = {}
    for name, model in models.items():
        elpd = model.elpd if model is best else model.elpd[matching(best.order, model.order)]
        total, std_error = _total_and_error(elpd, best.counts)
        difference, difference_error = _total_and_error(best.elpd - elpd, best.counts)
        figures[name] = {
            "elpd_loo": total,
            "se": std_error,
            "p_loo": model.p,
            "elpd_diff": difference,
            "diff_se": difference_error,
        }
    table = pd.DataFrame.from_dict(figures, "index")
    return table.sort_values("elpd_loo", ascending=False).rename_axis("model")


def _log_likelihood(posterior: PosteriorRecord, rows: Observations) -> Array:
    """Give draws × rows, for one occurrence of each row and on the scale of the response."""
    draws = posterior.draws.parameters.pooled()
    sds = draws.row_sds(posterior.estimate, rows.z)
    squares = np.square((rows.e - draws.theta @ rows.q) / sds)
    if draws.nu is None:
        standard = -(squares + np.log(2 * np.pi)) / 2
    else:
        standard = student.log_density(squares, draws.nu[:, None])
    return standard - np.log(sds) + np.log(rows.precision) / 2


def _total_and_error(values: Array, counts: Array) -> tuple[float, float]:
    total = counts @ values
    return float(total), float(np.sqrt(counts @ np.square(values - total / counts.sum())))
