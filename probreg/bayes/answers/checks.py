"""Posterior predictive checks: residuals against fresh errors, by draw (Gelman et al. 1996)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.bayes.correlated.likelihood import all_rows
from probreg.bayes.correlated.whitening import decorrelated, visits_of
from probreg.bayes.groups.effects import FEWEST_DRAWS, MOST_VALUES
from probreg.bayes.model.observations import (
    ByRow,
    GroupedObservations,
    Observations,
    observations_of,
)
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.threads import workers
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.variance.candidates import FITTED
from probreg.numerics.arrays import Array, commonest
from probreg.numerics.groups.sums import fitted_by

CHECKED_ROWS = 10_000
CHECKED_DRAWS = 1_000
BLOCK_CELLS = 1_000_000  # draws × rows
MOST_VARIABLES = 4
MOST_LEVELS = 8
FEWEST_ROWS = 3  # in a group
SURPRISING = 0.01  # a two-sided p-value
SHAPES = ("sd", "skewness", "kurtosis", "largest residual")
THIRDS = ("low", "middle", "high")
PLOTTED_REPLICATES = 30
MOST_BINS = 50
LEAST_LIMIT = 4  # sds on each side of a histogram
PLOTTED_SHARE = 0.995  # of the residuals, which the histograms must reach


class Group(NamedTuple):
    """The rows at one level of a variable, or in one third of its values."""

    variable: str
    level: str


class Histograms(NamedTuple):
    """Densities of the standardised residuals, and of some replicates."""

    centres: Array
    observed: Array
    replicated: Array  # replicates × bins


@dataclass(frozen=True, eq=False)
class PredictiveChecks:
    """Discrepancies of the data beside those of replicates."""

    shapes: pd.DataFrame  # a row for each of `SHAPES`
    groups: list[Group]
    sizes: pd.DataFrame  # a row for each group: its mean absolute residual over that of all rows
    histograms: Histograms


@dataclass(frozen=True, eq=False)
class _GroupedBy(ByRow):
    """The values that split the rows into each `Group`."""

    fitted: Array
    variables: Array  # variables × rows


@workers()
def check(
    posterior: PosteriorRecord, rows: Rows, variables: Sequence[Variable], alpha: float
) -> PredictiveChecks:
    """Check the shape of the residuals, and their size by the first few of some variables."""
    estimate = posterior.estimate
    variables = variables[:MOST_VARIABLES]
    seed = posterior.draws.seed
    # The effects drawn here must be independent of the coefficients, which `seed` alone drew.
    random = np.random.default_rng([seed, 2] if estimate.groups else seed)
    rows = rows.sample(CHECKED_ROWS)  # any rows have their own part of a correlation matrix
    whole = all_rows(rows) if estimate.recipe.correlation else None
    sample, grouped_by = _sample(posterior, whole or rows, variables, random)
    groups: dict[Group, Array] = {}
    if len(estimate.recipe.design.uses) > 1:  # fitted values would only repeat a lone variable
        groups.update(_groups(FITTED, grouped_by.fitted, ()))
    for variable, values in zip(variables, grouped_by.variables, strict=True):
        groups.update(_groups(variable.name, values, variable.levels))
    weights = [is_member / is_member.sum() for is_member in groups.values()]
    averaging = np.array(weights).reshape(-1, len(sample))  # groups × rows

    kept = posterior.groups.thinned if posterior.draws.effects else None
    pooled = kept.parameters if kept else posterior.draws.parameters.pooled()
    effect_count = posterior.groups.size if estimate.groups else 1
    count = np.clip(MOST_VALUES // effect_count, FEWEST_DRAWS, CHECKED_DRAWS)
    checked = np.unique(np.linspace(0, len(pooled.sigma) - 1, count).astype(int))
    blocks = math.ceil(len(checked) * max(len(sample), effect_count) / BLOCK_CELLS)
    observed = []
    replicated = []
    for block in np.array_split(checked, min(blocks, len(checked))):
        draws = pooled.take(block)
        residuals = sample.e - draws.theta @ sample.q
        if estimate.groups and isinstance(sample, GroupedObservations):
            drawn = (
                [effects[block] for effects in kept.effects]
                if kept
                else posterior.groups.draw(draws, random)
            )
            residuals -= fitted_by(sample.weighted_members(estimate), drawn)
        residuals /= draws.row_sds(estimate, sample.z, visits_of(whole) if whole else None)
        if whole:
            residuals = decorrelated(whole, draws, residuals)
        if draws.nu is None:
            errors = random.standard_normal(residuals.shape)
        else:
            errors = random.standard_t(draws.nu[:, None], residuals.shape)
        observed.append(_discrepancies(residuals, averaging))
        replicated.append(_discrepancies(errors, averaging))
    table = compared(np.hstack(observed), np.hstack(replicated), alpha)
    shapes = table[: len(SHAPES)].set_axis(list(SHAPES))
    histograms = _histograms(residuals, errors)  # of the last block of draws alone
    return PredictiveChecks(shapes, list(groups), table[len(SHAPES) :], histograms)


def _sample(
    posterior: PosteriorRecord,
    rows: Rows | Batch,
    variables: Sequence[Variable],
    random: np.random.Generator,
) -> tuple[Observations, _GroupedBy]:
    """Read the rows, and repeat each as often as its frequency weight says."""
    estimate = posterior.estimate

    def read(batch: Batch) -> tuple[Observations, _GroupedBy]:
        values = np.array([variable.values(batch.chunk) for variable in variables], float)
        grouped_by = _GroupedBy(estimate.residuals(batch).fitted, values.reshape(-1, batch.size))
        return observations_of(estimate, posterior.settings, batch), grouped_by

    if isinstance(rows, Batch):  # of correlated rows, which have no frequencies
        return read(rows)
    sample, grouped_by = rows.total(read, width=estimate.rank)
    is_each_once = estimate.recipe.has_sampling_weights  # copies would seem to be evidence
    repeated = repeats(np.ones(len(sample)) if is_each_once else sample.counts, random)
    return sample.take(repeated), grouped_by.take(repeated)


def repeats(counts: Array, random: np.random.Generator) -> Array:
    """Give each row's position as often as it occurs, or a sample if that is too many."""
    counts = counts.astype(np.int64)
    if counts.sum() > 2 * CHECKED_ROWS:
        counts = random.binomial(counts, CHECKED_ROWS / counts.sum())
    return np.repeat(np.arange(len(counts)), counts)


