"""What each plot of the priors alone shows."""

from dataclasses import replace

import numpy as np

from probreg.bayes.answers.prior_checks import PriorChecks
from probreg.bayes.answers.prior_lines import LineSet, PriorLines
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.labels import level_text
from probreg.formula.scales import Scale
from probreg.numerics.arrays import Array
from probreg.report.plots.answers import VAST, named_or_counted, series_label
from probreg.report.plots.panels import Band, DrawnLines, Panel, Words
from probreg.report.plots.posterior import chains_to_draw

BINS = 30
SHOWN = (0.025, 0.975)  # quantiles between which a histogram lies, as a tail may have no end
CLOSE_MARGIN = 0.25  # of the data's range, on each side of a close-up


def line_panels(prior: PriorLines, scale: Scale | None = None, words: Words = str) -> list[Panel]:
    """Draw the priors' lines among the data. If they dwarf it, add a close-up."""
    response = words(scale.name if scale else prior.recipe.response)
    name = words(prior.variable.name)
    centre = "median" if scale else "mean"
    reading = (
        f"Each line is the {centre} under one draw from the priors, and the band holds 95% of "
        "all the draws. The points are the data."
    )
    note = f"Averaged over {named_or_counted(prior.averaged, words)}." if prior.averaged else ""
    levels = list(map(level_text, prior.axis.levels))
    is_date = prior.recipe.kinds[prior.variable.name] == "date" and not levels
    to_units = scale.inverse if scale else np.asarray

    def panel(lines: LineSet, title: str, limits: Array) -> Panel:
        layer = DrawnLines(
            prior.axis.grid,
            to_units(lines.lines),
            to_units(lines.band),
            lines.x,
            to_units(lines.y),
            levels,
            to_units(limits),
        )
        return Panel(title, name, response, [layer], reading, note, dates=is_date)

    y = np.concatenate([lines.y for lines in prior.sets])
    everything = np.concatenate([y, *(lines.band.ravel() for lines in prior.sets)])
    whole = _range(everything, 0.05)
    is_logged = bool(scale and scale.kind == "log" and not scale.offset)
    if prior.by:
        by = words(prior.by.name)
        panels = [
            panel(lines, f"{by} = {series_label(lines.label)}", whole) for lines in prior.sets
        ]
    else:
        panels = [panel(prior.sets[0], f"What the priors allow of {response}", whole)]
        if np.ptp(whole) > VAST * np.ptp(y) > 0:
            panels.append(
                panel(prior.sets[0], "The same, close to the data", _range(y, CLOSE_MARGIN))
            )
    return [replace(drawn, log_y=is_logged) for drawn in panels]


def check_panels(checks: PriorChecks, response: str) -> list[Panel]:
    reading = "The histogram is of data sets simulated from the priors. The data's own is dashed."
    observed = checks.table["observed"]
    return [
        _histogram(f"Simulated data sets: {name}", response, values, reading, own)
        for name, own, values in zip(observed.index, observed, checks.simulated, strict=True)
    ]


def density_panels(prior: PosteriorRecord) -> list[Panel]:
    return [
        _histogram(name, "value", chains.ravel(), "The density of the prior.")
        for name, chains in chains_to_draw(prior).items()
    ]


def _histogram(
    title: str, x_label: str, values: Array, reading: str, observed: float | None = None
) -> Panel:
    low, high = np.quantile(values, SHOWN)
    edges = np.linspace(low, high, BINS + 1)
    density = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
    steps = Band(edges.repeat(2)[1:-1], np.zeros(2 * BINS), density.repeat(2))
    marks = {} if observed is None else {"data": observed}
    return Panel(title, x_label, "density", [steps], reading, "The middle 95%.", marks=marks)


def _range(values: Array, margin: float) -> Array:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.array([low, high]) + margin * (high - low) * np.array([-1, 1])
