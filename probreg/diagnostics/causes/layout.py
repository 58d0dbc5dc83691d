"""What the data's columns say of how the study was laid out: its groups, times and seasons."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.data.calendar import local_times
from probreg.data.columns import LABELLED, Column
from probreg.diagnostics.causes.model import FEWEST_LEVELS, Model, level_means, standardised
from probreg.diagnostics.causes.sample import Sample, codes_of
from probreg.diagnostics.design_effects import Order
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array

FEWEST_PAIRS = 8  # of rows that share a level, or follow one another
MOSTLY = 0.9
CYCLES = {"month": 12, "quarter": 4, "qtr": 4, "week": 53, "weekday": 7, "hour": 24, "season": 4}
TIMES = {"t", "time", "trend", "period", "date", "year", "yr", "day", "wave", "visit", *CYCLES}


def declared_order(sample: Sample) -> Order | None:
    """Pair by the fit's time or, without one, as the rows came."""
    recipe = sample.recipe
    earlier = np.arange(sample.size - 1)
    if recipe.weight_type == "frequency":
        return None
    if not (timing := recipe.timing):
        return Order(earlier, earlier + 1)
    if timing.panel:
        earlier = earlier[np.diff(sample.codes(timing.panel)) == 0]
    if not len(earlier) or not np.diff(sample.batch.times())[earlier].all():
        return None
    unit = timing.panel.name if timing.panel else None
    return Order(earlier, earlier + 1, None, timing.time.bare, unit)


def is_nested(inner: Array, outer: Array) -> bool:
    firsts = np.zeros(inner.max() + 1, outer.dtype)
    firsts[inner] = outer
    return bool((firsts[inner] == outer).all())


@dataclass(frozen=True, eq=False)
class Layout:
    """Each part is read when it is first asked for."""

    model: Model

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Those without gaps, but the response's. Dates that are held as text are read."""
        sample = self.model.sample
        recipe = sample.recipe
        taken = {*recipe.responses[0].columns, *sample.lag_names}
        return {
            name: _as_dates(column)
            for name in (*recipe.kinds, *sample.outside)
            if name not in taken and not name.startswith("(")
            if (column := sample.chunk.columns.get(name)) and not column.missing().any()
        }

    def is_text(self, name: str) -> bool:
        """Tell whether a column is stored as labels, which neither `time=` nor `month()` takes."""
        return self.model.sample.chunk.columns[name].kind in LABELLED

    @cached_property
    def codes(self) -> dict[str, Array]:
        """Of the columns that hold labels, dates or whole numbers, in the order of their values."""
        return {
            name: np.unique(column.values, return_inverse=True)[1]
            for name, column in self.columns.items()
            if column.kind != "float" or not (column.values % 1).any()
        }

    @cached_property
    def labels(self) -> dict[str, Array]:
        """The columns whose values only name sets of rows, of which none holds most."""
        model = self.model
        return {
            name: codes
            for name, codes in self.codes.items()
            if codes.max() < model.n - FEWEST_PAIRS and np.bincount(codes).max() <= model.n / 2
            if not (self._is_amount(name) or _are_ranges_of(model.y, codes))
        }

    def _is_amount(self, name: str) -> bool:
        """Tell numbers whose size means something: they thin out, or the response follows them."""
        recipe = self.model.sample.recipe
        if name in recipe.labels or self.columns[name].kind in LABELLED or self._says_time(name):
            return False
        if name in recipe.predictors:
            return True
        codes = self.codes[name]
        sizes = np.bincount(codes)
        is_as_designed = sizes.max() <= 2 * sizes.min() > 2 or np.median(sizes) == sizes.max() > 2
        if "id" in _words(name) or is_as_designed:  # with equal groups, or some that dropped out
            return False
        least = max(0.25, 4 / len(sizes))  # a squared correlation that labels seldom reach
        roots = standardised(np.sqrt(sizes))
        shares = [_share_along(codes, values) for values in (self.model.e, self.model.y)]
        thinning = np.mean(roots * standardised(np.arange(len(sizes)) * 1.0)) ** 2
        return bool(max(*shares, thinning, max(np.mean(roots[1:] * roots[:-1]), 0) ** 2) > least)

    def _says_time(self, name: str) -> bool:
        column = self.columns[name]
        if column.kind in LABELLED:
            return False
        are_years = 1800 <= column.values.min() < column.values.max() <= 2100
        return bool(column.kind == "date" or are_years or TIMES & _words(name))

    @cached_property
    def groupings(self) -> dict[str, Array]:
        """The labels that have levels enough to cluster by, and are no part of a calendar."""
        series = {order.column for order in self.orders if not order.unit}
        return {
            name: codes
            for name, codes in self.labels.items()
            if name not in self.seasons and name not in series
            if len(sizes := np.bincount(codes)) >= FEWEST_LEVELS / (1 if np.ptp(sizes) else 2)
        }

    def _times(self) -> Iterator[tuple[str | None, str, Array]]:
        """Yield each time that the columns give: as `time=` takes it, its name, and its values."""
        times = {name: self.columns[name].values for name in self.columns if self._says_time(name)}
        for name, values in times.items():
            yield None if self.is_text(name) else name, name, values
        parts = {name: CYCLES[word] for name in self.codes for word in _words(name) & set(CYCLES)}
        for year in (name for name in times if name not in parts and not self.is_text(name)):
            for part, length in parts.items():
                if part in times and np.ptp(times[part]) < length:
                    text = f"{length} * {quoted(year)} + {quoted(part)}"
                    yield text, year, length * times[year] + times[part]
                elif part not in times and (np.diff(times[year]) >= 0).all():  # months by name
                    yield None, year, np.arange(self.model.n)

    @cached_property
    def orders(self) -> list[Order]:
        """The declared order; or else those that columns give; or else that of the rows."""
        model = self.model
        sample = model.sample
        recipe = sample.recipe
        given = declared_order(sample)
        if recipe.timing and (given or recipe.timing.panel):
            return [given] if given else []
        if recipe.weight_type == "frequency" or sample.estimate.is_scale_known:  # which have none
            return []
        times = list(self._times())
        series = [_paired(values, None, text, name) for text, name, values in times]
        if any(series):
            return [order for order in series if order][:1]
        units = {name: codes for name, codes in self.labels.items() if not self._says_time(name)}
        panels = [
            order._replace(unit=unit)
            for unit, codes in units.items()
            for text, name, values in times
            if (order := _paired(values, codes, text, name))
        ]
        if panels or not given or _is_sorted(model.y, model.fitted):
            return panels
        runs = [
            Order(earlier, earlier + 1, unit=unit, is_guess=True)
            for unit, codes in units.items()
            if codes.max() >= FEWEST_LEVELS - 1 and given.share(codes) >= 0.5
            if len(earlier := np.flatnonzero(np.diff(codes) == 0))
        ]
        return runs or [given._replace(is_guess=True)]

    @cached_property
    def seasons(self) -> dict[str, Array]:
        """The columns and parts of dates that come round along a time, by a formula's name."""
        seasons: dict[str, Array] = {}
        for order in self.orders:
            parts = {
                name: codes
                for name, codes in self.codes.items()
                if _words(name) & set(CYCLES) or not (order.is_guess or order.unit)
            }
            if order.column in self.columns and self.columns[order.column].kind == "date":
                clock = local_times(self.columns[order.column])
                for part in ("quarter", "month", "weekday", "hour"):
                    values = getattr(clock, part.replace("weekday", "day_of_week"))
                    parts[f"{part}({quoted(order.column)})"] = codes_of(values)
            seasons |= {name: codes for name, codes in parts.items() if _cycles(codes, order)}
        return seasons


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _share_along(codes: Array, values: Array) -> float:
    """Give the share of the levels' true differences that a line in their rank explains."""
    values = standardised(values)
    means = level_means(codes, values)
    between = means @ means - codes.max() * np.var(values - means)
    return float((values @ standardised(codes * 1.0)) ** 2 / len(codes) / max(between, 1))


