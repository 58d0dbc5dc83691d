"""Which new rows share a new level's effect, or a unit's error. A row with no label shares none."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.source import Chunk
from probreg.design.coding.grouping import Levels
from probreg.design.mask import shown_name
from probreg.design.recipe import Recipe
from probreg.design.time.correlation import Autoregression, Places
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError, counted
from probreg.numerics.arrays import Array


class Occasions(NamedTuple):
    """The distinct pairs of a unit and a time. Rows that repeat one have the same error."""

    rows: Array  # that have both a unit and a time
    numbers: Array  # of those rows' occasions
    first_rows: Array  # of each occasion


def new_level_numbers(levels: Levels, chunk: Chunk) -> Array:
    """Count off, from 0, the levels of rows that the fit has not seen."""
    if not chunk.columns.keys() >= set(levels.columns):
        return np.arange(chunk.size)
    return pd.Index(levels.labels_of(chunk)).factorize()[0]


def occasions_of(recipe: Recipe, chunk: Chunk) -> Occasions | None:
    """Place rows as the fit's correlated errors do, unless none has a unit and a time."""
    assert recipe.correlation is not None
    timing = recipe.correlation.timing
    if not len(rows := _placed(timing, chunk)):
        return None
    places = Places.of(timing, chunk.take(rows), recipe.scope)
    keys = places.unit * len(places.times) + places.time
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    if isinstance(recipe.correlation, Autoregression):
        _check_steps(recipe.correlation, Places.of(timing, chunk.take(rows[first]), recipe.scope))
    return Occasions(rows, numbers, rows[first])


def unplaced_notes(recipe: Recipe, chunk: Chunk) -> Iterator[str]:
    """Say which rows' errors cannot be correlated, although the fit's are."""
    if not recipe.correlation:
        return
    timing = recipe.correlation.timing
    if count := chunk.size - len(_placed(timing, chunk)):
        yield (
            f"The errors are correlated along {timing.name}, which is not given for "
            f"{counted(count, 'new row')}. Each of those is drawn as a unit of its own."
        )


def _placed(timing: Timing, chunk: Chunk) -> Array:
    """Find the rows that have a unit and a time."""
    is_given = chunk.columns.keys() >= set(timing.columns)
    return chunk.complete_rows(timing.columns) if is_given else np.empty(0, int)


def _check_steps(correlation: Autoregression, places: Places) -> None:
    """Refuse a fraction of a step, for which a negative ρ has no power."""
    name = shown_name(correlation.timing.time.name)
    if np.isinf(places.times).any():
        raise ProbregError(f"{name!r} is infinite in some new rows. Correct them.")
    if not correlation.step:
        return
    steps = correlation.steps(places.times, places.times_of(places.neighbours()))
    if steps is None or ((steps < 1) | (steps % 1 != 0)).any():
        raise ProbregError(
            f"The errors are correlated over steps of {correlation.step.name} in {name!r}, and "
            "some new rows of one unit are no whole number of steps apart. Correct their times."
        )
