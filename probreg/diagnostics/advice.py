"""From the findings of all the checks to sentences, each with its size and the next step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.design.words import quoted
from probreg.diagnostics.curvature import Curvature
from probreg.diagnostics.errors import Errors
from probreg.diagnostics.evidence import Evidence
from probreg.diagnostics.influence import Extremes, measures
from probreg.diagnostics.spread import Adjustment, score
from probreg.diagnostics.suspects import FITTED
from probreg.diagnostics.verdict import Verdict, error_ratios
from probreg.errors import counted, listing
from probreg.inference.call import Call
from probreg.inference.covariance import Covariance
from probreg.inference.estimate import Residuals
from probreg.inference.records import Test
from probreg.present.numbers import p_text

SLIGHT, STRONG = 0.002, 0.1  # shares of the residual variance that a bend explains
CORRELATED = 0.1
OVERLAPPING = 10.0  # a VIF
_NAMED_TESTS = {
    "breusch_pagan": "Breusch-Pagan",
    "white": "White",
    "goldfeld_quandt": "Goldfeld-Quandt",
}


@dataclass(frozen=True)
class Findings:
    """A fit, and all that the checks found."""

    evidence: Evidence
    covariance: Covariance
    call: Call
    verdict: Verdict
    tests: dict[str, Test]
    curvature: Curvature
    errors: Errors
    extremes: Extremes
    vif: pd.DataFrame
    alpha: float

    @property
    def changes(self) -> bool:
        return self.verdict.status == "changes"

    def is_clear(self, test: str) -> bool:
        """Hold side issues to a stricter level, as there are five of them."""
        return self.tests[test].p_value < self.alpha / 5

    @property
    def is_curved(self) -> bool:
        return self.is_clear("curvature") and self.curvature.share > SLIGHT


def advise(found: Findings) -> dict[str, str]:
    """Give a sentence or two on each topic that calls for them, the verdict first."""
    return {topic: text for topic, write in _TOPICS.items() if (text := write(found))}


def _verdict(found: Findings) -> str:
    verdict = found.verdict
    if found.changes and (others := verdict.scores.drivers[1:]):
        return f"{verdict.sentence} It also changes with {', '.join(others)}."
    if verdict.status == "not found" and found.evidence.estimate.recipe.has_precisions:
        return f"{verdict.sentence} The weights account for it, as far as these checks can tell."
    return verdict.sentence


def _alarms(found: Findings) -> str:
    alarms = [name for key, name in _NAMED_TESTS.items() if found.tests[key].p_value < found.alpha]
    if not alarms or found.verdict.status not in ("not found", "inconclusive"):
        return ""
    cause = "Such tests often do so by chance, or on heavy tails"
    if rows := found.extremes.outliers:
        cause = (
            f"One row can decide such tests, so the outliers at {_rows(rows[:3])} may explain that"
        )
    if found.verdict.status == "inconclusive":
        cause += "; but with so few rows, the variance stays in doubt"
    return f"{' and '.join(alarms)} reject{'s' * (len(alarms) == 1)} constant variance. {cause}."


def _standard_errors(found: Findings) -> str:
    estimate, is_classical = found.evidence.estimate, found.covariance.kind == "classical"
    if found.verdict.status == "inconclusive" and is_classical:
        return 'Robust errors cost little, and hold either way: fit.with_cov("robust").'
    if not found.changes:
        return ""
    covariance = found.evidence.robust if is_classical else found.covariance
    ratios = np.nan_to_num(error_ratios(estimate, covariance), nan=1.0)
    if estimate.df_model and estimate.names[0] == "Intercept":
        ratios[0] = 1  # it depends on the origin, and is seldom the question
    worst = int(np.abs(np.log(np.maximum(ratios, 1e-9))).argmax())
    size = (
        f"standard error of {estimate.names[worst]} is {ratios[worst]:.2f} times the classical one"
    )
    if is_classical:
        return f'The robust {size}. Quote the robust ones: fit.with_cov("robust").'
    return f"This fit's errors allow for a changing variance: its {size}."


def _repair(found: Findings) -> str:
    call, recipe = found.call, found.evidence.estimate.recipe
    if not found.changes:
        return ""
    if rival := _rival(found):
        return rival
    care = "Trust the robust errors, and treat observation intervals with care."
    if call.failed_variance:
        return f"The form {call.failed_variance!r} could not be fitted to all the rows. {care}"
    if call.options.get("variance") == '"auto"' and not recipe.spread:
        return f"No model of the variance did better by BIC, though variance= can force one. {care}"
    if call.options.get("variance") == '"auto"' or recipe.weight_type == "known":
        return f"The weights leave this much unexplained. {care}"
    repair = call.changed(
        variance="auto", **{} if found.covariance.allows_dependence else {"cov_type": None}
    )
    return f"To model the variance, for narrower errors and honest prediction intervals: {repair}"


def _rival(found: Findings) -> str:
    """Say if a missing curve or a few outliers explain the pattern better."""
    evidence, extremes = found.evidence, found.extremes
    estimate, driver = evidence.estimate, found.verdict.scores.drivers[0]
    before = found.verdict.scores.tests[driver].statistic

    def vanishes(adjust: Adjustment | None) -> bool:
        after = score(estimate, evidence.rows, evidence.suspects, found.alpha, adjust)
        left = after.tests[driver].statistic if driver in after.tests else 0
        return left < 0.25 * before or (not after.p_value < 0.1 and left < 0.5 * before)

    def without_outliers(at: Residuals, cutoff: float = extremes.cutoff) -> Array:
        return np.where(np.abs(measures(at)[1]) > cutoff, np.nan, at.e)

    if found.is_curved and vanishes(found.curvature.straightened):
        return (
            "A missing curve explains this pattern better than a changing variance does, so mend "
            "the mean first."
        )
    if found.is_curved and found.curvature.share > STRONG:
        return "A missing curve makes part of this pattern, so mend the mean, then diagnose again."
    if 0 < extremes.outlier_count <= max(3, 0.02 * estimate.nobs) and vanishes(without_outliers):
        return (
            "A few outliers explain this pattern better: without "
            f"{counted(extremes.outlier_count, 'row')}, it goes away."
        )
    return ""


def _curve(found: Findings) -> str:
    curvature, call = found.curvature, found.call
    if not found.is_curved:
        return ""
    size = (
        f"a curve would explain {curvature.share:.1%} of the residual variance "
        f"({p_text(curvature.robust.p_value)})"
    )
    if curvature.where == FITTED:
        return (
            f"The mean is not straight: {size}. Try an interaction, a spline, or the log of the "
            "response."
        )
    bent = call.of_formula(f"{call.formula} + I(center({quoted(curvature.where)})**2)")
    return f"The mean bends with {curvature.where}: {size}. Try {bent}"


def _outliers(found: Findings) -> str:
    extremes, count = found.extremes, found.extremes.outlier_count
    if not extremes.outliers:
        return ""
    size = f"{min(extremes.test.statistic, 1e6):.1f} sd from the fit"
    expected = " A changing variance makes outliers by itself." * found.changes
    if count == 1:
        which, them = f"There is an outlier at {_rows(extremes.outliers)}, {size}.", "it"
    else:
        which, them = (
            f"There are {count:,} outliers, up to {size}; the worst are "
            f"{_rows(extremes.outliers[:3])}.",
            "them",
        )
    return (
        f'{which}{expected} Check {them}, or discount {them} with fit.bayes(likelihood="student").'
    )


def _influence(found: Findings) -> str:
    rows, largest = found.extremes.influential, found.extremes.largest_cooks
    text = (
        f"The fit leans on {_rows(rows)} (Cook's distance up to {largest:.3g}). See "
        "fit.influence()."
    )
    return text if rows else ""


def _normality(found: Findings) -> str:
    skewness, kurtosis = found.errors.skewness, found.errors.kurtosis
    is_slight = abs(skewness) < 0.5 and abs(kurtosis - 3) < 1
    if found.changes or is_slight or not found.is_clear("jarque_bera"):
        return ""
    return (
        f"The residuals are not normal (skewness {skewness:.1f}, kurtosis {kurtosis:.1f}). That "
        "matters for observation intervals, and little for the coefficients."
    )


def _dependence(found: Findings) -> str:
    correlation, n = found.errors.autocorrelation, found.evidence.estimate.nobs
    if found.covariance.allows_dependence or not (
        found.is_clear("durbin_watson") and correlation > CORRELATED
    ):
        return ""
    # Andrews' (1991) bandwidth for AR(1) errors
    lags = 1.1447 * (4 * n * correlation**2 / max(1 - correlation**2, 1e-3) ** 2) ** (1 / 3)
    return (
        f"Neighbouring residuals are correlated ({correlation:.2f}, "
        f"{p_text(found.tests['durbin_watson'].p_value)}). If the rows are in time order, use "
        f'fit.with_cov("HAC", lags={int(np.clip(lags, 1, n // 4 + 1))}); if they come in groups, '
        "cluster by those."
    )


def _overlap(found: Findings) -> str:
    """Name collinear terms, except those that overlap only because they share a variable."""
    design, vif = found.evidence.estimate.recipe.design, found.vif[found.vif.df > 0]
    inflation = vif.gvif ** (1 / vif.df)
    crossed = {name for term in design.terms if len(term) > 1 for name in term}
    alone = [
        name
        for name, factor in design.factors.items()
        if name not in crossed and all(len(design.uses[c]) == 1 for c in factor.expression.columns)
    ]
    high = inflation[inflation.index.isin(alone) & (inflation > OVERLAPPING)].sort_values(
        ascending=False
    )
    if not len(high):
        return ""
    return (
        f"Collinearity widens the errors of {listing(high.index)}, by up to "
        f"{np.sqrt(high.iloc[0]):.3g} times. Test such terms jointly with fit.test(), and see "
        "fit.vif()."
    )


def _known_scale(found: Findings) -> str:
    estimate = found.evidence.estimate
    if not estimate.known or abs(np.log(estimate.variance)) < max(
        np.log(2), 3 * np.sqrt(2 / estimate.df_resid)
    ):
        return ""
    return (
        f"The residuals are {np.sqrt(estimate.variance):.3g} times as large as the known weights "
        'say. Check their units, or use weight_type="relative".'
    )


def _rows(labels: list[Any]) -> str:
    return f"row{'s' * (len(labels) > 1)} {listing(labels)}"


_TOPICS: dict[str, Callable[[Findings], str]] = {
    "verdict": _verdict,
    "alarms": _alarms,
    "standard errors": _standard_errors,
    "repair": _repair,
    "curve": _curve,
    "outliers": _outliers,
    "influence": _influence,
    "normality": _normality,
    "dependence": _dependence,
    "overlap": _overlap,
    "known scale": _known_scale,
}
