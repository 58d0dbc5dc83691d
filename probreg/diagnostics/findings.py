"""Which of the checks' results matter, as typed findings."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from probreg.design.rows import Rows
from probreg.diagnostics.candidates import Candidate
from probreg.diagnostics.checks import CHECKS, Checks, run_checks
from probreg.diagnostics.collinearity import vif
from probreg.diagnostics.curvature import Curvature
from probreg.diagnostics.influence import Extremes, Influence
from probreg.diagnostics.residual_tests import ResidualTests
from probreg.diagnostics.variance_scores import Adjustment, score
from probreg.diagnostics.verdict import Verdict, std_error_ratios
from probreg.estimators.estimate import Estimate, Residuals
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.choice import sandwich
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.level_clusters import spans
from probreg.inference.covariances.mixed import outermost
from probreg.numerics.arrays import Array
from probreg.numerics.significance import Test

SLIGHT_BEND = 0.002  # shares of the residual variance that a bend explains
STRONG_BEND = 0.1
CORRELATED = 0.1  # at lag 1
COLLINEAR = 10.0  # a VIF
SLIGHT_SKEWNESS = 0.5
SLIGHT_KURTOSIS = 1.0  # beyond the normal's 3
MOSTLY_GONE = 0.25  # the share of a variance score that is left once its cause is removed
HALF_GONE = 0.5  # which is enough, if what is left is not even significant at UNCLEAR
UNCLEAR = 0.1
FEW_OUTLIERS = 0.02  # of the rows
SIDE_ISSUES = 5  # which share the level alpha between them
ALARMS = ("breusch_pagan", "white", "goldfeld_quandt")

Rival = Literal["curve", "part curve", "outliers"]  # what explains a changing variance better


class StdErrorGap(NamedTuple):
    """The column whose robust standard error is furthest from the classical one."""

    column: str
    ratio: float


class Dependence(NamedTuple):
    """Correlation between neighbouring residuals."""

    correlation: float
    p_value: float


class Collinearity(NamedTuple):
    """Collinear terms, worst first, and how many times wider the worst one's errors are."""

    terms: list[str]
    widening: float


@dataclass(frozen=True)
class Findings:
    """The verdict and the tests, and each thing that is worth saying of them."""

    verdict: Verdict
    tests: dict[str, Test]
    alpha: float
    alarms: list[str] = field(default_factory=list)  # named tests that the verdict overrules
    std_error_gap: StdErrorGap | None = None
    rival: Rival | None = None
    curve: Curvature | None = None
    extremes: Extremes | None = None
    non_normal: ResidualTests | None = None
    dependence: Dependence | None = None
    collinearity: Collinearity | None = None
    known_scale: float | None = None  # the residual sd, where known weights say that it is 1
    has_robust_errors: bool = True  # which crossed random effects lack

    @property
    def is_heteroskedastic(self) -> bool:
        return self.verdict.status == "changes"

    @property
    def were_checks_run(self) -> bool:
        return self.extremes is not None


def diagnose(
    covariance: Covariance,
    robust: Covariance,
    rows: Rows,
    candidates: list[Candidate],
    verdict: Verdict,
    order_by: str | None,
    alpha: float,
) -> Findings:
    estimate = covariance.estimate
    if not estimate.ssr or estimate.df_resid < 3:
        reason = "there are too few rows" if estimate.ssr else "the fit is perfect"
        return Findings(verdict, {name: Test(name, reason=reason) for name in CHECKS}, alpha)
    checks = run_checks(estimate, rows, candidates, verdict, order_by, alpha)

    def is_clear(test: str) -> bool:
        return checks.tests[test].p_value < alpha / SIDE_ISSUES

    changes = verdict.status == "changes"
    is_curved = is_clear("curvature") and checks.curvature.share > SLIGHT_BEND
    shape = checks.residuals
    is_slight = abs(shape.skewness) < SLIGHT_SKEWNESS and abs(shape.kurtosis - 3) < SLIGHT_KURTOSIS
    is_dependent = is_clear("durbin_watson") and shape.autocorrelation > CORRELATED
    alarms = [name for name in ALARMS if checks.tests[name].p_value < alpha]
    is_mixed = estimate.recipe.is_mixed
    has_robust_errors = not is_mixed or all(own.is_nested for own in spans(rows, outermost(rows)))
    quoted = covariance
    if changes and has_robust_errors and covariance.kind == "classical":
        quoted = sandwich(estimate, rows, "robust") if is_mixed else robust
    return Findings(
        verdict=verdict,
        tests=checks.tests,
        alpha=alpha,
        alarms=alarms if verdict.status in ("not found", "inconclusive") else [],
        std_error_gap=_std_error_gap(quoted) if changes and has_robust_errors else None,
        rival=_rival(estimate, rows, candidates, verdict, checks, is_curved, alpha)
        if changes
        else None,
        curve=replace(checks.curvature, straightened=None) if is_curved else None,
        extremes=checks.extremes,
        non_normal=shape if is_clear("jarque_bera") and not (changes or is_slight) else None,
        dependence=Dependence(shape.autocorrelation, checks.tests["durbin_watson"].p_value)
        if is_dependent and not covariance.allows_dependence
        else None,
        collinearity=_collinearity(estimate),
        known_scale=_known_scale(estimate),
        has_robust_errors=has_robust_errors,
    )


