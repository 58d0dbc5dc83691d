"""Effects that differ: between studies with known variances, or a slope between groups."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.columns import LABELLED
from probreg.diagnostics.causes.allowance import FEWEST_CLUSTERS, Allowance
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.dependence import Components, whole_columns
from probreg.diagnostics.causes.mean import MOST_CROSSED
from probreg.diagnostics.causes.records import Fix, KnownScale, Slopes, Studies
from probreg.diagnostics.causes.spread import reweighted
from probreg.diagnostics.causes.trial import Predictor, Trial, WithinTransform
from probreg.formula.editing import with_random_slope, with_term
from probreg.formula.expressions import Expression
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import chi2_p_value

LEAST_I_SQUARED = 0.25  # "low", by Higgins et al. (2003)
WRONG_UNITS = 2.0  # a ratio of variances
LEAST_RATIO = 1.3  # of a slope's variance, over that with one slope for all
FEWEST_LEVELS = 3


def known_scale(case: Case) -> KnownScale | None:
    """Find residuals too small for known weights, which no mending of the model would explain.

    Random effects take up any true difference between studies, so beside them too large counts too.
    """
    trial = case.trial
    if not trial.sample.estimate.is_scale_known:
        return None
    is_mixed = trial.sample.recipe.random
    p_value = chi2_p_value(trial.rss, trial.df)
    is_small = trial.variance < 1 / WRONG_UNITS
    is_large = is_mixed and trial.variance > WRONG_UNITS
    if not (is_small or is_large) or min(p_value, 1 - p_value) >= case.alphas.heterogeneity / 10:
        return None
    ratio = float(np.sqrt(trial.variance))
    if is_mixed:  # a free scale may be the same thing as the studies' variance
        return KnownScale(ratio=ratio)
    return KnownScale(ratio=ratio, fix=_inverting(case) or case.fix(weight_type="relative"))


def _inverting(case: Case) -> Fix | None:
    """Take the weights for variances, if that suits both the residuals' size and their pattern."""
    trial = case.trial
    weights = trial.sample.recipe.weights
    if not (weights and isinstance(case.spec.weights, str)):
        return None
    inverted = replace(trial, transform=WithinTransform(trial.sample, 1 / trial.transform.weights))
    is_nearer = abs(np.log(inverted.variance)) < abs(np.log(trial.variance))
    gain = trial.deviance - inverted.deviance - 2 * np.log(trial.transform.weights).sum()
    if not (is_nearer and gain > 0):
        return None
    text = quoted(weights.bare) if weights.bare else f"({case.spec.weights})"
    return case.fix(weights=f"1 / {text}")


def studies(case: Case) -> Studies | None:
    """Find residuals too large for known weights, by Cochran's Q."""
    trial = case.trial
    if not trial.sample.estimate.is_scale_known or trial.sample.recipe.random:
        return None
    ratio = float(np.sqrt(trial.variance))
    p_value = chi2_p_value(trial.rss, trial.df)
    level = case.alphas.heterogeneity
    if p_value >= level or 1 - 1 / trial.variance < LEAST_I_SQUARED:
        return None
    name = None if trial.sample.recipe.absorbed else _study_column(trial)
    fix = case.fix(weight_type="relative")
    if name:
        kind = case.spec.cov_type if case.spec.cov_type in ("classical", "robust") else None
        formula = with_term(case.formula, f"(1 | {quoted(name)})")
        fix = case.fix(formula=formula, cov_type=kind, lags=None)
    return Studies(variable=name, ratio=ratio, p_value=p_value, fix=fix)


def differ_within(case: Case, name: str) -> bool:
    """Tell whether rows differ by far more than their known weights say, even within levels."""
    trial = case.trial
    codes = trial.sample.codes(Expression.of_column(name))
    sums = np.bincount(codes, trial.e * trial.transform.root_weights)
    within = trial.rss - float(sums @ (sums / np.bincount(codes, trial.transform.weights)))
    df = trial.n - len(sums)
    return within > WRONG_UNITS * df and chi2_p_value(within, df) < case.alphas.heterogeneity


def _study_column(trial: Trial) -> str | None:
    """Name a column with a value for each row: labels if there are any, or a running number."""
    sample = trial.sample
    clusters = tuple(cluster.bare for cluster in sample.recipe.clusters if cluster.bare)
    distinct = {
        name: values
        for name, values in whole_columns(sample, (*clusters, *sample.outside))
        if len(np.unique(values)) == trial.n
    }
    labels = (name for name in distinct if sample.chunk.columns[name].kind in LABELLED)
    return next(labels, min(distinct, key=lambda name: np.ptp(distinct[name]), default=None))


