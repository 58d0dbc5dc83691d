"""From a response in logs or square roots back to its own units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Recipe
from probreg.errors import ProbregError
from probreg.formula.expressions import Name
from probreg.formula.scales import Scale, scale_of
from probreg.inference.prediction.smearing import Lift, Smearing
from probreg.numerics.arrays import Array

MOST_REACH = 1.5  # of the lift's margin in logs, which would have no bound as the lift nears 0


class Prediction(NamedTuple):
    """For some rows, the mean and its interval."""

    mean: Array
    std_error: Array
    lower: Array
    upper: Array


def original_of(recipe: Recipe, smearing: Smearing | None) -> "Original | None":
    """Give the way back to the response's own units, unless it is in them."""
    root = recipe.responses[0].root
    scale = scale_of(recipe.responses[0])
    if scale is None and not isinstance(root, Name):
        raise ProbregError(
            "The original scale needs a response in log, log2, log10, log1p or sqrt, as no other "
            f"transform's mean is known here, and this one is {recipe.response!r}. Predict on the "
            "model's own scale. If the transform is monotone, an observation's limits can be "
            "transformed back; the mean cannot."
        )
    if scale and not smearing:
        raise ProbregError(
            "The original scale needs the residuals' smearing factor, and this model was "
            "saved by a release that did not keep it. Fit the model again, and save that."
        )
    return Original(scale, smearing) if scale and smearing else None


def original_mean(scale: Scale, fitted: Array, lift: Array) -> Array:
    if scale.kind == "log":
        return scale.inverse(fitted + lift / scale.rate)
    return scale.inverse(fitted) + scale.unit * lift


def normal_lift(scale: Scale, variance: Array) -> Array:
    """Give what a normal error adds to the log of the mean or, for a root, to the mean."""
    return scale.rate**2 * variance / 2 if scale.kind == "log" else variance


@dataclass(frozen=True, eq=False)
class Original:
    """All that is needed to undo a response's transform."""

    scale: Scale
    smearing: Smearing

    def mean(self, fitted: Array, lift: Array) -> Array:
        return np.maximum(original_mean(self.scale, fitted, lift), -self.scale.offset)

    def observation(self, own: Prediction, mean: Array) -> Prediction:
        """Transform limits back, which keeps their coverage."""
        scale = self.scale
        if scale.kind == "log":
            sd = (mean + scale.offset) * np.sqrt(np.expm1((scale.rate * own.std_error) ** 2))
        else:
            sd = scale.unit * own.std_error * np.sqrt(4 * own.mean**2 + 2 * own.std_error**2)
        return Prediction(mean, sd, scale.inverse(own.lower), scale.inverse(own.upper))

    def interval(self, own: Prediction, mean: Array, lift: Lift, critical: Array) -> Prediction:
        """Join the fitted mean's margin to the lift's, on each side (Zou and Donner 2008)."""
        scale = self.scale
        spread = own.std_error * np.sqrt(lift.variance)
        correlation = np.divide(lift.covariance, spread, np.zeros(len(mean)), where=spread > 0)
        correlation = correlation.clip(-1, 1)

        def joined(first: Array, second: Array) -> Array:
            return np.sqrt(np.maximum(first**2 + second**2 + 2 * correlation * first * second, 0))

        # Like a variance, the lift is nearer to normal in logs.
        sd = np.sqrt(lift.variance)
        relative = np.divide(sd, np.abs(lift.value), np.zeros(len(mean)), where=lift.value != 0)
        reach = np.minimum(critical * relative, MOST_REACH)
        below, above = critical * sd * scipy.special.exprel([-reach, reach])
        if scale.kind == "log":
            margin = scale.rate * (own.upper - own.mean)
            lifts = lift.value - joined(margin, below), lift.value + joined(margin, above)
            lower, upper = (original_mean(scale, own.mean, end) for end in lifts)
            std_error = (mean + scale.offset) * joined(scale.rate * own.std_error, sd)
            return Prediction(mean, std_error, lower, upper)
        low, centre, high = map(scale.inverse, (own.lower, own.mean, own.upper))
        lifted = centre + scale.unit * lift.value
        lower = np.maximum(lifted - joined(centre - low, scale.unit * below), -scale.offset)
        upper = lifted + joined(high - centre, scale.unit * above)
        std_error = scale.unit * joined(2 * own.mean.clip(0) * own.std_error, sd)
        return Prediction(mean, std_error, lower, upper)
