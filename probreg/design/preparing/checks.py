"""Refusals of a response, weights, a time or a row that would make the fit meaningless."""

import re

import numpy as np

from probreg.data.columns import LABELLED, Column
from probreg.data.frames import Frame
from probreg.data.source import Chunk
from probreg.data.totals import TOTAL_WORDS
from probreg.design.masked import MaskedSource
from probreg.design.preparing.learning import first_values
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError, listing, warn
from probreg.formula.expressions import Expression
from probreg.formula.parsing import Formula
from probreg.formula.words import Span, quoted
from probreg.numerics.arrays import Array
from probreg.spec import Spec
from probreg.spelling import option

# For rows of totals.
SEARCHED_ROWS = range(4, 100_001)  # fewer add up by chance; more do not come from a printed table
ROUNDING = 0.005  # of a published total, against the sum of its rounded parts
MOST_CANDIDATES = 10
_TOTAL_LABEL = re.compile(rf"{TOTAL_WORDS}\b.*|.* total|all", re.IGNORECASE)


def check_not_the_response(
    formula: Formula, responses: tuple[Expression, ...], predictors: dict[str, Expression]
) -> None:
    def identity(expression: Expression) -> str:
        return expression.bare or expression.name.replace("np.", "")

    identities = set(map(identity, responses))
    for term in formula.terms:
        if len(term) == 1 and identity(predictors[term[0]]) in identities:
            raise Span.whole(formula.text).error(
                f"{term[0]!r} is the response, so it cannot be a predictor too. Remove it."
            )


def check_weighting(
    responses: tuple[Expression, ...],
    predictors: dict[str, Expression],
    variance_terms: dict[str, Expression],
    weights: Expression | None,
) -> None:
    """Weights made from the response are correlated with the errors, which biases the fit."""
    outcomes = {column for response in responses for column in response.columns}
    outcomes -= {column for predictor in predictors.values() for column in predictor.columns}
    advice = (
        "biases the coefficients. For a variance that follows the mean, use "
        f"{option('variance', 'mean')}."
    )
    for term in variance_terms.values():
        if len(outcomes) == 1 and outcomes & set(term.columns):
            raise term.span.error(f"The response as a term of the variance {advice}")
    if weights and outcomes and outcomes <= set(weights.columns):
        warn(f"Weighting by the response {advice}")


def check_response(response: Expression, column: Column) -> None:
    if column.kind in LABELLED:
        odd = sorted(column.levels[:10_000], key=lambda level: str(level)[:1].isdigit())
        raise response.span.error(
            f"The response {response.name!r} holds text or categories, such as {listing(odd[:3])}. "
            f"It must be numbers: convert it, or compare it, as in I({response.name} == "
            f"{odd[0]!r})."
        )
    if column.values.ndim > 1:
        raise response.span.error("A response must be one column. Join several with +.")


def check_variance_formula(formula: Formula) -> None:
    if formula.groups:
        raise Span.whole(formula.text).error(
            "A variance formula has no |. For a variance of each level, write '~ C(g)'."
        )
    if formula.responses or len(formula.terms) < 2 or () not in formula.terms:
        raise Span.whole(formula.text).error(
            "A variance formula has no response, keeps its intercept and has a term, as in '~ x'."
        )


def check_survey_groups(formula: Formula, spec: Spec) -> None:
    if spec.is_survey and formula.groups and not formula.absorbs:
        raise Span.whole(formula.text).error(
            "Random effects need a survey's weights at each level, which one column cannot give. "
            f"Drop them, and name the primary unit in {option('cluster')}; or absorb the groups, "
            "as in 'y ~ x | g'."
        )


def check_times(masked: MaskedSource, head: Chunk, timing: Timing) -> None:
    """Refuse a time that is not numbers or dates, before any pass needs it."""
    first_values(masked, head, timing.time)
    timing.times(head, masked.mask.scope)


def check_totals(masked: MaskedSource, response: str) -> None:
    """Refuse a row in use that is labelled as a total, and holds the sum of the others.

    `read_csv` and `pivot_table(margins=True)` give such rows. Files are checked as they are read.
    """
    frame = masked.source
    if not isinstance(frame, Frame) or frame.paths or frame.rows.size not in SEARCHED_ROWS:
        return
    if frame.rows.columns[response].kind in LABELLED:
        return
    values = frame.rows.columns[response].numbers()
    with np.errstate(all="ignore"):
        for position in like_totals(values, np.nansum(values))[:MOST_CANDIDATES].tolist():
            if masked.mask.apply(frame.rows.take(np.array([position])))[0].size:
                _check_total_label(frame, position, response)


def like_totals(values: Array, sums: Array | float) -> Array:
    """Find the values that their column's sum holds twice, or three times with subtotals."""
    return np.flatnonzero(np.abs(np.abs(sums / values - 2.5) - 0.5) < ROUNDING)


def are_called_totals(frame: Frame, positions: Array) -> Array:
    """Tell for some rows whether a cell or a label says that they are totals."""
    labels = frame.rows.labels[positions]
    columns = [
        *frame.cells(positions).values(),
        *map(labels.get_level_values, range(labels.nlevels)),
    ]
    return np.array([any(map(_says_total, row)) for row in zip(*columns, strict=True)], bool)


def _check_total_label(frame: Frame, position: int, response: str) -> None:
    row = frame.rows.labels[position]
    cause = f"and its {response!r} is the sum of the other rows'. Leave it out with"
    for name, [cell] in frame.cells(np.array([position])).items():
        if _says_total(cell):
            others = f"{quoted(name)} != {cell!r}"
            raise ProbregError(
                f"Row {row} has the label {cell!r}, {cause} "
                f"{option('subset', others)}. If it is data, rename it."
            )
    if any(map(_says_total, row if isinstance(row, tuple) else [row])):
        raise ProbregError(
            f"A row has the label {row!r}, {cause} drop(index={row!r}). If it is data, rename it."
        )


def _says_total(cell: object) -> bool:
    return isinstance(cell, str) and bool(_TOTAL_LABEL.fullmatch(cell.strip(" :*.")))
