"""What a response may be, and where else in a model it may not appear."""

from probreg.data.columns import LABELLED, Column
from probreg.errors import listing, warn
from probreg.formula.expressions import Expression
from probreg.formula.parsing import Formula
from probreg.formula.words import Span
from probreg.spelling import option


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
