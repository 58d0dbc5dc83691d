"""The verdict on the variance, in words."""

import numpy as np

from probreg.diagnostics.variance.profile import SdProfile
from probreg.diagnostics.variance.verdict import Verdict
from probreg.report.formats.numbers import p_text

MONOTONE = 0.6  # a log sd rises or falls if its two ends differ by this share of its range


def verdict_sentence(verdict: Verdict | str) -> str:
    if isinstance(verdict, str):
        return verdict
    subject = "the variance of the weighted residuals" if verdict.is_weighted else "the variance"
    evidence = p_text(verdict.scores.p_value)
    match verdict.status:
        case "untestable":
            return f"{subject.capitalize()} cannot be tested, as {verdict.reason}."
        case "not found":
            return f"There is no evidence that {subject} changes ({evidence})."
        case "inconclusive":
            return (
                f"No change in {subject} was found ({evidence}), but that is not an all-clear: "
                f"{verdict.nobs:,} rows could miss a {verdict.missed_ratio:.1f}-fold change in the "
                "sd."
            )
    assert verdict.profile is not None
    driver = verdict.scores.drivers[0]
    if verdict.status == "trivial":
        size = f"the sd varies by {verdict.sd_ratio - 1:.0%}"
        if not np.isnan(verdict.error_gap):
            size += f", and classical errors are within {max(verdict.error_gap, 0.01):.0%}"
        return (
            f"The change in {subject} with {driver} is detectable ({evidence}) but trivial: {size}."
        )
    sentence = f"{subject.capitalize()} {course(driver, verdict.profile)} ({evidence})."
    if verdict.is_shared:
        ratio = verdict.scores.joint_ratio
        sentence += f" With all variables together it changes about {ratio:.1f} times."
    return sentence


def course(name: str, profile: SdProfile) -> str:
    """Say how the variance changes with a variable, as in "grows with x: ..."."""
    size = f"{profile.ratio:.1f} times" if profile.ratio < 1e4 else "over 10,000 times"
    if not profile.ordered:
        widest = profile.labels[int(profile.sds.argmax())]
        narrowest = profile.labels[int(profile.sds.argmin())]
        return (
            f"differs by {name}: the residual sd is {size} as large for {widest!r} as for "
            f"{narrowest!r}"
        )
    log_sds = np.log(np.maximum(profile.sds, 1e-300))
    rise = log_sds[-1] - log_sds[0]
    if abs(rise) >= MONOTONE * np.ptp(log_sds):
        verb, top, bottom = ("grows", "high", "low") if rise > 0 else ("falls", "low", "high")
        return (
            f"{verb} with {name}: the residual sd is {size} as large at {top} values as at "
            f"{bottom} ones"
        )
    at_ends = (log_sds[0] + log_sds[-1]) / 2
    shape = "least" if at_ends > log_sds[1:-1].mean() else "greatest"
    return (
        f"changes with {name} and is {shape} in the middle: the largest residual sd is {size} "
        "the smallest"
    )