def _as_dates(column: Column) -> Column:
    """Read labels such as 1999, 1999-12 and 1999-12-31."""
    texts = map(str, column.levels)
    if column.kind in LABELLED and all(
        re.fullmatch(r"(19|20)\d\d(-\d\d){0,2}", text) for text in texts
    ):
        with suppress(ValueError):
            days = column.levels.astype(str).astype("M8[D]").astype(float)
            return Column("date", days[column.values])
    return column


def _paired(times: Array, units: Array | None, text: str | None, name: str) -> Order | None:
    """Pair each row with the next of its unit, if no unit has a time twice."""
    units = np.zeros(len(times), int) if units is None else units
    rows = np.lexsort([times, units])
    is_pair = np.diff(units[rows]) == 0
    if is_pair.sum() < FEWEST_PAIRS or not np.diff(times[rows])[is_pair].all():
        return None
    return Order(rows[:-1][is_pair], rows[1:][is_pair], text, name)


def _cycles(codes: Array, order: Order) -> bool:
    """Tell whether each level gives way to the same next one, round and round."""
    levels = int(codes.max()) + 1
    before, after = codes[order.earlier], codes[order.later]
    moves = (before * levels + after)[before != after]
    if not 2 < levels <= max(CYCLES.values()) or len(moves) < 2 * levels - 1:
        return False
    counts = np.bincount(moves, minlength=levels**2).reshape(levels, levels).max(axis=1)
    return bool(counts.all() and counts.sum() >= MOSTLY * len(moves))


def _are_ranges_of(y: Array, codes: Array) -> bool:
    """Tell a recoding of the response, such as a grade: along it, each level comes but once."""
    return bool(np.count_nonzero(np.diff(codes[np.lexsort([codes, y])])) <= codes.max())


def _is_sorted(y: Array, fitted: Array) -> bool:
    """Tell rows in the response's order from a rising series, whose fit rises with it."""
    steps = np.sign(np.diff(y))
    follows = np.mean(steps * np.diff(fitted) > 0)
    return bool(abs(steps.sum()) > np.abs(steps).sum() / 2 and follows < 0.75)
