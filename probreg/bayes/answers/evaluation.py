"""A posterior's scores on new rows, or on its own as LOO leaves them out."""

from typing import NamedTuple

import numpy as np

from probreg.bayes.answers.prediction import DrawnMeans, interval_predictor, undrawn_variances
from probreg.bayes.loo import by_rows, by_units
from probreg.bayes.loo.group_densities import left_out_mixture
from probreg.bayes.loo.mixtures import Mixture, Predictive
from probreg.bayes.model.observations import Observations
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.threads import side_by_side
from probreg.design.new_rows import NewBatch, RowVariance
from probreg.design.rows import Rows
from probreg.inference.evaluation.new_rows import Judge
from probreg.inference.evaluation.scores import Evaluation, Predicted, Scores
from probreg.inference.evaluation.units import Unit
from probreg.inference.prediction.original import Original, normal_correction
from probreg.numerics.arrays import Array
from probreg.numerics.psis import smoothed_shares
from probreg.numerics.sums import tree_sum


class LeftOutRows(NamedTuple):
    """Each row, with what the posterior of the others predicts of it."""

    rows: Observations
    predictive: Predictive
    unit: Unit | None = None
    folds: int = 0

    @np.errstate(all="ignore")
    def evaluation(self, alpha: float, original: Original | None, scale: float) -> Evaluation:
        """Take the fit's σ², from which its smearing is scaled to the posterior's."""
        rows, predictive = self.rows, self.predictive
        mean = rows.response - predictive.errors
        is_covered = np.abs(predictive.below - 0.5) <= (1 - alpha) / 2
        predicted = Predicted(rows.counts, rows.response, mean, predictive.log_density, is_covered)
        if original:
            correction = original.smearing.corrections(RowVariance(1 / rows.precision, rows.z))
            correction *= predictive.noise_variance * rows.precision / scale
            correction += normal_correction(original.scale, predictive.mean_variance)
            predicted = predicted.on_original_scale(original.scale, original.mean(mean, correction))
        return Evaluation(Scores.of(predicted), self.unit, self.folds)


def predict_rows(posterior: PosteriorRecord, rows: Rows) -> LeftOutRows:
    """Leave out each row, by weighting the draws."""
    observations, _ = by_rows.read_rows(posterior, rows)
    pareto_k = np.empty(len(observations))
    tail_length = by_rows.tail_length_of(posterior)

    def leave_out(block: Array) -> Predictive:
        mixture = left_out_mixture(posterior, observations.take(block))
        shares, pareto_k[block] = smoothed_shares(mixture.log_densities(), tail_length)
        return mixture._replace(shares=shares).predictive()

    blocks = by_rows.row_blocks(posterior, len(observations))
    predictive = tree_sum(side_by_side(leave_out, blocks, "Leaving rows out"))
    by_rows.warn_of_shapes(posterior, pareto_k)
    return LeftOutRows(observations, predictive)


def predict_units(posterior: PosteriorRecord, rows: Rows, unit: Unit, folds: int) -> LeftOutRows:
    """Leave out each fold, by finding the posterior again."""
    validation = by_units.Validation(posterior, rows, unit, folds)
    order, parts = [], []
    for held_out, predicted in validation.predictions():
        order.append(held_out)
        parts += [mixture.predictive() for mixture in predicted.mixtures()]
    observations = validation.observations.take(np.concatenate(order))
    return LeftOutRows(observations, tree_sum(parts), unit, len(order))


def judge_posterior(posterior: PosteriorRecord, alpha: float, original: Original | None) -> Judge:
    """Under Student-t errors, which have no mean on the original scale, its median stands in."""
    modelled = interval_predictor(posterior, alpha, True, None)
    has_mean = original and not posterior.settings.is_student
    smeared = interval_predictor(posterior, alpha, True, original) if has_mean else None
    means = DrawnMeans.of(posterior)
    nu = None if means.draws.nu is None else means.draws.nu[:, None]

    def judge(batch: NewBatch, rows: Predicted) -> Predicted:
        prediction = modelled(batch)
        assert batch.row_variance is not None
        errors = rows.response - prediction.mean - means.deviations(batch)
        variances = means.row_sds(batch.row_variance) ** 2 * batch.row_variance.variance
        variances += undrawn_variances(posterior.estimate, means.draws, batch)
        mixture = Mixture(errors, np.sqrt(variances), nu=nu)
        rows = rows._replace(mean=prediction.mean, log_density=mixture.log_density())
        rows = rows.with_interval(prediction.lower, prediction.upper)
        if original is None:
            return rows
        mean = smeared(batch).mean if smeared else original.scale.inverse(rows.mean)
        return rows.on_original_scale(original.scale, mean)

    return judge
