"""From a response in logs or square roots back to its own units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Recipe
from probreg.errors import ProbregError
from probreg.formula.expressions import Name
from probreg.formula.scales import Scale, scale_of
from probreg.inference.prediction.smearing import Correction, Smearing
from probreg.numerics.arrays import Array

MOST_LOG_MARGIN = 1.5  # caps the correction's margin in logs, which is unbounded as it nears 0


class Prediction(NamedTuple):
    """For some rows, the mean and its interval."""

    mean: Array
    std_error: Array
    lower: Array
    upper: Array


def original_of(recipe: Recipe, smearing: Smearing | None) -> "Original | None":
    """Give what undoes the response's transform, or None if it has none."""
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


def original_mean(scale: Scale, fitted: Array, correction: Array) -> Array:
    """Transform back, given log E exp(error) for a log, or E error² for a square root."""
    if scale.kind == "log":
        return scale.inverse(fitted + correction / scale.rate)
    return scale.inverse(fitted) + scale.unit * correction


def normal_correction(scale: Scale, variance: Array | float) -> Array:
    """Give what a normal error adds to the log of the mean or, for a root, to the mean."""
    return np.multiply(variance, scale.rate**2 / 2 if scale.kind == "log" else 1)


@dataclass(frozen=True, eq=False)
class Original:
    """All that is needed to undo a response's transform."""

    scale: Scale
    smearing: Smearing

    def mean(self, fitted: Array, correction: Array) -> Array:
        return np.maximum(original_mean(self.scale, fitted, correction), -self.scale.offset)

    def fitted(self, mean: Array, correction: Array) -> Array:
        """Give the value on the model's scale that has this mean."""
        scale = self.scale
        relative = (mean + scale.offset) / scale.unit
        if scale.kind == "log":
            return (np.log(relative) - correction) / scale.rate
        return np.sqrt(np.maximum(relative - correction, 0))

    def slope(self, fitted: Array, mean: Array) -> Array:
        """Give that of the mean in the fitted value."""
        scale = self.scale
        if scale.kind == "log":
            return scale.rate * (mean + scale.offset)
        return 2 * scale.unit * np.maximum(fitted, 0)

    def observation(self, modelled: Prediction, mean: Array) -> Prediction:
        """Transform limits back, which keeps their coverage. The sd assumes a normal error."""
        scale = self.scale
        sigma = modelled.std_error
        if scale.kind == "log":
            sd = (mean + scale.offset) * np.sqrt(np.expm1((scale.rate * sigma) ** 2))
        else:
            sd = scale.unit * sigma * np.sqrt(4 * modelled.mean**2 + 2 * sigma**2)
        return Prediction(mean, sd, scale.inverse(modelled.lower), scale.inverse(modelled.upper))

    def interval(
        self, modelled: Prediction, mean: Array, correction: Correction, critical: Array
    ) -> Prediction:
        """Join the fitted mean's margin to the correction's, on each side (Zou and Donner 2008)."""
        scale = self.scale
        value, variance, covariance, _ = correction
        sd = np.sqrt(variance)
        both_sds = modelled.std_error * sd
        correlation = np.divide(covariance, both_sds, np.zeros(len(mean)), where=both_sds > 0)
        correlation = correlation.clip(-1, 1)

        def joined(first: Array, second: Array) -> Array:
            return np.sqrt(np.maximum(first**2 + second**2 + 2 * correlation * first * second, 0))

        # Like a variance, the correction is nearer to normal in logs.
        relative = np.divide(sd, np.abs(value), np.zeros(len(mean)), where=value != 0)
        log_margin = np.minimum(critical * relative, MOST_LOG_MARGIN)
        below, above = critical * sd * scipy.special.exprel([-log_margin, log_margin])  # (eˣ - 1)/x
        if scale.kind == "log":
            margin = scale.rate * (modelled.upper - modelled.mean)
            ends = value - joined(margin, below), value + joined(margin, above)
            lower, upper = (original_mean(scale, modelled.mean, end) for end in ends)
            std_error = (mean + scale.offset) * joined(scale.rate * modelled.std_error, sd)
            return Prediction(mean, std_error, lower, upper)
        low, centre, high = map(scale.inverse, (modelled.lower, modelled.mean, modelled.upper))
        corrected = centre + scale.unit * value
        lower = np.maximum(corrected - joined(centre - low, scale.unit * below), -scale.offset)
        upper = corrected + joined(high - centre, scale.unit * above)
        std_error = scale.unit * joined(2 * modelled.mean.clip(0) * modelled.std_error, sd)
        return Prediction(mean, std_error, lower, upper)
