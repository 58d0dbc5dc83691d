"""The figures of some predictions, as sums over blocks of rows."""

from typing import NamedTuple, Self

import numpy as np

from probreg.formula.scales import Scale
from probreg.inference.evaluation.units import Unit
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_log_density
from probreg.numerics.sums import Moments

NORMAL_DF = 1e15  # stands for infinity


class Predicted(NamedTuple):
    """Rows that a model has not seen, and what it made of them."""

    counts: Array  # how often each occurs
    response: Array
    mean: Array  # NaN for a row that cannot be predicted
    log_density: Array
    is_covered: Array  # 1 or 0, or NaN without an interval

    @classmethod
    def of_points(cls, counts: Array, response: Array, mean: Array) -> Self:
        unknown = np.full(len(mean), np.nan)
        return cls(counts, response, mean, unknown, unknown)

    def with_student_t(self, std_error: Array, df: Array | float) -> Self:
        """Score the response under a Student-t about the mean."""
        squares = np.square((self.response - self.mean) / std_error)
        log_density = t_log_density(squares, np.minimum(df, NORMAL_DF)) - np.log(std_error)
        return self._replace(log_density=log_density)

    def with_interval(self, lower: Array, upper: Array) -> Self:
        is_inside = (lower <= self.response) & (self.response <= upper)
        return self._replace(is_covered=np.where(lower < upper, is_inside, np.nan))

    def on_original_scale(self, scale: Scale, mean: Array) -> Self:
        """Take the mean there. The density gains the Jacobian, and the coverage stays."""
        log_density = self.log_density + scale.log_jacobian(self.response)
        return self._replace(
            response=scale.inverse(self.response), mean=mean, log_density=log_density
        )


class Scores(NamedTuple):
    """Sums over the rows that could be predicted."""

    unpredicted: float = 0.0  # how many others there are
    response: Moments | None = None
    squares: float = 0.0
    distances: float = 0.0
    log_density: float = 0.0
    covered: float = 0.0
    nobs: float = 0.0

    @classmethod
    def of(cls, predicted: Predicted, is_sample: bool = False) -> Self:
        """If the rows are a survey's sample, each is one observation whatever it stands for."""
        is_unpredicted = np.isnan(predicted.mean)
        observations = np.ones(len(is_unpredicted)) if is_sample else predicted.counts
        unpredicted = float(observations @ is_unpredicted)
        if is_unpredicted.all():
            return cls(unpredicted)
        if is_unpredicted.any():
            predicted = Predicted(*(values[~is_unpredicted] for values in predicted))
        counts = predicted.counts
        errors = predicted.response - predicted.mean
        return cls(
            unpredicted=unpredicted,
            response=Moments.of(predicted.response, counts),
            squares=float(counts @ np.square(errors)),
            distances=float(counts @ np.abs(errors)),
            log_density=float(counts @ predicted.log_density),
            covered=float(counts @ predicted.is_covered),
            nobs=float(observations @ ~is_unpredicted),
        )

    def figures(self) -> dict[str, float]:
        response = self.response
        assert response is not None
        weight = response.count
        varies = response.low < response.high
        return {
            "rmse": np.sqrt(self.squares / weight),
            "mae": self.distances / weight,
            "rsquared": 1 - self.squares / response.squares if varies else np.nan,
            "log_score": self.log_density / weight,
            "coverage": self.covered / weight,
            "nobs": self.nobs,
        }


class Evaluation(NamedTuple):
    """Scores, with how their rows were held out."""

    scores: Scores
    unit: Unit | None = None  # None for single rows, or new ones
    folds: int = 0  # of those units
    missing: int = 0  # new rows that lack a value, or weigh nothing
