"""Errors that are shared within the levels of a column, or carried from one row to the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from probreg.diagnostics.causes.allowance import FEWEST_CLUSTERS, Allowance, RowPairs
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.echoes import is_cut_from, is_sorted
from probreg.diagnostics.causes.sample import Sample, codes_of
from probreg.diagnostics.causes.trial import Trial, standardised
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import f_p_value

LEAST_INTRACLASS = 0.03
LEAST_DESIGN_EFFECT = 1.2  # the variance of a mean, over that of independent rows
LEAST_CORRELATION = 0.15  # of neighbours
NOTICEABLE = 0.05  # the level at which other checks allow for a grouping
FEWEST_PAIRS = 8
PROBES = 8
MOSTLY = 0.9
YEARS = 1500, 2200  # between which a running number is no row number or rank


class Components(NamedTuple):
    """A one-way analysis of variance: two mean squares, with their df."""

    between: float
    df_between: float
    within: float
    df_within: float

    @property
    def ratio(self) -> float:
        return self.between / (self.within + 1e-300)

    def p_value(self, inflation: float = 1.0) -> float:
        return f_p_value(self.ratio / inflation, self.df_between, self.df_within)

    @property
    def gain(self) -> float:
        """What a variance component adds to the restricted log-likelihood."""
        df = self.df_between + self.df_within
        pooled = (self.df_between * self.ratio + self.df_within) / df
        return float(df * np.log(pooled) - self.df_between * np.log(self.ratio)) / 2


class GroupingColumn(NamedTuple):
    """A column whose levels share errors."""

    name: str
    codes: Array
    correlation: float
    p_value: float
    gain: float

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1


class Persistence(NamedTuple):
    """The correlation of neighbours, beyond what the fit itself brings about."""

    neighbours: RowPairs
    correlation: float
    p_value: float
    lagged: str | None

    @property
    def gain(self) -> float:
        return -len(self.neighbours.earlier) / 2 * np.log(max(1 - self.correlation**2, 1e-6))


def clusters_of(case: Case) -> list[Array]:
    """Give the codes of the clusters that the fit's errors allow for."""
    sample = case.trial.sample
    if sample.recipe.clusters or not case.covariance.clusterings:
        return [sample.codes(cluster) for cluster in sample.recipe.clusters]
    if (correlation := sample.recipe.correlation) and not sample.recipe.random:
        assert correlation.timing.panel is not None
        return [sample.codes(correlation.timing.panel)]
    return [min(case.trial.transform.members, key=lambda members: members.levels).codes]


def is_nested(inner: Array, outer: Array) -> bool:
    firsts = np.zeros(inner.max() + 1, outer.dtype)
    firsts[inner] = outer
    return bool((firsts[inner] == outer).all())


def whole_columns(sample: Sample, names: tuple[str, ...]) -> Iterator[tuple[str, Array]]:
    """Yield those of some columns that have no gaps, and hold labels, dates or whole numbers."""
    for name in names:
        column = sample.chunk.columns[name]
        is_fractional = column.kind == "float" and (column.values % 1 != 0).any()
        if not (is_fractional or column.missing().any()):
            yield name, column.values


def suspected(case: Case, trial: Trial) -> Allowance:
    """Allow also for any other column that groups a trial's residuals."""
    column = best_grouping(case, trial, NOTICEABLE, clusters_of(case))
    return case.allowance.within(column.codes) if column else case.allowance


def best_grouping(
    case: Case, trial: Trial, level: float, clusters: list[Array]
) -> GroupingColumn | None:
    """Find the column that groups the residuals best, beyond some clusters."""
    sample = trial.sample
    timing = sample.recipe.timing
    declared = tuple(part.bare for part in timing.expressions if part.bare) if timing else ()
    allowed = clusters or [members.codes for members in trial.transform.members]
    columns = {
        name: codes
        for name, values in whole_columns(sample, (*declared, *sample.outside))
        if 0 < (codes := codes_of(values)).max() < trial.n - FEWEST_PAIRS
        if not any(is_nested(codes, cluster) for cluster in clusters)
        if not any(is_nested(codes, known) and is_nested(known, codes) for known in allowed)
    }
    significant = []
    for name, codes in columns.items():
        # Rows that are known to share errors count as one.
        inner = [*clusters, *(known for known in allowed if is_nested(known, codes))]
        cells = codes_of(codes * trial.n + inner[0]) if inner else np.arange(trial.n)
        if not (anova := _by_level(trial, codes, cells)):
            continue
        p_value = anova.p_value() * len(columns)
        if p_value >= level or is_cut_from(trial.y, codes):
            continue
        if name not in declared and _is_measurement(trial, name, codes):
            continue
        size = np.bincount(codes)[codes].mean()
        correlation = _intraclass(trial, codes)
        design_effect = 1 + (size / sample.thinning - 1) * correlation
        if correlation >= LEAST_INTRACLASS and design_effect >= LEAST_DESIGN_EFFECT:
            significant.append(GroupingColumn(name, codes, correlation, p_value, anova.gain))
    return max(significant, key=lambda column: column.gain, default=None)


