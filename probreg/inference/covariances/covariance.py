"""A covariance of the coefficients, held in whitened coordinates, with its degrees of freedom."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts, QuadraticForm
from probreg.inference.covariances.degrees import Degrees, Kept, OfModel
from probreg.numerics.arrays import Array
from probreg.spec import MODEL_BASED
from probreg.spelling import per_reader

NO_VARIANCE = 1e-14  # of the classical one; a sandwich's variance below it is rounding error
MOST_BLIND = 0.02  # of a contrast's squared length, that may lie where the residuals show nothing


class Clustering(NamedTuple):
    """A column that groups the rows, and how many clusters it makes."""

    name: str
    clusters: int


class Autocorrelation(NamedTuple):
    """How a covariance allows for order in time."""

    lags: int
    periods: int  # the distinct times, or the rows
    is_pooled: bool = False  # whether rows share times, which makes it Driscoll and Kraay's
    persistence: float | None = None  # the scores' lag-1 correlation, if they were prewhitened


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of an estimate's whitened coefficients. A number is a multiple of I.

    Where a cluster has leverage 1, its residuals are zero whatever its errors are. `blind` sums
    those directions, and a contrast that leans on them has no standard error.
    """

    estimate: Estimate
    kind: str
    matrix: Array | float
    degrees: Degrees
    clusterings: tuple[Clustering, ...] = ()
    autocorrelation: Autocorrelation | None = None
    blind: Array | None = None
    is_df_approximate: bool = False
    is_leverage_approximate: bool = False  # that of absorbed groups
    allows_for_weights: bool = False  # having been estimated
    saturated: tuple[object, ...] = ()  # the labels of rows with leverage 1
    remarks: tuple[str, ...] = ()  # as a model saved in format 1 worded them
    effective_df: Array | None = None  # of a survey's first coefficients

    @property
    def clusters(self) -> int:
        """The fewest in any clustering."""
        return min((clustering.clusters for clustering in self.clusterings), default=0)

    @property
    def allows_dependence(self) -> bool:
        """Whether the errors of different rows may be correlated."""
        return bool(self.clusterings or self.autocorrelation)

    @property
    def is_model_based(self) -> bool:
        """Whether this trusts the model of the errors, unlike a sandwich."""
        return self.kind in MODEL_BASED

    @property
    def is_calibrated(self) -> bool:
        """Whether this allows for few units, unlike those named to match other software."""
        is_automatic = self.autocorrelation and self.autocorrelation.persistence is not None
        return self.kind in ("robust", "survey") or bool(is_automatic)

    @property
    def is_own_sandwich(self) -> bool:
        """Whether this is the sandwich that an M estimate comes with, on that estimate's df."""
        return self.kind == "robust" and not self.clusterings and bool(self.estimate.own_errors)

    @property
    def can_lack_errors(self) -> bool:
        """Whether a contrast that has an estimate may have no standard error, or no usable one."""
        return self.allows_dependence or self.is_calibrated

    @property
    def has_one_scale(self) -> bool:
        """Whether every variance is a known multiple of the one estimate of σ²."""
        return self.kind == "classical" and not self.estimate.description.df_rule

    @property
    def bounds_df(self) -> bool:
        """Whether a contrast gets only the least df of its coefficients, for want of rows."""
        return isinstance(self.degrees, Kept)

    @property
    def blind_reason(self) -> str:
        unit = "cluster" if self.clusterings else "row"
        if self.autocorrelation:
            unit = "time" if self.autocorrelation.is_pooled else "row"
        reason = f"it rests on one {unit}, whose own error no residual shows"
        if self.autocorrelation or self.kind == "survey":
            return reason
        way_on = per_reader("permutation_test", "probreg permutation-test")
        return f"{reason} (a treatment can still have a permutation test: see {way_on})"

    @property
    def df_vary(self) -> bool:
        return bool((self.df != self.df[0]).any())

    @cached_property
    def df(self) -> Array:
        """Those of the coefficients."""
        df = self.degrees.of_coefficients(self.estimate)
        return np.full(self.estimate.coordinates.width, df, dtype=float)

    @cached_property
    def standard_errors(self) -> Array:
        """Those of the coefficients."""
        return np.sqrt(self.variances(Contrasts.of_coefficients(self.estimate, labelled=False)))

    def times(self, directions: Array) -> Array:
        if isinstance(self.matrix, np.ndarray):
            return self.matrix @ directions
        return self.matrix * directions

    def factors(self, directions: Array) -> Array:
        """Give columns whose inner products are the covariances of those directions."""
        if not isinstance(self.matrix, np.ndarray):
            return np.sqrt(self.matrix) * directions
        values, axes = np.linalg.eigh(self.matrix)
        return np.sqrt(values.clip(0))[:, None] * (axes.T @ directions)

    def variances(self, contrasts: Contrasts, pooling: bool = False) -> Array:
        """Give each contrast's variance, or NaN where the data cannot estimate it.

        With `pooling`, directions that the clusters are blind to get the classical variance.
        """
        if isinstance(self.matrix, np.ndarray):
            variances = self._form.along(contrasts)
        else:
            variances = self.matrix * contrasts.squares
        if self._blind_form and self.is_calibrated:
            if pooling:
                variances += self.estimate.scale * self._blind_form.along(contrasts)
            else:
                variances[self.is_blind_to(contrasts)] = np.nan
        if (self.clusterings or self.is_calibrated) and not pooling:
            variances[variances < NO_VARIANCE * self.estimate.scale * contrasts.squares] = np.nan
        variances[list(contrasts.unidentified)] = np.nan
        return np.where(np.isfinite(contrasts.estimates), np.maximum(variances, 0), np.nan)

    def is_blind_to(self, contrasts: Contrasts) -> Array:
        if not self._blind_form:
            return np.zeros(len(contrasts), bool)
        return self._blind_form.along(contrasts) > MOST_BLIND * contrasts.squares

    def of_coefficients(self) -> Array:
        """Give the matrix for the user's coefficients, with NaN for those that have no error."""
        loadings = self.estimate.coordinates.loadings
        matrix = loadings @ self.times(loadings.T)
        unknown = Contrasts.of_coefficients(self.estimate, labelled=False).unknown
        if self.is_calibrated:
            unknown = np.flatnonzero(np.isnan(self.standard_errors)).tolist()
        matrix[unknown] = matrix[:, unknown] = np.nan
        return (matrix + matrix.T) / 2

    def for_new_rows(self) -> "Covariance":
        """Give a form of this that can be sent to other machines."""
        return replace(self, degrees=self.degrees.for_new_rows())

    @cached_property
    def _form(self) -> QuadraticForm:
        return QuadraticForm(np.asarray(self.matrix), self.estimate.whitener)

    @cached_property
    def _blind_form(self) -> QuadraticForm | None:
        return None if self.blind is None else QuadraticForm(self.blind, self.estimate.whitener)


def classical(estimate: Estimate) -> Covariance:
    scale = estimate.scale
    if own := estimate.own_errors:
        scale *= own.classical / estimate.variance
    return Covariance(estimate, "classical", scale, OfModel(estimate))