class Varying(NamedTuple):
    """A slope that varies, and what allowing for that adds to the log-likelihood."""

    cause: Slopes
    gain: float


class _LevelSlopes(NamedTuple):
    """Each level's own slope, against the scatter about those."""

    anova: Components
    inflation: float  # by a changing variance
    information: float  # of a typical level's slope, over σ²


def slopes(case: Case) -> Varying | None:
    """Test the levels' own slopes, by an F that is exact under one slope and normal errors."""
    trial = case.trial
    groupings = trial.sample.recipe.groupings
    if case.covariance.allows_dependence:
        return None
    numeric = [predictor for predictor in trial.numeric_predictors if predictor.factor]
    pairs = [
        (position, predictor)
        for position, grouping in enumerate(groupings)
        for predictor in numeric[:MOST_CROSSED]
        if predictor.name not in grouping.variables
    ]
    level = case.alphas.heterogeneity / max(len(pairs), 1)
    screened = {
        index: by_level
        for index, pair in enumerate(pairs)
        if (by_level := _level_slopes(trial, *pair)) and by_level.anova.p_value() < level
    }
    if not screened:
        return None
    index = max(screened, key=lambda index: screened[index].anova.gain)
    position, predictor = pairs[index]
    best = screened[index]
    weighted = _level_slopes(reweighted(trial), position, predictor)
    if not weighted:
        return None
    if not all(test.anova.ratio / test.inflation >= LEAST_RATIO for test in (best, weighted)):
        return None
    p_value = max(test.anova.p_value(test.inflation) for test in (best, weighted))
    if p_value >= level:
        return None
    codes = trial.transform.members[position].codes
    cause = Slopes(
        variable=predictor.name,
        by=groupings[position].name,
        sd=float(np.sqrt((best.anova.between - best.anova.within) / best.information)),
        p_value=p_value * len(pairs),
        gap=Allowance((codes,), None).gap(trial),
        fix=_fix(case, position, predictor),
    )
    return Varying(cause, best.anova.gain)


def _level_slopes(trial: Trial, position: int, predictor: Predictor) -> _LevelSlopes | None:
    members = trial.transform.members[position]
    codes = members.codes
    root = trial.transform.root_weights
    z = members.values * root
    grams = members.against(z * root).total().transpose(2, 0, 1)
    inverses = np.linalg.pinv(grams, hermitian=True) if len(z) > 1 else 1 / grams

    def within(values: Array) -> Array:
        sums = members.against((values * root)[None]).total()[0]
        return values - root * members.times(np.einsum("lij,jl->il", inverses, sums))

    centred = (predictor.values - predictor.values.mean()) * root
    x = within(centred)
    e = within(trial.e)
    squares = np.bincount(codes, x * x)
    is_varied = squares > 1e-12 * np.bincount(codes, centred * centred)
    levels = int(is_varied.sum())
    groupings = trial.transform.members
    effects = trial.transform.rank or sum(other.levels * other.width for other in groupings)
    df = trial.n - len(trial.basis) - effects - levels + 1
    if levels < FEWEST_LEVELS or df < levels / 4 + 3:
        return None
    directions = x * is_varied[codes] / np.sqrt(np.maximum(squares, 1e-300))[codes]
    coef = np.bincount(codes, directions * e)
    residuals = e - coef[codes] * directions
    group_leverage = np.einsum("ir,rij,jr->r", z, inverses[codes], z)
    one_minus_h = np.maximum(1 - directions**2 - group_leverage, 0)
    # The residuals' variance where the slopes are measured, over their variance everywhere.
    variance_at_slopes = directions**2 @ residuals**2 / (directions**2 @ one_minus_h + 1e-300)
    inflation = variance_at_slopes / (residuals @ residuals / one_minus_h.sum() + 1e-300)
    between = float(coef @ coef) / (levels - 1)
    anova = Components(between, levels - 1, residuals @ residuals / df, df)
    return _LevelSlopes(anova, max(float(inflation), 1), float(squares[is_varied].mean()))


def _fix(case: Case, position: int, predictor: Predictor) -> Fix:
    grouping = case.trial.sample.recipe.groupings[position]
    columns = grouping.levels.columns
    if grouping.is_random:
        return case.fix(formula=with_random_slope(case.formula, columns, predictor.text))
    if len(grouping.levels) >= FEWEST_CLUSTERS and len(columns) == 1:
        return case.clustering(columns[0])
    levels = ":".join(f"C({quoted(name)})" for name in columns)
    return case.fix(formula=with_term(case.formula, f"{predictor.text}:{levels}"))