def _is_measurement(trial: Trial, name: str, codes: Array) -> bool:
    """Tell whole numbers that are amounts, and no labels: the residuals follow their size."""
    column = trial.sample.chunk.columns[name]
    sizes = np.bincount(codes)
    if column.kind not in ("int", "float") or len(sizes) < FEWEST_CLUSTERS or sizes.min() > 1:
        return False
    sums = np.bincount(codes, standardised(trial.e))
    trend = standardised(trial.e) @ standardised(column.numbers())
    return bool(trend**2 / trial.n > sums @ (sums / sizes) / 2)


def _by_level(trial: Trial, codes: Array, cells: Array) -> Components | None:
    sizes = np.bincount(cells)
    cell_levels = np.zeros(len(sizes), int)
    cell_levels[cells] = codes
    means = np.bincount(cells, trial.clipped) / sizes
    means -= means.mean()
    counts = np.bincount(cell_levels)
    centres = np.bincount(cell_levels, means) / counts
    df = len(means) - len(counts)
    if df < 3 or means @ means < 1e-12:
        return None
    # The model has taken its share of the residuals within the levels, and may have none between.
    is_shrunk = len(means) == trial.n or trial.transform.members
    one_minus_h = min(float(trial.one_minus_h.mean()), 1) if is_shrunk else 1
    within = np.square(means - centres[cell_levels]).sum() / (df * one_minus_h)
    between = float(counts @ np.square(centres)) / (len(counts) - 1)
    return Components(between, len(counts) - 1, within, df)


def _intraclass(trial: Trial, codes: Array) -> float:
    """Give the estimate of the analysis of variance."""
    sizes = np.bincount(codes)
    e = trial.e - trial.e.mean()
    sums = np.bincount(codes, e)
    between = sums @ (sums / sizes)
    within = (e @ e - between) / (trial.n - len(sizes))
    size = (trial.n - sizes @ sizes / trial.n) / (len(sizes) - 1)
    shared = max(between / (len(sizes) - 1) - within, 0) / size
    return float(shared / (shared + within + 1e-300))


def persistence(case: Case) -> Persistence | None:
    """Find the order in which neighbours are most alike, of those that the errors ignore."""
    trial = case.trial
    orders = list(_orders(case))
    clusters = clusters_of(case)
    significant = []
    for neighbours in orders:
        lagged = _lagged_response(trial, neighbours)
        if not lagged:
            if case.covariance.autocorrelation:
                continue
            for codes in clusters:
                neighbours = neighbours.where(~neighbours.share_a_level(codes))
            if clusters and len(neighbours.earlier) < trial.n / 2:
                continue
        if len(neighbours.earlier) >= FEWEST_PAIRS:
            serial = _measured(trial, neighbours, lagged)
            p_value = serial.p_value * len(orders)
            if p_value < case.alphas.serial and abs(serial.correlation) >= LEAST_CORRELATION:
                significant.append(serial._replace(p_value=p_value))
    return max(significant, key=lambda serial: serial.gain, default=None)


def _orders(case: Case) -> Iterator[RowPairs]:
    """Yield the declared order; or the rows' own, and that of any column that could be a time."""
    trial = case.trial
    sample = trial.sample
    if not (given := RowPairs.of(sample)):
        return
    if sample.recipe.timing:
        yield given
        return
    if sample.estimate.is_scale_known:  # studies have no order
        return
    numeric = tuple(predictor.name for predictor in trial.numeric_predictors)
    is_time = bool(case.allowance.neighbours)
    for name, values in whole_columns(sample, (*numeric, *sample.outside)):
        kind = sample.chunk.columns[name].kind
        if kind not in ("int", "float", "date") or len(np.unique(values)) < trial.n:
            continue
        order = np.argsort(values)
        steps = np.diff(values[order])
        if kind != "date" and np.mean(steps == steps.min()) < MOSTLY:
            continue
        is_calendar = kind == "date" or YEARS[0] <= values.min() <= values.max() <= YEARS[1]
        if (np.diff(order) == 1).all():
            is_time |= is_calendar
            given = given._replace(by=name) if not given.by or kind == "date" else given
        elif is_calendar or not is_sorted(trial.y[order], trial.fitted[order]):
            yield RowPairs(order[:-1], order[1:], name)
    if is_time:
        yield given


