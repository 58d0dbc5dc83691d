"""What `correlation=` must learn from the rows in use: the step of their times, or their visits."""

from dataclasses import replace

import numpy as np

from probreg.data.columns import LABELLED
from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor
from probreg.design.coding.levels import check_spelling
from probreg.design.mask import shown_name
from probreg.design.masked import MaskedSource
from probreg.design.preparing.learning import count_levels
from probreg.design.time.correlation import Autoregression, Correlation, Places, Unstructured
from probreg.design.time.lagging import check_not_codes, repeated_time
from probreg.design.time.steps import learn_step
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError
from probreg.formula.parsing import Formula
from probreg.spec import Spec
from probreg.spelling import as_given, option

MOST_VISITS = 30
MOST_CELLS = 100_000_000  # rows × columns, which are held in memory


def check_correlated_groups(formula: Formula, spec: Spec) -> None:
    if spec.correlation and formula.absorbs:
        raise ProbregError(
            f"{option('correlation')} does not go with absorbed effects. Write them as dummies, as "
            f"in 'y ~ x + C(g)', or as a random effect, (1 | g); or keep them, with "
            f"{option('cluster')} in its place."
        )
    if spec.correlation == "unstructured" and formula.groups:
        raise ProbregError(
            f"{as_given('correlation', spec.correlation)} already holds all that a unit's random "
            "effects would add. Remove them; write a coarser grouping as a term, as in 'y ~ x + "
            f"C(site)'; or use {option('correlation', 'ar1')}."
        )


def learn_correlation(name: str, masked: MaskedSource, timing: Timing, width: int) -> Correlation:
    """Give a correlation of zero, in the form that the rows allow."""
    if (used := masked.row_counts.used) * (width + 1) > MOST_CELLS:
        raise ProbregError(
            f"{option('correlation')} holds the rows in memory, up to {MOST_CELLS:,} cells, and "
            f"these are {used:,} rows of {width + 1:,} columns. Fit some of the units, or use "
            f"{option('cluster')} or {option('cov_type', 'HAC')}, which have no such limit."
        )
    rows = masked.whole
    correlation: Correlation
    if name == "unstructured":
        correlation = _unstructured(masked, timing)
        timing = correlation.timing
    places = Places.of(timing, rows, masked.mask.scope)
    _check_times(places, rows, masked, timing)
    return correlation if name == "unstructured" else _autoregression(places, rows, masked, timing)


def _check_times(places: Places, rows: Chunk, masked: MaskedSource, timing: Timing) -> None:
    pairs = places.neighbours()
    if len(repeats := pairs.later[pairs.gaps(places.time) == 0]):
        row = rows.take(repeats[:1])
        raise repeated_time(timing, row, masked.mask.scope, "their correlation would be 1")
    if not len(pairs.later):
        raise ProbregError(
            f"No unit has two rows, so there is no correlation to estimate. Check "
            f"{option('panel')}, or drop {option('correlation')}."
        )
    if np.isinf(places.times).any():
        raise ProbregError(
            f"The time {shown_name(timing.time.name)!r} is infinite in some rows. Correct those."
        )


def _autoregression(
    places: Places, rows: Chunk, masked: MaskedSource, timing: Timing
) -> Autoregression:
    pairs = places.times_of(places.neighbours())
    are_dates = timing.time.evaluate(rows, masked.mask.scope).kind == "date"
    spacing = learn_step(places.times, are_dates, pairs)
    if spacing and not are_dates:
        check_not_codes(timing, places.times, pairs, spacing)
    if spacing and not spacing.out_of_step:
        return Autoregression(timing, spacing.step, np.nan)
    return Autoregression(timing, None, float(np.median(pairs.gaps(places.times))))


def _unstructured(masked: MaskedSource, timing: Timing) -> Unstructured:
    time = timing.time
    seen = count_levels(masked, [time])[time.name]
    if len(seen.counts) > MOST_VISITS:
        raise ProbregError(
            f"{as_given('correlation', 'unstructured')} allows up to {MOST_VISITS} times, and "
            f"{shown_name(time.name)!r} has more. Name the planned visit in {option('time')}, or "
            f"use {option('correlation', 'ar1')}."
        )
    visits = Factor(time, seen.ordered())
    if time.evaluate(masked.whole, masked.mask.scope).kind in LABELLED:
        check_spelling(time.name, list(seen.counts))
        timing = replace(timing, visits=visits)
    return Unstructured(timing, visits, np.eye(len(seen.counts)))
