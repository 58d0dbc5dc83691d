"""The members of a fit that concern its groups."""

from dataclasses import dataclass

import pandas as pd

from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.inference.goodness_of_fit import Heterogeneity
from probreg.inference.group_tables import group_covariance, group_effects, position_of
from probreg.results.fit.statistics import FitStatistics
from probreg.spelling import option


@dataclass(frozen=True, eq=False, repr=False)
class GroupStatistics(FitStatistics):
    """The part of `Fit` that reports absorbed and random effects."""

    def group_effects(self, name: str | None = None) -> pd.DataFrame:
        """Give a grouping's effects by level, with a column for each term that varies by it.

        Random effects are the conditional modes. Absorbed ones are those of the fit with dummies:
        the formula's first grouping holds the constant, and each other's first level is zero.

        Parameters
        ----------
        name : str, optional
            Such as ``"firm"`` or ``"school:class"``. It may be left out if there is one grouping.

        Examples
        --------
        >>> import probreg
        >>> panel = probreg.fit("invest ~ value + capital | firm", "examples/data/grunfeld.csv")
        >>> panel.group_effects("firm")["Intercept"].idxmin()
        'General Electric'
        """
        return group_effects(self._estimate, position_of(self._estimate, name))

    def group_cov(self, name: str | None = None) -> pd.DataFrame:
        """Give the covariance of the terms that vary at random by a grouping.

        Examples
        --------
        >>> import probreg
        >>> mixed = probreg.fit("invest ~ value + (1 | firm)", "examples/data/grunfeld.csv")
        >>> mixed.group_cov("firm").shape
        (1, 1)
        """
        return group_covariance(self._estimate, position_of(self._estimate, name))

    @property
    def rsquared_within(self) -> float:
        """The share of what the absorbed groups leave that the slopes account for."""
        return self._figure(Feature.RSQUARED_WITHIN, "rsquared_within")

    @property
    def rsquared_conditional(self) -> float:
        """The share of the variance in the terms and the random effects together."""
        return self._figure(Feature.RSQUARED_CONDITIONAL, "rsquared_conditional")

    @property
    def heterogeneity(self) -> Heterogeneity:
        """Cochran's `q` with its `df` and `p_value`, `tau_squared` and `i_squared`."""
        if (heterogeneity := self._state.facts.heterogeneity) is None:
            raise ProbregError(
                "heterogeneity needs more studies than coefficients, each with a known variance: "
                f"{option('weights', '1 / variance')}, {option('weight_type', 'known')}. For other "
                "fits, see diagnose()."
            )
        return heterogeneity