def _groups(name: str, values: Array, levels: Sequence[object]) -> Iterator[tuple[Group, Array]]:
    if levels:
        codes = np.sort(commonest(np.bincount(values.astype(int)), MOST_LEVELS))
        members = {str(levels[code]): values == code for code in codes}
    else:
        thirds = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
        members = {level: thirds == third for third, level in enumerate(THIRDS)}
    for level, is_member in members.items():
        if FEWEST_ROWS <= is_member.sum() < len(is_member):
            yield Group(name, level), is_member


def _discrepancies(errors: Array, averaging: Array) -> Array:
    """From draws × rows, give a row for each of `SHAPES` and then for each group."""
    squares = errors * errors
    sizes = np.abs(errors)
    variance = squares.mean(axis=1)
    skewness = (squares * errors).mean(axis=1) / variance**1.5
    kurtosis = (squares * squares).mean(axis=1) / variance**2
    by_group = averaging @ sizes.T / sizes.mean(axis=1)
    return np.vstack([np.sqrt(variance), skewness, kurtosis, sizes.max(axis=1), by_group])


def compared(observed: Array, replicated: Array, alpha: float) -> pd.DataFrame:
    above = (replicated >= observed).mean(axis=1)
    p_values = np.maximum(2 * np.minimum(above, 1 - above), 1 / replicated.shape[1])
    lower, median, upper = np.quantile(replicated, [alpha / 2, 0.5, 1 - alpha / 2], axis=1)
    columns = {
        "observed": np.median(observed, axis=1),
        "replicated": median,
        "lower": lower,
        "upper": upper,
        "p_value": p_values,
        "flagged": p_values < SURPRISING,
    }
    return pd.DataFrame(columns)


def _histograms(residuals: Array, errors: Array) -> Histograms:
    count = min(int(2 * residuals.shape[1] ** (1 / 3)) + 8, MOST_BINS)  # Rice's rule, and tails
    limit = max(LEAST_LIMIT, np.quantile(np.abs(residuals), PLOTTED_SHARE))
    edges = np.linspace(-1, 1, count) * limit

    def density(values: Array) -> Array:
        return np.histogram(values, edges)[0] / (values.size * (edges[1] - edges[0]))

    replicated = np.array([density(replicate) for replicate in errors[:PLOTTED_REPLICATES]])
    return Histograms((edges[1:] + edges[:-1]) / 2, density(residuals), replicated)
