"""`evaluate`, for fits, point estimates and posteriors."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from probreg.design.new_rows import NewRows
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, check_choice, warn
from probreg.estimators.point import PointEstimate
from probreg.inference.evaluation.deletion import leave_out
from probreg.inference.evaluation.new_rows import judge_fit, judge_point, score_new
from probreg.inference.evaluation.scores import Evaluation
from probreg.inference.evaluation.smoother import Scorer, Smoother
from probreg.inference.evaluation.units import unit_of
from probreg.inference.prediction.original import Original, original_of
from probreg.inference.prediction.smearing import Smearing
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha
from probreg.report.words import evaluation as words
from probreg.results.state.fit import FitState
from probreg.results.state.row_facts import RowFacts
from probreg.spec import Data, RowValues
from probreg.spelling import option
from probreg.terminal import watched

if TYPE_CHECKING:
    from probreg.results.state.posterior import PosteriorState


class Request(NamedTuple):
    """The arguments of an `evaluate`."""

    new: Data | None
    alpha: float
    weights: RowValues
    is_on_original_scale: bool

    @classmethod
    def checked(cls, new: Data | None, alpha: float, weights: RowValues, scale: str) -> Self:
        check_alpha(alpha)
        check_choice("scale", scale, ("model", "original"))
        if new is None and weights is not None:
            raise ProbregError(
                f"{option('weights')} belongs to new rows, and the fit's own rows keep theirs. "
                f"Pass {option('new')}, or drop {option('weights')}."
            )
        return cls(new, alpha, weights, scale == "original")

    def new_rows(self, needs_variance: bool = True) -> NewRows:
        return NewRows(self.new, needs_variance, self.weights, is_scored=True)


@watched("Evaluating")
def evaluate_fit(state: FitState, request: Request) -> pd.Series:
    estimate = state.estimate
    original = state.original() if request.is_on_original_scale else None
    limits = state.limits(alpha=request.alpha)
    if request.new is not None:
        gamma_error_root = state.variance.gamma_error_root if state.variance else None
        covariance = state.covariance.for_new_rows()
        judge = judge_fit(covariance, request.alpha, gamma_error_root, original, limits)
        evaluation = score_new(estimate.recipe, request.new_rows(), judge)
        return _series(evaluation, request, estimate.recipe, original)
    scorer = Scorer(estimate, request.alpha, original, limits)
    evaluation = leave_out(Smoother.of(estimate), _rows_of(state), state.unit, scorer)
    recipe = estimate.recipe
    absorption = estimate.groups.absorption if estimate.groups else None
    remarks = {
        words.HELD_VARIANCES: recipe.log_variance or recipe.random or recipe.correlation,
        words.HELD_WEIGHTS: estimate.description.resistance,
        words.HELD_LIMITS: limits,
        words.BOUNDED_LEVERAGE: absorption and not absorption.is_inverse_exact,
    }
    notes = [note for note, applies in remarks.items() if applies]
    return _series(evaluation, request, recipe, original, notes)


@watched("Evaluating")
def evaluate_point(
    estimate: PointEstimate,
    smearing: Smearing | None,
    rows: Rows | None,
    basis_of: Callable[[Rows], Array],
    request: Request,
    held: Sequence[str],
) -> pd.Series:
    """Take the `rows` that were fitted, the smoother's basis, and notes on what that holds."""
    recipe = estimate.recipe
    original = original_of(recipe, smearing) if request.is_on_original_scale else None
    unknown = dict.fromkeys(["log_score", "coverage"], words.NO_ERROR_MODEL)
    if request.new is not None:
        new = request.new_rows(needs_variance=bool(original))
        evaluation = score_new(recipe, new, judge_point(estimate, original))
        return _series(evaluation, request, recipe, original, unknown=unknown)
    if rows is None:
        raise _no_rows()
    unit = unit_of(recipe, None, bool(recipe.clusters))
    smoother = Smoother.of_point(estimate, basis_of(rows))
    evaluation = leave_out(smoother, rows, unit, Scorer(None, request.alpha, original))
    return _series(evaluation, request, recipe, original, held, unknown)


@watched("Evaluating")
def evaluate_posterior(state: "PosteriorState", request: Request) -> pd.Series:
    from probreg.bayes.answers.evaluation import judge_posterior  # which imports ArviZ

    record = state.record
    recipe = record.estimate.recipe
    original = state.fit.original() if request.is_on_original_scale else None
    unknown = {}
    if original and record.settings.is_student:
        unknown = dict.fromkeys(["rmse", "mae", "rsquared"], words.NO_MEAN)
    if request.new is not None:
        judge = judge_posterior(record, request.alpha, original)
        draws = record.draws.parameters.sigma.size
        evaluation = score_new(recipe, request.new_rows(), judge, width=draws)
        return _series(evaluation, request, recipe, original, unknown=unknown)
    _rows_of(state.fit)
    evaluation = state.left_out_rows.evaluation(request.alpha, original, record.estimate.scale)
    notes = [words.ROWS_APART] if recipe.correlation else []
    return _series(evaluation, request, recipe, original, notes, unknown)


def _rows_of(state: FitState) -> Rows:
    if not isinstance(state.facts, RowFacts):
        raise _no_rows()
    return state.rows


def _no_rows() -> ProbregError:
    return ProbregError(
        "Leaving rows out needs the data, and a saved model holds none. Pass held-out rows as "
        f"{option('new')}, or fit the model again."
    )


def _series(
    evaluation: Evaluation,
    request: Request,
    recipe: Recipe,
    original: Original | None,
    notes: Sequence[str] = (),
    unknown: Mapping[str, str] | None = None,
) -> pd.Series:
    """Label the figures. Those that are `unknown`, for the reasons given, become NaN."""
    is_new = request.new is not None
    scores = evaluation.scores
    if scores.response is None:
        raise ProbregError(words.nothing_scored(evaluation, is_new))
    notes = [(words.new_rows_note if is_new else words.left_out_note)(evaluation), *notes]
    if scores.unpredicted:
        notes.append(words.unpredicted_note(evaluation, is_new))
        warn(notes[-1])
    figures = scores.figures()
    gaps = [name for name, value in figures.items() if not np.isfinite(value)]
    reasons = {name: _why_unknown(name, figures) for name in gaps} | dict(unknown or {})
    name = original.scale.name if original else recipe.response
    series = pd.Series(figures | dict.fromkeys(reasons, np.nan), dtype=float, name=name)
    series.attrs = {
        "left_out": "new" if is_new else evaluation.unit.kind if evaluation.unit else "row",
        "missing": evaluation.missing,
        "unpredicted": round(scores.unpredicted),
        "note": " ".join(notes),
        "reasons": reasons,
    }
    return series


def _why_unknown(name: str, figures: Mapping[str, float]) -> str:
    if name in ("log_score", "coverage"):
        return words.NO_VARIANCE if np.isnan(figures["coverage"]) else words.NO_DENSITY
    return words.SAME_RESPONSE if np.isfinite(figures["rmse"]) else words.TOO_LARGE
