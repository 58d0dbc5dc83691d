"""The posterior predictive distribution: intervals for new rows, and checks on the fitted ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.bayes.draws import Draws
from probreg.bayes.geometry import row_arrays
from probreg.bayes.settings import Settings
from probreg.core.arrays import Array, commonest
from probreg.core.block import Block
from probreg.design.recipe import Batch
from probreg.diagnostics.evidence import Evidence
from probreg.diagnostics.suspects import FITTED
from probreg.inference.estimate import Residuals
from probreg.inference.prediction import Noise, predictions

CHECKED_ROWS = 10_000
CHECKED_DRAWS = 1_000
MOST_VARIABLES = 4
MOST_LEVELS = 8
SURPRISING = 0.01


def predict(
    evidence: Evidence,
    settings: Settings,
    draws: Draws,
    new: Any,
    interval: str | None,
    alpha: float,
    weights: Any,
) -> Any:
    estimate = evidence.estimate
    solution, nu = estimate.solution, draws.flat("nu")
    coef = solution.coef + solution.basis @ draws.flat("theta").T
    centre, count = coef.mean(axis=1), coef.shape[1]
    # One stratified error for each draw, shared by all rows, so that no row depends on another.
    strata = (np.random.default_rng(draws.seed).permutation(count) + 0.5) / count
    errors = special.ndtri(strata) if nu is None else special.stdtrit(nu, strata)

    def predictor(x: Block, noise: Noise | None) -> Array:
        mean = solution.means_of(x, centre)
        if interval is None:
            return mean[None]
        values = x.times(coef - centre[:, None])
        if noise:
            sds = draws.sds(
                estimate, noise.z[1:] - settings.z_means[:, None] if settings.gamma else noise.z
            )
            values += sds * errors[:, None] * np.sqrt(noise.variance)
        ends = np.quantile(
            values.T.copy(), [alpha / 2, 1 - alpha / 2], axis=1, overwrite_input=True
        )
        return np.array([mean, values.std(axis=0) + 0 * mean, *(mean + ends)])

    name = estimate.recipe.responses[0].name
    return predictions(
        estimate.recipe,
        {name: predictor},
        evidence.ranges,
        new,
        interval,
        alpha,
        weights,
        count * bool(interval),
    )[name]


@dataclass(frozen=True)
class Checks:
    """Discrepancies of the data beside those of replicates, and some of each as histograms."""

    table: pd.DataFrame
    grid: Array
    observed: Array
    replicated: Array


def check(evidence: Evidence, settings: Settings, draws: Draws, alpha: float) -> Checks:
    """Compare standardised residuals with fresh errors, draw by draw (Gelman et al. 1996)."""
    estimate, rank = evidence.estimate, draws.theta.shape[-1]
    ranked = [name for name in evidence.verdict.scores.tests if name in evidence.variables]
    variables = [evidence.variables[name] for name in ranked[:MOST_VARIABLES]]

    def arrays(batch: Batch) -> Array:
        keys = [
            Residuals(estimate, batch).fitted,
            *(variable.values(batch.chunk) for variable in variables),
        ]
        return np.vstack([row_arrays(estimate, settings, batch), *keys])

    stacked = evidence.rows.sample(CHECKED_ROWS).gather(arrays, width=rank)
    random, counts = np.random.default_rng(draws.seed), stacked[0].astype(np.int64)
    if counts.sum() > 2 * CHECKED_ROWS:
        counts = random.binomial(counts, CHECKED_ROWS / counts.sum())
    stacked = np.repeat(stacked, counts, axis=1)
    e, q, z, keys = stacked[1], *np.split(stacked[2:], [rank, rank + len(settings.gamma)])
    groups = dict(_groups(FITTED, keys[0], ()) if len(estimate.recipe.design.uses) > 1 else ())
    for variable, values in zip(variables, keys[1:], strict=True):
        groups |= _groups(variable.name, values, variable.levels)
    averaging = np.array([members / members.sum() for members in groups.values()]).reshape(
        -1, len(e)
    )

    every = np.unique(np.linspace(0, draws.sigma.size - 1, CHECKED_DRAWS).astype(int))
    parts, nu = [], draws.flat("nu")
    for chosen in np.array_split(every, -(-len(every) * len(e) // 1_000_000)):
        own = (e - draws.flat("theta")[chosen] @ q) / draws.sds(estimate, z, chosen)
        fresh = (
            random.standard_normal(own.shape)
            if nu is None
            else random.standard_t(nu[chosen, None], own.shape)
        )
        parts.append([_discrepancies(own, averaging), _discrepancies(fresh, averaging)])
    observed, replicated = np.concatenate(parts, axis=2)
    above = (replicated >= observed).mean(axis=1)
    p_values = np.maximum(2 * np.minimum(above, 1 - above), 1 / len(every))
    low, middle, high = np.quantile(replicated, [alpha / 2, 0.5, 1 - alpha / 2], axis=1)
    columns = {
        "observed": np.median(observed, axis=1),
        "replicated": middle,
        "lower": low,
        "upper": high,
        "p_value": p_values,
    }
    index = pd.Index(["sd", "skewness", "kurtosis", "largest residual", *groups], name="check")
    table = pd.DataFrame(columns | {"flagged": p_values < SURPRISING}, index)

    edges = np.linspace(-1, 1, min(int(2 * len(e) ** (1 / 3)) + 8, 50)) * max(
        4, np.quantile(np.abs(own), 0.995)
    )
    shares = [
        np.histogram(row, edges)[0] / (row.size * (edges[1] - edges[0]))
        for row in (own, *fresh[:30])
    ]
    return Checks(table, (edges[1:] + edges[:-1]) / 2, shares[0], np.array(shares[1:]))


def _groups(name: str, values: Array, levels: tuple[Any, ...]) -> Iterator[tuple[str, Array]]:
    if levels:
        codes = np.sort(commonest(np.bincount(values.astype(int)), MOST_LEVELS))
        members = {str(levels[code]): values == code for code in codes}
    else:
        thirds = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
        members = {label: thirds == at for at, label in enumerate(("low", "middle", "high"))}
    for label, rows in members.items():
        if 2 < rows.sum() < len(rows):
            yield f"spread by {name}: {label}", rows


def _discrepancies(errors: Array, averaging: Array) -> Array:
    """Give the checks for draws × rows. Spread is a group's mean size over that of all rows."""
    squares, sizes = errors * errors, np.abs(errors)
    variance = squares.mean(axis=1)
    shape = [
        (squares * errors).mean(axis=1) / variance**1.5,
        (squares * squares).mean(axis=1) / variance**2,
    ]
    return np.vstack(
        [np.sqrt(variance), *shape, sizes.max(axis=1), averaging @ sizes.T / sizes.mean(axis=1)]
    )
