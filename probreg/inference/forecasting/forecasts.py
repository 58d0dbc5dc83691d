"""Forecasts: the mean of times to come, given each unit's past, with an interval for its value.

A forecast's error is that of its own row, plus those of the earlier forecasts that its lags read.
Each row's is linear in the errors of the coefficients, of the groups' effects and of the rows to
come. So one recursion carries the loadings on all of those, as it does an ARMA model's ψ weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.forecasting.future import Future
from probreg.design.new_rows import NewBatch
from probreg.errors import counted, warn
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import Variance
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import df_of_row_variance
from probreg.inference.covariances.groups.dummies import can_write_out, with_dummies
from probreg.inference.forecasting.feedback import Feedback
from probreg.inference.forecasting.paths import Path, path_of
from probreg.inference.prediction.intervals import MOST_REASONS, add_notes
from probreg.inference.prediction.original import Original, Prediction, normal_correction
from probreg.inference.tables import LEAST_DF, NO_DF
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.block import Block
from probreg.numerics.groups.sums import fitted_by


def forecast(
    covariance: Covariance,
    future: Future,
    alpha: float,
    original: Original | None,
    gamma_error_root: Array | None,
) -> pd.DataFrame:
    values = np.full((future.rows.size + 1, len(Prediction._fields)), np.nan)  # the last is NOWHERE
    with np.errstate(all="ignore"):
        path = path_of(covariance.estimate, future)
        if len(path.rows):
            errors = _Errors(covariance.for_new_rows(), path, gamma_error_root)
            values[path.rows] = np.transpose(errors.prediction(alpha, original))
    table = pd.DataFrame(values[future.asked], future.index, Prediction._fields)
    _explain_gaps(table, path, covariance.estimate)
    add_notes(table, _notes(covariance, future))
    return table


class _Parts(NamedTuple):
    """The variances that a forecast's is the sum of."""

    coefficients: Variance
    groups: Variance
    noise: Variance
    allowance: Array | float  # for a random effect's variance that was estimated as too small

    @property
    def total(self) -> Array:
        return self.coefficients.variance + self.groups.variance + self.noise.variance


@dataclass(frozen=True, eq=False)
class _Errors:
    """The errors of a path's forecasts."""

    covariance: Covariance
    path: Path
    gamma_error_root: Array | None

    @property
    def estimate(self) -> Estimate:
        return self.covariance.estimate

    def prediction(self, alpha: float, original: Original | None) -> Prediction:
        feedback = Feedback.of(self.estimate, self.path)
        parts = self._parts(feedback)
        of_mean = parts.coefficients.with_linked(parts.groups)
        # The model's own variances share σ² and ρ. A sandwich is a separate estimate.
        plus = of_mean.with_independent if self.covariance.can_lack_errors else of_mean.with_linked
        total, df = plus(parts.noise)
        if feedback.slopes:
            # Satterthwaite's df, by how far one standard error of the lags moves the variance.
            change = np.nan_to_num(np.log(total / self._parts(feedback.weaker()).total))
            df = 1 / (1 / df + change**2 / 2)
        margin = Variance(total + parts.allowance, df).margin(alpha)
        mean = self.path.means
        modelled = Prediction(mean, np.sqrt(total), mean - margin, mean + margin)
        if original is None:
            return modelled
        # Smearing serves for a row's own error. The rest is taken as normal.
        own = self.path.row_variance
        further = parts.noise.variance - self.estimate.scale * own.variance
        further += parts.groups.variance * (1 if self.estimate.recipe.random else -1)
        correction = original.smearing.corrections(own) + normal_correction(original.scale, further)
        return original.observation(modelled, original.mean(mean, correction))

    def _parts(self, feedback: Feedback) -> _Parts:
        estimate, path = self.estimate, self.path
        x = feedback.accumulated(path.uncarried(lambda batch: _within(estimate, batch)))
        contrasts = Contrasts.of_rows(estimate, Block(x))
        variances = self.covariance.variances(contrasts, pooling=True)
        coefficients = Variance(variances, self.covariance.degrees.of(contrasts))
        df = df_of_row_variance(estimate, path.row_variance.z, self.gamma_error_root)
        noise = Variance(feedback.noise(), 1 / (1 / np.asarray(df) + path.carry.inverse_df))
        effects, allowance = self._of_groups(feedback)
        scale = estimate.scale
        return _Parts(coefficients, effects.times(scale), noise.times(scale), scale * allowance)

    def _of_groups(self, feedback: Feedback) -> tuple[Variance, Array | float]:
        """Take a row's levels for those of the rows before it, which is exact for a unit's own."""
        estimate, path = self.estimate, self.path
        if not (groups := estimate.groups):
            return Variance(np.zeros(len(path.rows)), np.inf), 0.0
        members = [
            grouping._replace(
                terms=feedback.accumulated(path.uncarried(lambda batch: batch.members[at].values))  # noqa: B023
            )
            for at, grouping in enumerate(path.batch.members)
        ]
        variance, df = groups.variance(members, estimate.df_scale)
        if estimate.recipe.random:
            return Variance(variance, df), groups.cautious_variance(members) - variance
        if seasons := self._seasons:
            exact = feedback.accumulated(fitted_by(path.batch.members, seasons))
            variance = (
                variance + column_squares(exact) - column_squares(fitted_by(members, seasons))
            )
        return Variance(variance, df), 0.0

    @cached_property
    def _seasons(self) -> list[Array] | None:
        """Write out the absorbed groupings whose levels change along a unit's path."""
        unit = self.path.future.unit[self.path.rows]
        steady = [
            at
            for at, members in enumerate(self.path.batch.members)
            if len(np.unique(unit * members.levels + members.codes)) == len(np.unique(unit))
        ]
        is_needed = self.path.future.feedback and len(steady) < len(self.path.batch.members)
        if is_needed and can_write_out(self.estimate, steady):
            return list(with_dummies(self.estimate, steady).effects)
        return None


def _within(estimate: Estimate, batch: NewBatch) -> Array:
    return estimate.within(batch.x, batch.members).dense


def _explain_gaps(table: pd.DataFrame, path: Path, estimate: Estimate) -> None:
    gaps = np.flatnonzero(table["std_error"].isna())
    reasons = {
        table.index[gap]: path.why_missing(row) if pd.isna(table["mean"].iloc[gap]) else NO_DF
        for gap, row in zip(gaps[:MOST_REASONS], path.future.asked[gaps], strict=False)
    }
    if reasons:
        table.attrs["reasons"] = reasons
        first = next(iter(reasons.values()))
        what = "interval" if first == NO_DF else "forecast"
        warn(f"There is no {what} for {counted(len(gaps), 'row')}; for the first, {first}.")


def _notes(covariance: Covariance, future: Future) -> list[str]:
    notes = [LEAST_DF] if covariance.bounds_df else []
    if strangers := int(future.is_ahead[future.origin[future.asked[future.asked >= 0]]].sum()):
        notes.append(
            f"The unit is new in {strangers:,} of {counted(len(future.asked), 'row')}, so has no "
            "past to go on."
        )
    return notes
