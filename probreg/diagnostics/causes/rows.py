"""Single rows: far from the fit, far out in a predictor, or both."""

from dataclasses import replace

import numpy as np

from probreg.diagnostics.causes.case import Case, Rival, number
from probreg.diagnostics.causes.records import FarOutliers, LoneRow, Outliers
from probreg.diagnostics.causes.shape import has_heavy_tails
from probreg.diagnostics.causes.spread import reweighted
from probreg.diagnostics.causes.tail_gaps import gap_p_value
from probreg.diagnostics.causes.trial import LEAST_ONE_MINUS_H, Trial
from probreg.diagnostics.influence import INFLUENTIAL
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_p_value

MOST_OUTLIERS = 20
DF_PER_OUTLIER = 6
APART = 0.02  # the level at which rows are told from the end of a long tail
UNREMARKABLE = 2.0  # sds; under this, the worst row hides no others
DOMINANT = 0.5  # a leverage
HIGH_LEVERAGE = 0.2  # the share of the rows that are counted as having it


def outliers(case: Case, is_heavy: bool = False) -> Rival | None:
    """Find rows that are beyond normal errors, and beyond the tail and the variance of the rest.

    That tail is taken for a power law if it looks like one, or is known to be heavy.
    """
    trial = case.trial
    level = case.alphas.outlier
    if not (rows := _outlying(trial, level, is_heavy)):
        return None
    rest = trial.with_dummies_for(rows)
    if (weighted := reweighted(rest)) is not rest:
        confirmed = _outlying(replace(trial, transform=weighted.transform), level, is_heavy)
        if not (rows := [row for row in rows if row in confirmed]):
            return None
    return _rival(case, rows)


def influential(case: Case) -> Rival | None:
    """Find a row that moves the fit and disagrees with it, among the few that could move it."""
    trial = case.trial
    count = max(int(HIGH_LEVERAGE * trial.n), 1)
    rows = np.argsort(-trial.design_leverage * trial.has_residual, kind="stable")[:count]
    one_minus_h = np.maximum(trial.one_minus_h, LEAST_ONE_MINUS_H)
    cooks = np.square(trial.std_residuals) * trial.design_leverage / one_minus_h  # times the rank
    row = int(rows[cooks[rows].argmax()])
    if cooks[row] * trial.sample.rate < INFLUENTIAL * len(trial.basis):
        return None
    p_value = count * t_p_value(_studentized(trial, row), trial.df - 1)
    return _rival(case, [row]) if p_value < case.alphas.influence else None


def lone_row(case: Case) -> LoneRow | None:
    """Find a row that all but sets a slope, from beyond even a heavy tail of that predictor."""
    trial = case.trial
    row = int(trial.design_leverage.argmax())
    if trial.design_leverage[row] <= DOMINANT or trial.sample.rate < 1:
        return None
    if not (name := _far_out(trial, [row], case.alphas.far_value, is_heavy=True)):
        return None
    label = trial.sample.chunk.index[[row]].tolist()[0]
    return LoneRow(variable=name, row=label, leverage=min(float(trial.design_leverage[row]), 1))


def _studentized(trial: Trial, row: int) -> float:
    internal = abs(trial.std_residuals[row])
    return float(internal * np.sqrt((trial.df - 1) / max(trial.df - internal**2, 1e-12)))


