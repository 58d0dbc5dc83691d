"""What `evaluate` says of its figures."""

import pandas as pd

from probreg.errors import counted
from probreg.inference.evaluation.scores import Evaluation
from probreg.inference.evaluation.units import Unit
from probreg.report.formats.document import Document, Table
from probreg.report.words.allowance import unit_name
from probreg.spelling import option, per_reader

SAME_RESPONSE = "the response is the same in all the rows scored"
NO_VARIANCE = "the model has no residual variance with which to predict some rows"
NO_DENSITY = "a response of zero has no density under a model of its square root"
NO_ERROR_MODEL = "this kind of fit has no model of its errors"
NO_MEAN = "Student-t errors have tails too heavy for a mean on the original scale"
TOO_LARGE = "some predictions are too large for a float"

HELD_PENALTY = (
    "The penalty and the selected columns are held. They were chosen with these rows, which "
    "flatters the figures a little."
)
HELD_VARIANCES = "The variance parameters are held at their estimates, but for σ."
HELD_WEIGHTS = (
    "The row weights and the scale are held. Wild rows are scored like any other, so they weigh "
    "heavily on all but mae and coverage."
)
HELD_LIMITS = "The intervals take their shape from these same rows, which flatters the coverage."
BOUNDED_LEVERAGE = "With so many absorbed levels the leverages err high, and so do the errors."
ROWS_APART = "Each row is scored by itself, where loo() scores the rows of a unit jointly."


def evaluation_document(scores: pd.Series, alpha: float) -> Document:
    table = scores.to_frame().T.astype({"nobs": int})
    gaps = [f"{name} is unknown, as {reason}." for name, reason in scores.attrs["reasons"].items()]
    level = f"Coverage is that of {100 * (1 - alpha):g}% intervals."
    return Document("Held-out scores", [Table(table), scores.attrs["note"], level, *gaps])


def left_out_note(evaluation: Evaluation) -> str:
    folds = f", in {evaluation.folds:,} folds" if evaluation.unit else ""
    return f"Each row is predicted from the rest, leaving out {unit_name(evaluation.unit)}{folds}."


def new_rows_note(evaluation: Evaluation) -> str:
    note = "The rows scored are the new ones."
    if evaluation.missing:
        note += f" A missing value, or a weight of zero, drops {evaluation.missing:,} of them."
    return note


def unpredicted_note(evaluation: Evaluation, is_new: bool) -> str:
    return (
        f"The figures omit {counted(evaluation.scores.unpredicted, 'row')} that the model cannot "
        f"predict, as {_cause(evaluation.unit, is_new)}. Compare only models with the same nobs."
    )


def nothing_scored(evaluation: Evaluation, is_new: bool) -> str:
    """Say why no row could be scored, and what to do."""
    if not evaluation.scores.unpredicted:
        return "No new row has the response, every predictor and some weight. Check the data."
    advice = "Use fewer terms."
    if evaluation.unit:
        single_rows = per_reader("cluster=, time= or HAC errors", "--cluster, --time or HAC errors")
        advice = (
            f"Make absorbed effects random, as in (1 | g), or pass held-out rows as "
            f"{option('new')}. Without {single_rows}, single rows are left out, given their groups."
        )
    return f"No row can be predicted, as {_cause(evaluation.unit, is_new)}. {advice}"


def _cause(unit: Unit | None, is_new: bool) -> str:
    if is_new:
        return "each needs a combination of terms that the fitted rows lack"
    if unit is None:
        return "each has a leverage of 1: a term or an effect rests on it alone"
    return (
        f"leaving out {unit_name(unit)} takes away all the rows of a term or an absorbed level "
        "that each needs"
    )
