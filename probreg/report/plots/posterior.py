"""What each plot of a posterior shows."""

import numpy as np
import pandas as pd

from probreg.bayes.answers.agreement import side_by_side
from probreg.bayes.answers.checks import PredictiveChecks
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.coding.design import Label
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.tables import Tabulated
from probreg.numerics.arrays import Array
from probreg.report.plots.panels import (
    INTERVAL_COLUMNS,
    IntervalBars,
    Layer,
    Line,
    Panel,
    Words,
    interval_panels,
)

MOST_COEFFICIENTS = 8  # which, with σ, fill three rows of panels
MOST_OF_GROUPS = 6  # sds and correlations
MOST_GROUPS = 12
DENSITY_RANGE = (0.001, 0.999)  # quantiles
DENSITY_POINTS = 120


def compared_labels(posterior: PosteriorRecord) -> list[Label]:
    """Label the rows of a posterior's comparison with the fit."""
    others = [posterior.sigma_name, *posterior.covariance_values]
    return [*posterior.estimate.recipe.design.labels, *(Label(name, name) for name in others)]


def fit_name(posterior: PosteriorRecord) -> str:
    """Name the estimates that a posterior is set beside."""
    description = posterior.estimate.description
    return (
        "the resistant fit" if description.resistance else description.criterion or "least squares"
    )


def comparison_panels(posterior: PosteriorRecord, table: pd.DataFrame) -> list[Panel]:
    table = table.replace(np.inf, np.nan)  # as σ's limit is, if ρ may be 1
    labels = compared_labels(posterior)
    columns = {
        fit_name(posterior): ["ls_estimate", "ls_lower", "ls_upper"],
        "posterior": ["posterior_mean", "posterior_lower", "posterior_upper"],
    }
    series = {
        name: Tabulated(table[names].set_axis(INTERVAL_COLUMNS, axis=1), labels)
        for name, names in columns.items()
    }
    reading = "With weak priors the two intervals coincide."
    if posterior.settings.groups:
        reading = (
            "With weak priors and many groups the two coincide; with few, the posterior is wider."
        )
    elif posterior.settings.correlation:
        reading = "With weak priors and enough data the two intervals coincide."
    return interval_panels(series, "estimate and 95% interval", reading)


def trace_panels(posterior: PosteriorRecord) -> list[Panel]:
    panels = []
    for name, chains in chains_to_draw(posterior).items():
        lines: list[Layer] = [Line(np.arange(len(chain)), chain, "trace") for chain in chains]
        reading = "Chains that have mixed overlap as one even band."
        panels.append(Panel(name, "draw", "", lines, reading))
    return panels


def density_panels(posterior: PosteriorRecord, covariance: Covariance) -> list[Panel]:
    estimates = side_by_side(posterior, covariance)["ls_estimate"]
    return [
        _density_panel(name, chains.ravel(), estimates[name], fit_name(posterior))
        for name, chains in chains_to_draw(posterior).items()
    ]


def check_panels(checks: PredictiveChecks, words: Words = str) -> list[Panel]:
    centres, observed, (first, *others) = checks.histograms
    lines: list[Layer] = [
        Line(centres, first, "faint", "replicates"),
        *(Line(centres, replicate, "faint") for replicate in others),
        Line(centres, observed, "main", "data"),
    ]
    reading = "If the model is right, the data's curve looks like one more replicate."
    shape = Panel("Data and replicates", "standardised residual", "density", lines, reading)
    return [shape, _groups_panel(checks, words)] if checks.groups else [shape]


def chains_to_draw(posterior: PosteriorRecord) -> dict[str, Array]:
    """Give the chains of the first coefficients, of σ unless it is known, and of groups' sds."""
    *coefficients, sigma = zip(
        posterior.main_names, np.moveaxis(posterior.main_values, -1, 0), strict=True
    )
    shown = [
        *coefficients[:MOST_COEFFICIENTS],
        sigma,
        *list(posterior.covariance_values.items())[:MOST_OF_GROUPS],
    ]
    return {name: chains for name, chains in shown if np.ptp(chains)}


def _density_panel(name: str, values: Array, estimate: float, method: str) -> Panel:
    from scipy.stats import gaussian_kde  # which is slow to import

    low, high = np.quantile(values, DENSITY_RANGE)
    grid = np.linspace(low, high, DENSITY_POINTS)
    line = Line(grid, gaussian_kde(values - low)(grid - low), "series")
    reading = f"The posterior density, with the {method.replace(' ', '-')} estimate dashed."
    marks = {} if np.isnan(estimate) else {method: estimate}
    return Panel(name, "value", "density", [line], reading, marks=marks)


def _groups_panel(checks: PredictiveChecks, words: Words) -> Panel:
    names = [f"{words(group.variable)}: {group.level}" for group in checks.groups]
    sizes = checks.sizes.set_axis(names).iloc[:MOST_GROUPS]
    series = {
        "replicates": sizes.rename(columns={"replicated": "estimate"}),
        "data": pd.DataFrame(dict.fromkeys(INTERVAL_COLUMNS, sizes["observed"])),
    }
    bars = IntervalBars(series, neutral=1)
    reading = "The data's spread in each group should lie within the interval of the replicates."
    return Panel("Spread by group", "relative size of residuals", "", [bars], reading)