def _outlying(trial: Trial, level: float, is_heavy: bool) -> list[int]:
    """Take out the worst row again and again, as one outlier can hide another (Rosner 1983)."""
    e = trial.residuals.copy()
    one_minus_h = trial.one_minus_h.copy()
    directions: list[Array] = []
    rows: list[int] = []
    distances: list[float] = []
    outlier_count = 0
    observations = trial.n / trial.sample.rate
    for count in range(1, min(MOST_OUTLIERS, max(trial.df // DF_PER_OUTLIER, 1)) + 1):
        df = trial.df - count
        has_residual = one_minus_h > LEAST_ONE_MINUS_H
        sds = np.sqrt(np.maximum(one_minus_h, LEAST_ONE_MINUS_H))  # of the residuals, over σ
        sizes = np.abs(e[: trial.n]) * has_residual / sds
        row = int(sizes.argmax())
        if sizes[row] <= UNREMARKABLE * np.sqrt(e @ e / (df + 1)) and count > 1:
            break
        direction = trial.residualised((np.arange(trial.n) == row)[None] * 1.0)[0]
        for other in directions:
            direction -= direction @ other * other
        direction /= np.linalg.norm(direction) + 1e-300
        directions.append(direction)
        rows.append(row)
        distances.append(sizes[row])
        e -= e @ direction * direction
        one_minus_h -= np.square(direction[: trial.n])
        has_residual = one_minus_h > LEAST_ONE_MINUS_H
        sd = np.sqrt(e @ e / df) + 1e-12 * sizes[row] + 1e-300
        # One outlier has most of the level, and each larger number less.
        alpha_share = 1 / (count * (count + 1))
        if observations * t_p_value(sizes[row] / sd, df) < level * alpha_share:
            rest = e[: trial.n][has_residual] / np.sqrt(one_minus_h[has_residual]) / sd
            all_sizes = np.r_[np.full(count, min(distances) / sd), np.abs(rest)]
            is_top = min(distances) / sd > np.abs(rest).max(initial=0)
            is_power_law = is_heavy or has_heavy_tails(rest)
            if is_top and gap_p_value(all_sizes, count, is_power_law) < APART * alpha_share:
                outlier_count = count
        if not e @ e > 1e-20 * trial.rss:  # the other rows are fitted exactly
            break
    return rows[:outlier_count]


def _far_out(trial: Trial, rows: list[int], level: float, is_heavy: bool) -> str | None:
    """Name a predictor in which these rows stand apart from all the others."""
    for predictor in trial.predictors.values():
        values = predictor.values
        if predictor.is_numeric and not np.isin(values, (0, 1)).all():
            sizes = np.abs(values - np.median(values))
            is_top = sizes[rows].min() > np.delete(sizes, rows).max()
            if is_top and gap_p_value(sizes, len(rows), is_heavy) < level:
                return predictor.name
    return None


def _rival(case: Case, rows: list[int]) -> Rival:
    trial = case.trial
    sample = trial.sample
    rest = trial.with_dummies_for(rows)
    far_predictor = _far_out(trial, rows, APART, is_heavy=False)
    kept = trial.without(rows)
    condition = _leaving_out(trial, rows)
    mended = case.keeping(kept, condition) if condition else case.mended(kept)
    moved = np.delete(rest.e - trial.e, rows)
    excess = (trial.rss - rest.rss) * sample.rate
    cause = (FarOutliers if far_predictor else Outliers)(
        variable=far_predictor or sample.recipe.response,
        rows=sample.chunk.index[rows].tolist(),
        distance=_studentized(trial.with_dummies_for(rows[1:]) if rows[1:] else trial, rows[0]),
        widening=float(np.sqrt((rest.rss + excess) / trial.df / rest.variance)),
        shift=float(np.sqrt(moved @ moved * sample.rate / rest.variance)),
        fix=mended.changes if condition else None,
    )
    # A row that is far out was not chosen for its residual, and so pays nothing.
    penalty = 0.0 if far_predictor else 2 * trial.penalty * len(rows)
    return Rival(cause, mended, (trial.deviance - rest.deviance) / 2 - penalty)


def _leaving_out(trial: Trial, rows: list[int]) -> str | None:
    """Write a condition that all rows but these meet, from as few columns as tell them apart."""
    sample = trial.sample
    recipe = sample.recipe
    columns = {
        name: sample.chunk.columns[name].numbers()
        for name in (*recipe.responses[0].columns, *recipe.predictors)
        if name not in sample.lag_names and recipe.kinds[name] in ("float", "float32", "int")
    }
    conditions = []
    for row in rows:
        is_same = np.ones(trial.n, bool)
        differences = []
        for name, values in columns.items():
            differences.append(f"{quoted(name)} != {number(values[row])}")
            is_same &= values == values[row]
            is_told_apart = not np.delete(is_same, rows).any()
            is_unique_in_all_rows = sample.rate == 1 or values[row] % 1  # fractions seldom repeat
            if is_told_apart and is_unique_in_all_rows:
                break
        if not differences or np.delete(is_same, rows).any():
            return None
        conditions.append(f"({' or '.join(differences)})" if differences[1:] else differences[0])
    return " and ".join(dict.fromkeys(conditions))
