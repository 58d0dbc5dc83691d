"""How far studies with known variances differ by more than those allow."""

from typing import NamedTuple

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import weighted
from probreg.numerics.distributions import chi2_p_value


class Heterogeneity(NamedTuple):
    """The variation between studies that the terms leave.

    Attributes
    ----------
    q, df, p_value
        Cochran's test, from the fit with no random effect.
    tau_squared : float
        The variance of the random effects or, without any, DerSimonian and Laird's estimate of it.
    i_squared : float
        Its share, from 0 to 1, of the variance of a typical study (Higgins and Thompson 2002).
    """

    q: float
    df: int
    p_value: float
    tau_squared: float
    i_squared: float


def heterogeneity(common: Estimate, rows: Rows, tau_squared: float | None) -> Heterogeneity:
    """Take the fit with no random effect, and the variance of those if they were fitted."""

    def free_weight(batch: Batch) -> float:
        return float(weighted(1 - common.residuals(batch).leverage(), batch.precision).sum())

    df = common.df_resid
    trace = rows.total(free_weight)
    if tau_squared is None:
        tau_squared = max(common.ssr - df, 0) / trace
    share = tau_squared / (tau_squared + df / trace)
    return Heterogeneity(common.ssr, df, chi2_p_value(common.ssr, df), tau_squared, share)
