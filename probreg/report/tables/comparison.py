"""Results side by side."""

from collections.abc import Mapping, Sequence

import pandas as pd

from probreg.bayes.loo.units import LeftOut
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.recipe import Recipe
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.significance import Significance
from probreg.priors import Prior
from probreg.report.formats.document import Part, Table
from probreg.report.summaries.fit import shortened
from probreg.report.tables.model_columns import SharedPrior
from probreg.report.words.allowance import left_out_sentence
from probreg.report.words.notes import covariance_name, covariance_notes, outcome_sentence
from probreg.report.words.wording import joined

FITS_KEY = "Standard errors are in parentheses."
POSTERIORS_KEY = "Posterior means, with posterior standard deviations in parentheses."


def fit_description(covariance: Covariance) -> str:
    recipe = covariance.estimate.recipe
    return _description(
        recipe, [covariance.estimate.description.method, f"errors {covariance_name(covariance)}"]
    )


def differing_priors(posteriors: Mapping[str, PosteriorRecord]) -> dict[str, list[SharedPrior]]:
    """Give each model's priors that the others lack. Parameters that differ alike go together."""
    chosen = {model: posterior.chosen_priors for model, posterior in posteriors.items()}
    has = {model: {*record.priors, *record.known_names} for model, record in posteriors.items()}
    by_pattern: dict[tuple[tuple[str, Prior | None], ...], list[str]] = {}
    for name in dict.fromkeys(name for priors in chosen.values() for name in priors):
        by_model = {model: chosen[model].get(name) for model in chosen if name in has[model]}
        if len(set(by_model.values())) > 1 or len(by_model) < len(chosen):
            by_pattern.setdefault(tuple(by_model.items()), []).append(name)
    differing: dict[str, list[SharedPrior]] = {model: [] for model in posteriors}
    for pattern, names in by_pattern.items():
        for model, prior in pattern:
            differing[model].append(SharedPrior(names, prior))
    return differing


def posterior_description(
    posterior: PosteriorRecord, covariance: Covariance, priors: Sequence[SharedPrior]
) -> str:
    settings = posterior.settings
    likelihood = f"{'Student-t' if settings.is_student else 'normal'} likelihood"
    if settings.sandwich:
        likelihood = f"sandwich likelihood ({covariance_name(covariance)})"
    elif settings.follows_covariance:
        likelihood += f", widened to errors {covariance_name(covariance)}"
    recipe = posterior.estimate.recipe
    details = [likelihood]
    details += [f"{recipe.correlation.title} errors"] if recipe.correlation else []
    details += [f"weights {recipe.weights.name}"] if recipe.weights else []
    details += [f"{prior or 'the default prior'} on {joined(names)}" for names, prior in priors]
    return _description(recipe, details)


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