def _std_error_gap(covariance: Covariance) -> StdErrorGap | None:
    """Compare only the errors that the data can estimate."""
    estimate = covariance.estimate
    ratios = std_error_ratios(covariance)
    is_left_out = covariance.is_blind_to(Contrasts.of_coefficients(estimate, labelled=False))
    if estimate.df_model and estimate.names[0] == "Intercept":
        is_left_out[0] = True  # it depends on the origin, and is seldom the question
    gaps = np.where(is_left_out, np.nan, np.abs(np.log(np.maximum(ratios, 1e-9))))
    if np.isnan(gaps).all():
        return None
    worst = int(np.nanargmax(gaps))
    return StdErrorGap(estimate.names[worst], ratios[worst])


def _rival(
    estimate: Estimate,
    rows: Rows,
    candidates: list[Candidate],
    verdict: Verdict,
    checks: Checks,
    is_curved: bool,
    alpha: float,
) -> Rival | None:
    """Tell whether a missing curve or a few outliers explain the changing variance better."""
    driver = verdict.scores.drivers[0]
    before = verdict.scores.tests[driver].statistic
    cutoff = checks.extremes.cutoff

    def vanishes(adjust: Adjustment | None) -> bool:
        after = score(estimate, rows, candidates, alpha, adjust)
        left = after.tests[driver].statistic if driver in after.tests else 0
        return left < before * (MOSTLY_GONE if after.p_value < UNCLEAR else HALF_GONE)

    def without_outliers(residuals: Residuals) -> Array:
        return np.where(np.abs(Influence.of(residuals).studentized) > cutoff, np.nan, residuals.e)

    if is_curved and vanishes(checks.curvature.straightened):
        return "curve"
    if is_curved and checks.curvature.share > STRONG_BEND:
        return "part curve"
    are_few = 0 < checks.extremes.outlier_count <= max(3, FEW_OUTLIERS * estimate.nobs)
    return "outliers" if are_few and vanishes(without_outliers) else None


def _collinearity(estimate: Estimate) -> Collinearity | None:
    """Find collinear terms, except those that are so only because they share a variable."""
    design = estimate.recipe.design
    table = vif(estimate)
    table = table[table.df > 0]
    inflation = table.gvif ** (1 / table.df)
    crossed = {name for term in design.terms if len(term) > 1 for name in term}
    alone = [
        name
        for name, factor in design.factors.items()
        if name not in crossed and all(len(design.uses[c]) == 1 for c in factor.expression.columns)
    ]
    high = inflation[inflation.index.isin(alone) & (inflation > COLLINEAR)]
    high = high.sort_values(ascending=False)
    return Collinearity(high.index.tolist(), np.sqrt(high.iloc[0])) if len(high) else None


def _known_scale(estimate: Estimate) -> float | None:
    allowed = max(np.log(2), 3 * np.sqrt(2 / estimate.df_resid))
    if not estimate.is_scale_known or abs(np.log(estimate.variance)) < allowed:
        return None
    return float(np.sqrt(estimate.variance))
