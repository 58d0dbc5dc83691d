"""What the estimates with correlated errors share."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from probreg.design.recipe import Batch
from probreg.estimators.covariance.generalised import Generalised
from probreg.estimators.description import Description, Feature
from probreg.estimators.estimate import FEWEST_DF, Adjustment, GetRows
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.spelling import option

FEATURES = frozenset(
    {
        Feature.ROBUST_ERRORS,
        Feature.KENWARD_ROGER,
        Feature.LIKELIHOOD,
        Feature.NESTED_TESTS,
        Feature.DIAGNOSIS,
        Feature.FORECAST,
        Feature.REFIT,
        Feature.POSTERIOR,
        Feature.LOO_BY_UNITS,
    }
)


def refusals() -> dict[Feature, str]:
    correlation = option("correlation")
    return {
        Feature.SEVERAL_RESPONSES: (
            f"A model with {correlation} has one response. Fit each response by itself."
        ),
        Feature.RSQUARED_ADJ: (
            "Correlated rows have no count of df to adjust R² by. Use rsquared; to choose between "
            "models, use aic."
        ),
        Feature.STATSMODELS: (
            "No statsmodels result holds this model with its errors and df. The nearest is its "
            "GLS, which takes the covariance as known."
        ),
        Feature.EXACT_SAMPLER: (
            'sampler="exact" needs a closed form, which the correlations of errors lack. Use '
            'sampler="nuts", which has no need of a compiler here.'
        ),
        Feature.STUDENT_T: (
            "The posterior of correlated errors needs normal ones, not Student-t ones. Sample "
            'pymc_model(likelihood="student") with PyMC, which has Student-t innovations.'
        ),
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class Correlated(Generalised):
    """Its recipe holds the fitted correlation, under which each batch whitens itself."""

    saved_fields: ClassVar = {**Generalised.saved_fields, "excess": "excess"}

    excess: Array  # Kenward and Roger's Λ

    @property
    def description(self) -> Description:
        plain = super().description
        assert self.recipe.correlation is not None
        return replace(plain, method=f"{plain.method}, with {self.recipe.correlation.title} errors")

    def df(self, directions: Block) -> Array:
        return np.maximum(super().df(directions), FEWEST_DF)

    def columns(self, batch: Batch) -> Array:
        """Give the whitened columns and the residuals, before weights, effects or correlation."""
        x = batch.x
        return np.vstack([x.times(self.coordinates.basis), batch.y[0] - x.times(self.coef)])

    def adjustment(self, get_rows: GetRows) -> Adjustment:
        return Adjustment(self.covariance_changes, self.excess)
