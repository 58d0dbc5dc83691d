"""The verdict on the variance in words, with sizes."""

from dataclasses import dataclass

import numpy as np

from probreg.core.arrays import Array
from probreg.design.rows import Rows
from probreg.diagnostics.profile import Profile, profile
from probreg.diagnostics.spread import FEWEST_DF, Scores, score
from probreg.diagnostics.suspects import Suspect
from probreg.inference.covariance import Covariance, classical
from probreg.inference.estimate import Estimate
from probreg.present.numbers import p_text

TRIVIAL_RATIO = 1.2  # of the greatest residual sd to the least
TRIVIAL_ERROR = 0.1  # of a classical standard error
REASSURING = 1.5  # a test that would miss a larger ratio than this is inconclusive


@dataclass(frozen=True)
class Verdict:
    """Whether the variance changes by enough to matter."""

    status: str  # "changes", "trivial", "not found", "inconclusive" or "untestable"
    sentence: str
    scores: Scores
    sd_ratio: float = np.nan


def error_ratios(estimate: Estimate, covariance: Covariance) -> Array:
    """Give each standard error over the classical one."""
    return covariance.of_coefficients(estimate) / classical(estimate).of_coefficients(estimate)


def judge(
    estimate: Estimate, rows: Rows, suspects: list[Suspect], robust: Covariance, alpha: float
) -> Verdict:
    scores, cause = Scores({}, {}, [], np.nan), "the fit is perfect"
    if estimate.ssr:
        cause = f"the residuals have only {estimate.df_resid} df"
        if estimate.df_resid >= FEWEST_DF:
            scores = score(estimate, rows, suspects, alpha)
            cause = "there is no variable with rows enough to test it against"
    subject = (
        "the variance of the weighted residuals"
        if estimate.recipe.has_precisions
        else "the variance"
    )
    if not scores.tests:
        return Verdict(
            "untestable", f"{subject.capitalize()} cannot be tested, as {cause}.", scores
        )
    evidence = p_text(scores.p_value)
    if not scores.drivers:
        # The sd ratio between two halves of the data that a 5% test finds four times in five.
        missed = np.exp(2.8 * np.sqrt(max(scores.kurtosis - 1, 2) / estimate.df_resid))
        if missed > REASSURING:
            sentence = (
                f"No change in {subject} was found ({evidence}), but that is not an all-clear: "
                f"{estimate.nobs:,} rows could miss a {missed:.1f}-fold change in the sd."
            )
            return Verdict("inconclusive", sentence, scores)
        return Verdict(
            "not found", f"There is no evidence that {subject} changes ({evidence}).", scores
        )

    driver = next(suspect for suspect in suspects if suspect.name == scores.drivers[0])
    sds = profile(estimate, rows, driver)
    # Only errors that are estimated well can tell that the classical ones are off.
    firm = error_ratios(estimate, robust)[robust.df >= min(500, robust.df.max())]
    off = np.nanmax(np.abs(firm / np.sqrt(estimate.variance / estimate.scale) - 1), initial=0)
    if max(sds.ratio, scores.joint_ratio) < TRIVIAL_RATIO and off < TRIVIAL_ERROR:
        sentence = (
            f"The change in {subject} with {driver.name} is detectable ({evidence}) but trivial: "
            f"the sd varies by {sds.ratio - 1:.0%}, and classical errors are within "
            f"{max(off, 0.01):.0%}."
        )
        return Verdict("trivial", sentence, scores, sds.ratio)
    sentence = f"{subject.capitalize()} {_course(driver.name, sds)} ({evidence})."
    if scores.joint_ratio > TRIVIAL_RATIO * sds.ratio and sds.ratio < REASSURING:
        sentence += f" With all variables together it changes about {scores.joint_ratio:.1f} times."
    return Verdict("changes", sentence, scores, sds.ratio)


def _course(name: str, sds: Profile) -> str:
    size = f"{sds.ratio:.1f} times" if sds.ratio < 1e4 else "over 10,000 times"
    high, low = int(sds.sds.argmax()), int(sds.sds.argmin())
    if not sds.ordered:
        return (
            f"differs by {name}: the residual sd is {size} as large for {sds.labels[high]!r} as "
            f"for {sds.labels[low]!r}"
        )
    logs = np.log(np.maximum(sds.sds, 1e-300))
    rise, span = logs[-1] - logs[0], np.ptp(logs)
    if abs(rise) >= 0.6 * span:
        verb, top, bottom = ("grows", "high", "low") if rise > 0 else ("falls", "low", "high")
        return (
            f"{verb} with {name}: the residual sd is {size} as large at {top} values as at "
            f"{bottom} ones"
        )
    shape = "least" if (logs[0] + logs[-1]) / 2 > logs[1:-1].mean() else "greatest"
    return (
        f"changes with {name} and is {shape} in the middle: the largest residual sd is {size} "
        "the smallest"
    )
