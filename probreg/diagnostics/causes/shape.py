"""The distribution of the errors, and columns that nearly repeat one another."""

from dataclasses import replace

import numpy as np
import scipy

from probreg.diagnostics.causes.allowance import intraclass
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.dependence import suspected
from probreg.diagnostics.causes.records import Collinear, Tails
from probreg.diagnostics.causes.trial import standardised
from probreg.numerics.arrays import Array

SLIGHT_SKEWNESS = 0.5
SLIGHT_KURTOSIS = 1.0  # beyond the normal's 3
FEWEST_ROWS = 20  # for the approximations to hold
HEAVY = 2.326  # a one-sided test at 1%
COLLINEAR = 10.0  # a VIF


def tails(case: Case) -> Tails | None:
    trial = case.trial
    kept = trial.has_residual
    errors = standardised(trial.e[kept] / np.sqrt(1 - trial.transform.leverage[kept]))
    skewness, kurtosis = _moments(errors)
    is_skewed = abs(skewness) >= SLIGHT_SKEWNESS
    is_heavy = kurtosis - 3 >= SLIGHT_KURTOSIS
    if not (is_skewed or is_heavy):
        return None
    # Correlations add Σρ³ to the variance of the skewness (Lomnicki 1961), and less to the other.
    allowance = suspected(case, trial)
    cube = allowance.persistence(trial.std_residuals) ** 3
    inflations = [(1 + cube) / (1 - cube)]
    for codes in allowance.partitions:
        others = np.bincount(codes)[codes].mean() - 1
        inflations.append(1 + others * min(abs(intraclass(trial.std_residuals, codes)), 1) ** 3)
    if len(errors) < FEWEST_ROWS:
        return None
    n = max(len(errors) / max(inflations), 8)
    level = case.alphas.tails
    is_skewed &= 2 * scipy.special.ndtr(-abs(_skewness_score(skewness, n))) < level / 4
    is_heavy &= scipy.special.ndtr(-_kurtosis_score(kurtosis, n)) < level * 3 / 4
    if not (is_skewed or is_heavy):
        return None
    return Tails(variable=trial.sample.recipe.response, skewness=skewness, kurtosis=kurtosis)


def has_heavy_tails(errors: Array) -> bool:
    """Tell whether the kurtosis is well beyond the 3 + 1.5·skewness² of a gamma distribution."""
    if len(errors) < FEWEST_ROWS:
        return False
    skewness, kurtosis = _moments(standardised(errors))
    return _kurtosis_score(max(kurtosis - 2 * skewness**2, 2), len(errors)) > HEAVY


def _moments(errors: Array) -> tuple[float, float]:
    squares = errors * errors
    return float(np.mean(squares * errors)), float(np.mean(squares * squares))


def _skewness_score(skewness: float, n: float) -> float:
    # D'Agostino (1970)
    scaled = skewness * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (beta - 1)) - 1
    return float(np.arcsinh(scaled * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2))


def _kurtosis_score(kurtosis: float, n: float) -> float:
    # Anscombe and Glynn (1983)
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    scaled = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    root = np.cbrt((1 - 2 / a) / max(1 + scaled * np.sqrt(2 / (a - 4)), 1e-9))
    return float((1 - 2 / (9 * a) - root) / np.sqrt(2 / (9 * a)))


def collinear(case: Case) -> Collinear | None:
    """Find numbers whose VIF is surely over 10, unless that is only from sharing a variable."""
    trial = case.trial
    names = [
        predictor.factor
        for predictor in trial.numeric_predictors
        if predictor.is_alone and predictor.factor in trial.directions
    ]
    if not names or len(trial.basis) < 2:
        return None
    columns = trial.x[[trial.names.index(name) for name in names]]
    constant_only = replace(trial, x=np.ones((1, trial.n)) * trial.has_constant)
    directions = [trial.directions[name] for name in names]
    unexplained = np.einsum("ij,ij->i", trial.transform.apply(columns), directions)
    vifs = np.square(constant_only.residualised(columns)).sum(axis=1) / np.square(unexplained)
    # What the others leave of a column is χ² on the residual df.
    critical_f = scipy.special.fdtri(trial.n, max(trial.df, 1), 1 - case.alphas.tails)
    order = np.argsort(-vifs)
    if vifs[order[0]] <= COLLINEAR * critical_f:
        return None
    terms = [names[position] for position in order if vifs[position] > COLLINEAR]
    return Collinear(variable=terms[0], terms=terms, widening=float(np.sqrt(vifs[order[0]])))
