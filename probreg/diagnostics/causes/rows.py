"""Single rows: far from the fit, far out in a predictor, or both."""

import numpy as np
import scipy

from probreg.diagnostics.causes.criterion import Case, Rival, own_variance_gain, shape_gain
from probreg.diagnostics.causes.model import ROUNDING, Model
from probreg.diagnostics.causes.records import Bounded, FarOutliers, LoneRow, Outliers
from probreg.diagnostics.causes.response import FAR, number
from probreg.estimators.choice import resistant_residuals
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array

MOST_OUTLIERS = 20
MOST_COST = 100_000  # rows × columns², of a resistant fit


def outliers(case: Case) -> Rival | None:
    """Give the r rows furthest from a resistant fit a variance or a mean of their own."""
    if case.has(Outliers) or case.spec.resistant:
        return None
    model = case.model
    sizes = _resistant_sizes(model)
    ranked = np.argsort(-sizes, kind="stable")[: min(MOST_OUTLIERS, model.df // 3) + 1]
    counts = np.arange(1, len(ranked))
    # Cut after one row, at the widest gap, and at the two least likely (Rényi 1953).
    gaps = -np.diff(np.log(sizes[ranked] + 1e-300))
    tried = [
        (*_scores(case, ranked[:r]), r)
        for r in {1, gaps.argmax() + 1, *counts[np.argsort(-gaps * counts)[:2]]}
    ]
    shaped, score, count = max(tried)
    if min(shaped, score) <= case.bar:
        return None
    rows = ranked[:count]
    rest = model.adding(_indicators(model, rows))
    far = _far_predictor(model, rows)
    condition = _leaving_out(model, rows)
    mended = case.without(rows, condition)
    moved = np.delete(rest.e - model.e, rows)
    worst = model.adding(_indicators(model, rows[1:])).rss - rest.rss
    excess = (model.rss - rest.rss) * model.sample.rate
    cause = (FarOutliers if far else Outliers)(
        variable=far or model.sample.recipe.response,
        rows=model.sample.chunk.index[rows].tolist(),
        distance=float(np.sqrt(max(worst, 0) / rest.variance)),
        widening=float(np.sqrt((rest.rss + excess) / model.df / rest.variance)),
        shift=float(np.sqrt(moved @ moved * model.sample.rate / rest.variance)),
        fix=mended.changes if condition else case.resisting(),
    )
    return Rival(score, cause, mended, case.mended(rest))


def _resistant_sizes(model: Model) -> Array:
    """Take some steps of the S estimator from least squares, and from two central halves."""
    basis = model.basis[:, : model.n]
    if not 0 < model.n * len(basis) ** 2 <= MOST_COST or model.within.members:
        return np.abs(model.std_residuals)
    starts = [np.zeros(len(basis))]
    for distances in (model.leverage, np.abs(model.y - np.median(model.y))):
        half = distances <= np.median(distances)
        starts.append(np.linalg.lstsq(basis.T[half], model.e[half], rcond=None)[0])
    residuals = resistant_residuals(basis, model.e, np.array(starts), model.least_rss**0.5)
    return np.abs(residuals) * model.has_residual


def _indicators(model: Model, rows: Array) -> Array:
    columns = np.zeros((len(rows), model.n))
    columns[np.arange(len(rows)), rows] = 1
    return columns


def _scores(case: Case, rows: Array) -> tuple[float, float]:
    """Score some rows as outliers: with the errors' shape free, and under normal errors."""
    model = case.model
    if case.has(Bounded) and not _lie_beyond(model.y, rows):  # its residuals have no one shape
        return -np.inf, -np.inf
    indicators = model.unit_columns(_indicators(model, rows))
    columns = indicators - indicators @ model.basis.T @ model.basis
    sizes = np.linalg.pinv(columns @ columns.T, ROUNDING, True) @ columns @ model.residuals
    moves = sizes @ columns
    r = len(rows)
    # They are r of all the rows, or of the m with most leverage, where m has a prior 1/(m² + m).
    m = np.sum(model.leverage >= model.leverage[rows].min() - ROUNDING) / model.sample.rate
    log_choices = min(
        _log_choose(model.n / model.sample.rate, r), _log_choose(m, r) + np.log(m * m + m)
    )
    shift = columns.sum(axis=0)
    shifted = (shift @ model.residuals) ** 2 / (shift @ shift + ROUNDING)
    gains = own_variance_gain(model, moves @ moves, r), own_variance_gain(model, shifted, 1)
    score = case.score(max(gains), r > 1, r + 1) - log_choices
    if score <= case.bar:
        return -np.inf, score
    rest = (model.e - moves[: model.n]) / np.sqrt(model.one_minus_h)
    rest = np.delete(rest, np.r_[rows, np.flatnonzero(~model.has_residual)])
    # Long tails would resist these rows too, so they may take the fit to the others.
    resisted = (model.residuals - moves + sizes @ indicators)[: model.n]
    scale_lost = model.df / 2 * np.log(max(resisted @ resisted / (model.e @ model.e), 1))
    tails = shape_gain(resisted[model.has_residual], model.df)
    return score + shape_gain(rest, model.df - r) - max(case.shape, tails - scale_lost), score


def _log_choose(n: float, r: int) -> float:
    return float(-scipy.special.betaln(n - r + 1, r + 1) - np.log(n + 1))


def _far_predictor(model: Model, rows: Array, by_range: bool = False) -> str | None:
    return next(
        (
            predictor.name
            for predictor in model.numeric
            if _lie_beyond(predictor.values, rows, by_range)
        ),
        None,
    )


def _lie_beyond(values: Array, rows: Array, by_range: bool = False) -> bool:
    """Tell whether some rows lie several sds, or ranges, beyond all the others."""
    rest = np.delete(values, rows)
    gaps = np.maximum(values[rows] - rest.max(), rest.min() - values[rows])
    return bool(gaps.min() > FAR * (np.ptp(rest) if by_range else rest.std()))


def lone_row(case: Case) -> LoneRow | None:
    """Find a row that all but sets a slope."""
    model = case.model.unfiltered
    rows = model.leverage.argmax(keepdims=True)
    leverage = min(float(model.leverage[rows[0]]), 1)
    if leverage <= 0.5 or model.sample.rate < 1 or not (name := _far_predictor(model, rows, True)):
        return None
    return LoneRow(variable=name, rows=model.sample.chunk.index[rows].tolist(), leverage=leverage)


def _leaving_out(model: Model, rows: Array) -> str | None:
    """Write a condition that all rows but these meet, from as few columns as tell them apart."""
    sample = model.sample
    recipe = sample.recipe
    columns = {
        name: sample.chunk.columns[name].numbers()
        for name in (*recipe.responses[0].columns, *recipe.predictors)
        if name not in sample.lag_names and recipe.kinds[name] in ("float", "float32", "int")
    }
    conditions = []
    for row in rows:
        is_same = np.ones(model.n, bool)
        differences = []
        for name, values in columns.items():
            differences.append(f"{quoted(name)} != {number(values[row])}")
            is_same &= values == values[row]
            is_unique_in_all_rows = sample.rate == 1 or values[row] % 1  # fractions seldom repeat
            if is_unique_in_all_rows and not np.delete(is_same, rows).any():
                break
        if not differences or np.delete(is_same, rows).any():
            return None
        conditions.append(f"({' or '.join(differences)})" if differences[1:] else differences[0])
    return " and ".join(dict.fromkeys(conditions))
