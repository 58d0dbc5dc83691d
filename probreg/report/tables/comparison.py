"""Results side by side."""

from collections.abc import Sequence

import pandas as pd

from probreg.bayes.loo.units import LeftOut
from probreg.design.recipe import Recipe
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.significance import Significance
from probreg.report.formats.document import Part, Table
from probreg.report.summaries.fit import shortened
from probreg.report.words.allowance import left_out_sentence
from probreg.report.words.notes import covariance_name, covariance_notes, outcome_sentence

FITS_KEY = "Standard errors are in parentheses."
POSTERIORS_KEY = "Posterior means, with posterior standard deviations in parentheses."


def fit_description(covariance: Covariance) -> str:
    recipe = covariance.estimate.recipe
    return _description(
        recipe, [covariance.estimate.description.method, f"errors {covariance_name(covariance)}"]
    )


def posterior_description(recipe: Recipe, likelihood: str) -> str:
    return _description(recipe, [f"{likelihood} likelihood"])


def fits_compared(
    measures: pd.DataFrame, tests: Sequence[Significance], covariances: dict[str, Covariance]
) -> list[Part]:
    estimates = [covariance.estimate for covariance in covariances.values()]
    key = "These R2 and rmse are unweighted."
    if any(estimate.recipe.groupings for estimate in estimates):
        key += " They count the groups' effects as part of the fit."
    if any(estimate.description.criterion for estimate in estimates):
        key += " Likelihoods are by ML."
    notes = [
        f"{name}: {note}"
        for name, covariance in covariances.items()
        for note in covariance_notes(covariance)
    ]
    return [
        Table(measures, {"rsquared_unweighted": "R2"}),
        key,
        *notes,
        *map(outcome_sentence, tests),
    ]


def posteriors_compared(ranking: pd.DataFrame, left_out: LeftOut | None) -> list[Part]:
    parts: list[Part] = [
        Table(ranking),
        "A difference in elpd under twice its error is no preference.",
    ]
    if left_out:
        parts.append(left_out_sentence(left_out))
    return parts


def _description(recipe: Recipe, details: list[str]) -> str:
    if recipe.log_variance:
        details = [*details, f"variance {recipe.log_variance.formula}"]
    return f"{shortened(recipe.formula)}; {', '.join(details)}"
