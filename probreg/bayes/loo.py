"""PSIS-LOO, a block of rows at a time, so that no draws × rows array is ever whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.bayes.containers import loo_block, loo_whole
from probreg.bayes.draws import Draws
from probreg.bayes.geometry import row_arrays
from probreg.bayes.settings import Settings
from probreg.core.arrays import Array
from probreg.design.recipe import Batch
from probreg.diagnostics.evidence import Evidence
from probreg.errors import ProbregError, counted, warn

MOST_ROWS = 200_000
BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Pointwise:
    """ArviZ's result, and each row's part in it."""

    result: Any
    elpd: Array
    counts: Array
    p: float
    index: pd.Index


def total_and_error(values: Array, counts: Array) -> tuple[float, float]:
    total = counts @ values
    return float(total), float(np.sqrt(counts @ np.square(values - total / counts.sum())))


def leave_one_out(
    evidence: Evidence, settings: Settings, draws: Draws, efficiency: float
) -> Pointwise:
    estimate, rank, shape = evidence.estimate, draws.theta.shape[-1], draws.sigma.shape
    if estimate.census.used > MOST_ROWS:
        raise ProbregError(
            f"LOO is limited to {MOST_ROWS:,} rows. With more, the fit's AIC says the same."
        )

    def arrays(batch: Batch) -> Array:
        precision = batch.precision
        return np.vstack(
            [
                np.zeros(batch.size) if precision is None else np.log(precision),
                row_arrays(estimate, settings, batch),
            ]
        )

    labelled = evidence.rows.labelled(arrays, width=rank)
    stacked, parts = labelled.to_numpy().T, []
    for block in np.array_split(
        stacked, -(-stacked.shape[1] * draws.sigma.size // BLOCK_CELLS), axis=1
    ):
        sds = draws.sds(estimate, block[3 + rank :])
        squares = np.square((block[2] - draws.flat("theta") @ block[3 : 3 + rank]) / sds)
        log = _log_density(squares, draws.flat("nu")) - np.log(sds) + block[0] / 2
        result, elpd, pareto_k = loo_block(log.reshape(*shape, -1), efficiency)
        parts.append([elpd, pareto_k, special.logsumexp(log, axis=0) - np.log(len(log))])
    (elpd, pareto_k, within), counts = np.concatenate(parts, axis=1), stacked[1]
    p = float(counts @ (within - elpd))
    if doubtful := np.count_nonzero(pareto_k > result.good_k):
        warn(
            f"LOO is unreliable for {counted(doubtful, 'row')} with Pareto k over "
            f"{result.good_k:.2f}. Such rows move the fit alone: see fit.influence(), or try "
            'likelihood="student".'
        )
    return Pointwise(
        loo_whole(result, *total_and_error(elpd, counts), p, elpd, pareto_k),
        elpd,
        counts,
        p,
        labelled.index,
    )


def _log_density(squares: Array, nu: Array | None) -> Array:
    if nu is None:
        return -(squares + np.log(2 * np.pi)) / 2
    nu = nu[:, None]
    return -special.betaln(0.5, nu / 2) - np.log(nu) / 2 - (nu + 1) / 2 * np.log1p(squares / nu)


def ranking(models: dict[str, Pointwise]) -> pd.DataFrame:
    """Rank by elpd, with each model's distance from the best and the error of that distance."""
    best = max(models.values(), key=lambda model: model.counts @ model.elpd)
    rows = {}
    for name, model in models.items():
        own = (
            model.elpd
            if model.index.equals(best.index)
            else model.elpd[model.index.get_indexer(best.index)]
        )
        rows[name] = (
            *total_and_error(own, best.counts),
            model.p,
            *total_and_error(best.elpd - own, best.counts),
        )
    table = pd.DataFrame.from_dict(
        rows, "index", columns=["elpd_loo", "se", "p_loo", "elpd_diff", "diff_se"]
    )
    return table.sort_values("elpd_loo", ascending=False).rename_axis("model")
