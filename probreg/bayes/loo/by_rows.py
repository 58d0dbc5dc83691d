"""PSIS-LOO, a block of rows at a time, so that no draws × rows array is ever whole."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.bayes.containers import LooFigures, grouped_result, loo_result, tail_length
from probreg.bayes.loo.group_densities import MIXED_CELLS, densities, observations_class
from probreg.bayes.loo.pairing import Identities, RowOrder, matching
from probreg.bayes.loo.units import LeftOut, are_same_units
from probreg.bayes.model.observations import Observations
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.threads import side_by_side
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted, warn
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.psis import good_k, smoothed

MOST_ROWS = 200_000
BLOCK_CELLS = 200_000  # which stay in cache


@dataclass(frozen=True, eq=False)
class Loo:
    """Each row's log predictive density, when it is left out alone or with its unit."""

    elpd: Array
    counts: Array
    p: float  # the effective number of parameters
    order: RowOrder
    left_out: LeftOut | None = None  # None for single rows
    pareto_k: Array | None = None  # only for single rows

    def total_and_error(self, values: Array) -> tuple[float, float]:
        """Sum a figure over the rows. Its error takes the units as independent."""
        total = self.counts @ values
        deviations = values - total / self.counts.sum()
        if self.left_out is None:
            return float(total), float(np.sqrt(self.counts @ np.square(deviations)))
        sums = np.bincount(self.left_out.units, self.counts * deviations)
        return float(total), float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)))

    def result(self, draws: int, note: str) -> Any:
        """Give ArviZ's result. One by units prints the note."""
        total, std_error = self.total_and_error(self.elpd)
        if self.pareto_k is not None:
            is_doubtful = bool((self.pareto_k > good_k(draws)).any())
            return loo_result(
                LooFigures(total, self.elpd, self.pareto_k, std_error, self.p, draws, is_doubtful)
            )
        assert self.left_out is not None
        by_unit = np.bincount(self.left_out.units, self.counts * self.elpd)
        refitted = np.zeros_like(by_unit)  # as ArviZ marks the Pareto k of such a point
        is_doubtful = self.left_out.is_doubtful
        return grouped_result(
            LooFigures(total, by_unit, refitted, std_error, self.p, draws, is_doubtful), note
        )


def check_size(estimate: Estimate) -> None:
    if estimate.row_counts.used > MOST_ROWS:
        advice = "With more, the fit's AIC says the same."
        if estimate.recipe.clusters or estimate.recipe.timing:
            advice = "Fit a sample of whole clusters, or a stretch of time."
        raise ProbregError(f"LOO is limited to {MOST_ROWS:,} rows. {advice}")


def leave_one_out(posterior: PosteriorRecord, rows: Rows) -> Loo:
    observations, identities = read_rows(posterior, rows)
    size = len(observations)
    elpd, pareto_k, in_sample = (np.empty(size) for _ in range(3))
    length = tail_length_of(posterior)

    def leave_out(block: Array) -> None:
        log, in_sample[block] = densities(posterior, observations.take(block))
        elpd[block], pareto_k[block] = smoothed(log, length)

    side_by_side(leave_out, row_blocks(posterior, size), "Leaving rows out")
    warn_of_shapes(posterior, pareto_k)
    counts = observations.counts
    p = float(counts @ (in_sample - elpd))
    return Loo(elpd, counts, p, RowOrder(rows, identities), pareto_k=pareto_k)


def read_rows(posterior: PosteriorRecord, rows: Rows) -> tuple[Observations, Identities]:
    estimate = posterior.estimate
    settings = posterior.settings
    check_size(estimate)
    record = observations_class(estimate)

    def read(batch: Batch) -> tuple[Observations, Identities]:
        return record.of(estimate, settings, batch), Identities.of(batch)

    return rows.total(read, width=estimate.rank)


def tail_length_of(posterior: PosteriorRecord) -> int:
    draws = posterior.draws.parameters.sigma.size
    return tail_length(draws, min(np.nanmean(posterior.mixing.ess_bulk) / draws, 1.0))


def row_blocks(posterior: PosteriorRecord, size: int) -> list[Array]:
    cells = MIXED_CELLS if posterior.estimate.recipe.random else BLOCK_CELLS
    blocks = min(math.ceil(size * posterior.draws.parameters.sigma.size / cells), size)
    return np.array_split(np.arange(size), blocks)


def warn_of_shapes(posterior: PosteriorRecord, pareto_k: Array) -> None:
    limit = good_k(posterior.draws.parameters.sigma.size)
    if doubtful := int((pareto_k > limit).sum()):
        allows_student = posterior.estimate.kind.supports(Feature.STUDENT_T)
        or_student = ', or try likelihood="student"' if allows_student else ""
        warn(
            f"LOO is unreliable for {counted(doubtful, 'row')} with Pareto k over "
            f"{limit:.2f}. Such rows move the fit alone: see fit.influence(){or_student}."
        )


def ranking(models: dict[str, Loo]) -> pd.DataFrame:
    """Rank by elpd, with each model's distance from the best and the error of that distance."""
    if {"apart", "together"} <= {
        model.left_out.scoring for model in models.values() if model.left_out
    }:
        raise ProbregError(
            "These posteriors cannot be ranked, as LOO scores a unit's rows together under "
            "correlated errors, and one by one under random effects alone. Compare the fits by AIC."
        )
    best = max(models.values(), key=lambda model: model.counts @ model.elpd)
    figures = {}
    for name, model in models.items():
        elpd = model.elpd if model is best else _aligned(model, best)
        total, std_error = best.total_and_error(elpd)
        difference, difference_error = best.total_and_error(best.elpd - elpd)
        figures[name] = {
            "elpd_loo": total,
            "se": std_error,
            "p_loo": model.p,
            "elpd_diff": difference,
            "diff_se": difference_error,
        }
    table = pd.DataFrame.from_dict(figures, "index")
    return table.sort_values("elpd_loo", ascending=False).rename_axis("model")


def _aligned(model: Loo, best: Loo) -> Array:
    """Give a model's elpd in the order of the best one's rows."""
    positions = matching(best.order, model.order)
    if (
        best.left_out
        and model.left_out
        and not are_same_units(best.left_out.units, model.left_out.units[positions])
    ):
        raise ProbregError(
            "These posteriors cannot be ranked, as their LOO leaves out different sets of rows. "
            "Give the fits the same cluster= or time=."
        )
    return model.elpd[positions]
