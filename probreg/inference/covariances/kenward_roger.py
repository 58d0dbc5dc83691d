"""`cov_type="kenward-roger"`: the model's covariance, allowing for its parameters' errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.errors import ProbregError
from probreg.estimators.covariance.generalised import satterthwaite
from probreg.estimators.description import Feature
from probreg.estimators.estimate import FEWEST_DF, Estimate, GetRows
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Degrees, Reference
from probreg.numerics.arrays import Array
from probreg.spelling import option


def kenward_roger(estimate: Estimate, get_rows: GetRows) -> Covariance:
    estimate.kind.require(Feature.KENWARD_ROGER)
    if estimate.description.criterion != "REML":
        raise ProbregError(
            f"{option('cov_type', 'kenward-roger')} is for fits by REML. Drop "
            f"{option('reml', False)}, or use {option('cov_type', 'classical')}."
        )
    changes, excess = estimate.adjustment(get_rows)
    matrix = estimate.scale * (np.eye(estimate.rank) + excess + excess.T)
    return Covariance(estimate, "kenward-roger", matrix, KenwardRoger(changes, estimate.df_resid))


@dataclass(frozen=True, eq=False)
class KenwardRoger(Degrees):
    """Those that match two moments of the Wald statistic. For one contrast, Satterthwaite's."""

    changes: Array  # of the whitened covariance, for each independent error of its parameters
    df_resid: int

    def of(self, contrasts: Contrasts) -> Array:
        return satterthwaite(self.changes, contrasts.directions).clip(FEWEST_DF, self.df_resid)

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return list(map(self._reference, hypotheses))

    @np.errstate(all="ignore")
    def _reference(self, contrasts: Contrasts) -> Reference:
        """Follow Kenward and Roger (1997), section 4, under their symbols."""
        if (q := len(contrasts)) == 1:
            return Reference(float(self.of(contrasts)[0]))
        basis = contrasts.dense()
        changes = basis.T @ self.changes @ basis
        a1 = np.square(changes.trace(0, 1, 2)).sum()
        a2 = np.square(changes).sum()
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        mean = 1 / (1 - a2 / q)
        variance = 2 / q * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b))
        df = 4 + (q + 2) / (q * variance / (2 * mean**2) - 1)
        factor = df / (mean * (df - 2))
        return Reference(float(df) if factor > 0 else np.nan, float(factor))
