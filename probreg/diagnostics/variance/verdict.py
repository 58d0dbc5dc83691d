"""The verdict on the variance: whether it changes, with what, and by enough to matter."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from probreg.design.rows import Rows
from probreg.diagnostics.variance.candidates import Candidate
from probreg.diagnostics.variance.profile import SdProfile, profile
from probreg.diagnostics.variance.scores import Scores, score
from probreg.estimators.estimate import Estimate
from probreg.estimators.variance.sizes import FEWEST_DF
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.numerics.arrays import Array

TRIVIAL_RATIO = 1.2  # of the greatest residual sd to the least
TRIVIAL_ERROR = 0.1  # of a classical standard error
REASSURING = 1.5  # a test that would miss a larger ratio than this is inconclusive
DETECTABLE = 1.96 + 0.84  # standard errors: what a 5% test finds four times in five
ENOUGH_DF = 500  # only errors that are estimated this well can tell that the classical ones are off

Status = Literal["changes", "trivial", "not found", "inconclusive", "untestable"]


@dataclass(frozen=True)
class Verdict:
    """The status, with the figures behind it."""

    status: Status
    is_weighted: bool
    nobs: int
    scores: Scores = field(default_factory=lambda: Scores({}, {}, [], np.nan))
    reason: str = ""  # why it is untestable
    missed_ratio: float = np.nan  # of sds in two halves, that the test could have missed
    profile: SdProfile | None = None  # along the first driver
    error_gap: float = np.nan  # the greatest share by which classical errors are off, if known

    @property
    def sd_ratio(self) -> float:
        return self.profile.ratio if self.profile else np.nan

    @property
    def is_shared(self) -> bool:
        """Whether all variables together move the sd far more than the first driver does."""
        return (
            self.scores.joint_ratio > TRIVIAL_RATIO * self.sd_ratio and self.sd_ratio < REASSURING
        )


def std_error_ratios(covariance: Covariance) -> Array:
    """Give each standard error over the classical one."""
    return covariance.standard_errors / classical(covariance.estimate).standard_errors


def judge(
    estimate: Estimate, rows: Rows, candidates: list[Candidate], robust: Covariance, alpha: float
) -> Verdict:
    verdict = Verdict("untestable", estimate.recipe.has_precisions, estimate.nobs)
    if not estimate.ssr:
        return replace(verdict, reason="the fit is perfect")
    if estimate.df_resid < FEWEST_DF:
        return replace(verdict, reason=f"the residuals have only {estimate.df_resid} df")
    scores = score(estimate, rows, candidates, alpha)
    verdict = replace(verdict, scores=scores)
    if not scores.tests:
        return replace(verdict, reason="there is no variable with rows enough to test it against")
    if not scores.drivers:
        # Between two halves, the log of the ratio of sds has a variance of (kurtosis - 1) / n.
        missed = np.exp(DETECTABLE * np.sqrt(max(scores.kurtosis - 1, 2) / estimate.df_resid))
        status: Status = "inconclusive" if missed > REASSURING else "not found"
        return replace(verdict, status=status, missed_ratio=missed)

    driver = next(candidate for candidate in candidates if candidate.name == scores.drivers[0])
    sds = profile(estimate, rows, driver)
    # With random effects, robust errors take passes of their own; a survey has no classical ones.
    gap = (
        np.nan if estimate.recipe.random or estimate.recipe.survey else _error_gap(estimate, robust)
    )
    are_errors_off = gap >= TRIVIAL_ERROR  # and not if it is NaN
    is_trivial = max(sds.ratio, scores.joint_ratio) < TRIVIAL_RATIO and not are_errors_off
    status = "trivial" if is_trivial else "changes"
    return replace(verdict, status=status, profile=sds, error_gap=gap)


def _error_gap(estimate: Estimate, robust: Covariance) -> float:
    """Give the greatest share by which a well-estimated robust error differs from the classical."""
    is_well_estimated = robust.df >= min(ENOUGH_DF, robust.df.max())
    ratios = std_error_ratios(robust)[is_well_estimated]
    scale_ratio = np.sqrt(estimate.variance / estimate.scale)  # 1, unless the weights are known
    return np.nanmax(np.abs(ratios / scale_ratio - 1), initial=0)
