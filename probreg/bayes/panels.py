"""What each plot of a posterior shows."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probreg.bayes import predictive
from probreg.errors import check_choice
from probreg.present.panels import Intervals, Line, Panel, interval_panels

if TYPE_CHECKING:
    from probreg.bayes.posterior import Posterior

MOST_PARAMETERS = 9


def panels_of(posterior: "Posterior", kind: str) -> list[Panel]:
    check_choice("kind", kind, ("compare", "density", "trace", "check"))
    if kind == "check":
        return check_panels(
            predictive.check(posterior._evidence, posterior._settings, posterior._draws, 0.05)
        )
    comparison = posterior.compare()
    if kind == "compare":
        series = {
            name: comparison[[centre, f"{side}_lower", f"{side}_upper"]].set_axis(
                ["estimate", "lower", "upper"], axis=1
            )
            for name, side, centre in (
                ("least squares", "ls", "ls_estimate"),
                ("posterior", "posterior", "posterior_mean"),
            )
        }
        return interval_panels(
            series, "estimate and 95% interval", "With weak priors the two intervals coincide."
        )
    names = [*posterior._settings.coef, posterior._sigma_name]
    shown = list(dict.fromkeys([*range(min(len(names), MOST_PARAMETERS) - 1), len(names) - 1]))
    chains = {
        names[at]: posterior._values[..., at] for at in shown if np.ptp(posterior._values[..., at])
    }
    if kind == "trace":
        reading = "Chains that have mixed overlap as one even band."
        return [
            Panel(
                name,
                "draw",
                "",
                [Line(np.arange(len(chain)), chain, "trace") for chain in values],
                reading,
            )
            for name, values in chains.items()
        ]
    return [_density(name, values.ravel(), comparison.loc[name]) for name, values in chains.items()]


def _density(name: str, values: np.ndarray, row: pd.Series) -> Panel:
    from scipy.stats import gaussian_kde

    low, high = np.quantile(values, [0.001, 0.999])
    grid = np.linspace(low, high, 120)
    layers = [Line(grid, gaussian_kde(values - grid[0])(grid - grid[0]), "series")]
    reading = "The posterior density, with the least-squares estimate dashed."
    return Panel(
        name, "value", "density", layers, reading, marks={"least squares": row["ls_estimate"]}
    )


def check_panels(checks: predictive.Checks) -> list[Panel]:
    lines = [
        Line(checks.grid, share, "faint", "replicates" * (not at))
        for at, share in enumerate(checks.replicated)
    ]
    reading = "If the model is right, the data's curve looks like one more replicate."
    panels = [
        Panel(
            "Data and replicates",
            "standardised residual",
            "density",
            [*lines, Line(checks.grid, checks.observed, "main", "data")],
            reading,
        )
    ]
    spread = (
        checks.table[checks.table.index.str.startswith("spread by ")]
        .iloc[:12]
        .rename(index=lambda name: name[10:])
    )
    if len(spread):
        data = pd.DataFrame(dict.fromkeys(("estimate", "lower", "upper"), spread["observed"]))
        series = {"replicates": spread.rename(columns={"replicated": "estimate"}), "data": data}
        reading = (
            "The data's spread in each group should lie within the interval of the replicates."
        )
        panels.append(
            Panel(
                "Spread by group",
                "relative size of residuals",
                "",
                [Intervals(series, neutral=1)],
                reading,
            )
        )
    return panels