def _lagged_response(trial: Trial, neighbours: RowPairs) -> str | None:
    """Name a predictor that is the previous row's response, however it was made."""
    sample = trial.sample
    outcomes = [
        trial.y,
        *(sample.chunk.columns[n].values for n in sample.recipe.responses[0].columns),
    ]
    for predictor in trial.predictors.values():
        later = predictor.values[neighbours.later]
        for y in outcomes if predictor.is_numeric else ():
            repeats = np.mean(y[neighbours.later] == y[neighbours.earlier])
            if np.mean(later == y[neighbours.earlier]) > MOSTLY > repeats:
                return predictor.name
    return None


def _measured(trial: Trial, neighbours: RowPairs, lagged: str | None) -> Persistence:
    earlier, later, _ = neighbours
    errors = trial.clipped
    squares = np.square(errors)
    observed = neighbours.correlation(errors)
    correlation = observed + _mean_hat(trial, neighbours) / float(trial.one_minus_h.mean())
    # Variances that neighbours share make their products noisier.
    inflation = np.mean(squares[earlier] * squares[later]) / squares.mean() ** 2
    inflation /= 1 + 2 * observed**2  # what the correlation alone would give
    std_error = np.sqrt(max(inflation, 1) / len(earlier))
    if groupings := trial.transform.members:  # pairs that cross levels are mutually correlated
        shared = max(neighbours.share_a_level(members.codes).mean() for members in groupings)
        std_error /= np.sqrt(max(1 - trial.transform.leverage.mean() * (1 - shared / 2), 0.1))
    if not lagged:
        p_value = scipy.special.ndtr(-correlation / std_error)
        return Persistence(neighbours, min(correlation, 0.99), float(p_value), None)
    # The lagged response has taken up part of the correlation (Durbin 1970).
    previous = np.zeros(trial.n)
    previous[later] = errors[earlier]
    unexplained = trial.residualised(trial.transform.unwhiten(previous[None]))
    share_left = np.square(unexplained).sum() / (previous @ previous)
    correlation = correlation if groupings else observed
    p_value = 2 * scipy.special.ndtr(-abs(correlation) / std_error / np.sqrt(max(share_left, 1e-6)))
    slope = float(np.clip(correlation / max(share_left, 1e-6), -0.99, 0.99))
    return Persistence(neighbours, slope, float(p_value), lagged)


def _mean_hat(trial: Trial, neighbours: RowPairs) -> float:
    """Give the mean entry of the hat matrix for a pair. That of the groups is by random probes."""
    earlier, later, _ = neighbours
    hat = np.einsum("ij,ij->", trial.basis[:, earlier], trial.basis[:, later]) / len(earlier)
    if trial.transform.members:
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, trial.n))
        fits = probes - trial.transform.apply(trial.transform.unwhiten(probes))[:, : trial.n]
        both_ways = fits[:, earlier] * probes[:, later] + fits[:, later] * probes[:, earlier]
        hat += np.mean(both_ways) / 2
    return float(hat)


def is_over_time(trial: Trial, serial: Persistence, grouped: GroupingColumn) -> bool:
    """Tell persistence from clusters, which cut it short at their borders."""
    neighbours = serial.neighbours
    if serial.lagged:
        return True
    if serial.gain <= grouped.gain:
        return False
    borders = neighbours.where(~neighbours.share_a_level(grouped.codes))
    if grouped.levels < FEWEST_CLUSTERS:  # too few borders to tell, so a time must speak for it
        return bool(neighbours.by or trial.sample.recipe.timing)
    return not len(borders.earlier) or borders.correlation(trial.clipped) > serial.correlation / 2


def coarsest(case: Case, column: GroupingColumn) -> GroupingColumn:
    """Go up to the largest clusters that share errors beyond those within them."""
    while column.levels >= FEWEST_CLUSTERS:
        outer = best_grouping(case, case.trial, case.alphas.grouping, [column.codes])
        if not outer or outer.levels < FEWEST_CLUSTERS or not is_nested(column.codes, outer.codes):
            break
        column = outer
    return column
