"""From the findings of all the checks to sentences, each with its size and the next step."""

from collections.abc import Iterator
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
from probreg.diagnostics.spread import FITTED, Adjustment, score
from probreg.diagnostics.verdict import Verdict, error_ratios
from probreg.errors import counted, listing
from probreg.inference.call import Call
from probreg.inference.estimate import Residuals
from probreg.inference.records import Test
from probreg.present.numbers import p_text

CURVED_SHARE = 0.002  # of the residual variance; a bend that explains less is trivial
CORRELATED = 0.1
OVERLAPPING = 10.0  # a VIF


@dataclass(frozen=True)
class Findings:
    """All that the checks found."""

    evidence: Evidence
    verdict: Verdict
    tests: dict[str, Test]
    curvature: Curvature
    errors: Errors
    extremes: Extremes
    vif: pd.DataFrame
    alpha: float

    @property
    def is_curved(self) -> bool:
        return (
            self.curvature.robust.p_value < self.alpha / 5 and self.curvature.share > CURVED_SHARE
        )


def on_variance(found: Findings, call: Call, cov_type: str) -> Iterator[str]:
    verdict, recipe = found.verdict, found.evidence.estimate.recipe
    yield verdict.sentence
    if verdict.status == "inconclusive" and cov_type == "classical":
        yield 'Robust errors cost little and do not assume it: fit.with_cov("robust").'
    if verdict.status in ("not found", "inconclusive"):
        yield from _false_alarms(found)
    if verdict.status == "not found" and recipe.has_precisions:
        yield "The weights account for the variance, as far as these checks can tell."
    if verdict.status != "changes":
        return
    if others := verdict.scores.drivers[1:]:
        yield f"It also changes with {', '.join(others)}."
    yield _errors_off(found.evidence, cov_type)
    if rival := _rival(found):
        yield rival
    elif call.options.get("variance") == '"auto"' or recipe.weight_type == "known":
        yield (
            "The weights leave this much unexplained, so trust the robust errors, and treat "
            "observation intervals with care."
        )
    else:
        repair = call.changed(variance="auto", cov_type=None, lags=None)
        yield (
            f"To model the variance, for narrower errors and honest prediction intervals: {repair}"
        )


def _false_alarms(found: Findings) -> Iterator[str]:
    names = {
        "breusch_pagan": "Breusch-Pagan",
        "white": "White",
        "goldfeld_quandt": "Goldfeld-Quandt",
    }
    if alarms := [name for key, name in names.items() if found.tests[key].p_value < found.alpha]:
        rows = found.extremes.outliers
        cause = (
            f"outliers such as {_rows(rows[:3])} explain that better"
            if rows
            else "such tests often do so by chance, or on heavy tails"
        )
        yield (
            f"{' and '.join(alarms)} reject{'s' * (len(alarms) == 1)} constant variance, but "
            f"{cause}."
        )


def _errors_off(evidence: Evidence, cov_type: str) -> str:
    estimate = evidence.estimate
    ratios = np.nan_to_num(error_ratios(estimate, evidence.robust), nan=1.0)
    if estimate.df_model and estimate.names[0] == "Intercept":
        ratios[0] = 1  # it depends on the origin, and is seldom the question
    worst = int(np.abs(np.log(np.maximum(ratios, 1e-9))).argmax())
    step = (
        'Quote the robust ones: fit.with_cov("robust").'
        if cov_type == "classical"
        else "This fit's own errors allow for that."
    )
    return (
        f"The robust standard error of {estimate.names[worst]} is {ratios[worst]:.2f} times the "
        f"classical one. {step}"
    )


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
    if 0 < extremes.outlier_count <= max(3, 0.02 * estimate.nobs) and vanishes(without_outliers):
        return (
            "A few outliers explain this pattern better: without "
            f"{counted(extremes.outlier_count, 'row')}, it goes away."
        )
    return ""


def on_the_rest(found: Findings, call: Call, cov_type: str) -> Iterator[str]:
    errors, extremes, estimate = found.errors, found.extremes, found.evidence.estimate
    if found.is_curved:
        yield _curve(found.curvature, call)
    if extremes.outliers:
        expected = " Changing variance makes some of them." * (found.verdict.status == "changes")
        yield (
            f"There {'is' if extremes.outlier_count == 1 else 'are'} "
            f"{counted(extremes.outlier_count, 'outlier')} "
            f"({_rows(extremes.outliers[:3])}), up to "
            f"{min(extremes.test.statistic, 1e6):.1f} sd from the fit.{expected} "
            'Check them, or discount them with fit.bayes(likelihood="student").'
        )
    if extremes.influential:
        yield (
            f"The fit leans on {_rows(extremes.influential)} (Cook's distance up to "
            f"{extremes.largest_cooks:.2f}). See fit.influence()."
        )
    odd = abs(errors.skewness) > 0.5 or abs(errors.kurtosis - 3) > 1
    if (
        found.tests["jarque_bera"].p_value < found.alpha / 5
        and odd
        and found.verdict.status != "changes"
    ):
        yield (
            f"The residuals are not normal (skewness {errors.skewness:.1f}, kurtosis "
            f"{errors.kurtosis:.1f}). "
            "That matters for observation intervals, and little for the coefficients."
        )
    serial = found.tests["durbin_watson"]
    if (
        serial.p_value < found.alpha / 5
        and errors.autocorrelation > CORRELATED
        and cov_type not in ("HAC", "cluster")
    ):
        lags = max(round(estimate.nobs**0.25), 1)
        yield (
            f"Neighbouring residuals are correlated ({errors.autocorrelation:.2f}, "
            f"{p_text(serial.p_value)}). If the rows "
            f'are in time order, use fit.with_cov("HAC", lags={lags}); if they come in groups, '
            "cluster by those."
        )
    yield from _overlap(found)
    if (
        estimate.known
        and not 0.5 < estimate.variance < 2
        and abs(np.log(estimate.variance)) > 3 * np.sqrt(2 / estimate.df_resid)
    ):
        yield (
            f"The residuals are {np.sqrt(estimate.variance):.3g} times as large as the known "
            "weights say. "
            'Check their units, or use weight_type="relative".'
        )


def _rows(labels: list[Any]) -> str:
    return f"row{'s' * (len(labels) > 1)} {listing(labels)}"


def _curve(curvature: Curvature, call: Call) -> str:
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


def _overlap(found: Findings) -> Iterator[str]:
    """Name collinear terms, except those that overlap only because they share a variable."""
    design, vif = found.evidence.estimate.recipe.design, found.vif[found.vif.df > 0]
    inflation = vif.gvif ** (1 / vif.df)
    terms = [":".join(term) for term in design.terms if len(term) == 1]
    crossed = {name for term in design.terms if len(term) > 1 for name in term}
    alone = [
        t
        for t in terms
        if t not in crossed
        and all(len(design.uses[c]) == 1 for c in design.factors[t].expression.columns)
    ]
    high = inflation[inflation.index.isin(alone) & (inflation > OVERLAPPING)].sort_values(
        ascending=False
    )
    if len(high):
        yield (
            f"Collinearity widens the errors of {listing(high.index)}, by up to "
            f"{np.sqrt(high.iloc[0]):.3g} "
            "times. Test such terms jointly with fit.test(), and see fit.vif()."
        )
