"""From the user's arguments to settings, with default priors that scale with the data."""

from collections.abc import Mapping
from typing import get_args

import numpy as np

from probreg.bayes.model.bounds import check_room
from probreg.bayes.model.correlation_priors import (
    choose_correlation_priors,
    correlation_families,
    default_sd,
)
from probreg.bayes.model.geometry import at_the_means
from probreg.bayes.model.group_priors import (
    choose_group_priors,
    chosen_by_name,
    group_families,
    wrong_family,
)
from probreg.bayes.model.sandwich import excess_of, models_dependence, needs_sandwich, sandwich_of
from probreg.bayes.model.settings import (
    ROWWISE_CELLS,
    ROWWISE_ROWS,
    SampledVariance,
    Settings,
    allows_rowwise,
    free_rows,
)
from probreg.design.coding.design import term_name
from probreg.errors import ProbregError, check_choice, nearest
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate, GetRows
from probreg.estimators.variance.columns import centred_columns
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import column_squares
from probreg.priors import (
    CoefficientPrior,
    Exponential,
    Flat,
    Horseshoe,
    Normal,
    Prior,
    Priors,
    SdPrior,
    SigmaPrior,
)

DEFAULT_SD = 10  # in units of the largest value that the coefficient can have
DEFAULT_GAMMA_SD = 5  # of the log-variance, for one sd of a column given the others


def choose_settings(
    covariance: Covariance,
    get_rows: GetRows,
    priors: Priors | None = None,
    sigma_prior: Prior | None = None,
    variance_prior: Normal | None = None,
    likelihood: str | None = None,
    group_prior: Priors | None = None,
) -> Settings:
    estimate = covariance.estimate
    estimate.kind.require(Feature.POSTERIOR)
    if likelihood is not None:
        check_choice("likelihood", likelihood, ("normal", "student"))
    if not has_posterior(estimate):
        raise ProbregError(
            "The fit is perfect, so σ has no posterior. Use the least-squares coefficients."
        )
    follows_covariance = likelihood is None and needs_sandwich(covariance)
    if likelihood == "normal" and estimate.description.resistance:
        raise ProbregError(
            "A normal likelihood would follow the rows that this resistant fit sets aside. Leave "
            "likelihood= out, or use fit.refit(resistant=False).bayes()."
        )
    if not follows_covariance:
        likelihood = likelihood or row_likelihood(estimate)
    if likelihood == "student":
        estimate.kind.require(Feature.STUDENT_T)
    if reason := why_too_large(estimate, likelihood):
        raise ProbregError(reason)
    chosen = _chosen_priors(estimate, priors)
    for name, prior in chosen.items():
        if prior.bounds:
            check_room(name, prior, covariance.standard_errors[estimate.names.index(name)])
    defaults = _default_priors(estimate)
    sigma = _sigma_prior(estimate, sigma_prior)
    variance = _sampled_variance(estimate, get_rows, variance_prior, follows_covariance)
    sandwich = excess = None
    if follows_covariance:
        if models_dependence(estimate):
            excess = excess_of(covariance)
        else:
            sandwich = sandwich_of(covariance)
    families = group_families(estimate) | correlation_families(estimate.recipe.correlation)
    of_covariance = chosen_by_name(families, group_prior)
    return Settings(
        likelihood=likelihood or "normal",
        coef=defaults | chosen,
        is_centred="Intercept" in defaults and "Intercept" not in chosen,
        sigma=sigma,
        variance=variance,
        chosen=tuple(chosen),
        is_sigma_chosen=sigma_prior is not None,
        sandwich=sandwich,
        groups=choose_group_priors(estimate, of_covariance),
        excess=excess,
        correlation=choose_correlation_priors(estimate, of_covariance, sigma),
    )


def row_likelihood(estimate: Estimate) -> str:
    """Name the likelihood of the rows that goes with an estimate."""
    return "student" if estimate.description.resistance else "normal"


def why_too_large(estimate: Estimate, likelihood: str | None) -> str | None:
    if likelihood != "student" or allows_rowwise(estimate):
        return None
    instead = (
        "the fit's own intervals" if estimate.description.resistance else 'likelihood="normal"'
    )
    return (
        "A Student-t likelihood reads every row at each step, and is limited to "
        f"{ROWWISE_ROWS:,} rows and {ROWWISE_CELLS:,} cells. Fit a sample, or use {instead}."
    )


def has_posterior(estimate: Estimate) -> bool:
    return bool(estimate.ssr) or estimate.is_scale_known


def _chosen_priors(estimate: Estimate, priors: Priors | None) -> dict[str, Prior]:
    if priors is None:
        return {}
    design = estimate.recipe.design
    kept = [design.names[column] for column in estimate.coordinates.kept]
    if not isinstance(priors, Mapping):
        if not isinstance(priors, CoefficientPrior):
            raise wrong_family("priors", priors, get_args(CoefficientPrior))
        return {name: priors for name in kept if name != "Intercept" or priors == Flat()}
    terms = {
        term_name(term): [design.names[column] for column in columns]
        for term, columns in design.term_columns.items()
    }
    chosen: dict[str, Prior] = {}
    # Terms come first, so that a column's own prior overrides its term's.
    for name, prior in sorted(priors.items(), key=lambda item: item[0] in design.names):
        if name not in design.names and name not in terms:
            advice = "Use sigma_prior= for σ." if name == "sigma" else nearest(name, design.names)
            raise ProbregError(f"There is no coefficient {name!r} to put a prior on. {advice}")
        if not isinstance(prior, CoefficientPrior):
            raise wrong_family(f"The prior of {name!r}", prior, get_args(CoefficientPrior))
        columns = [column for column in terms.get(name, [name]) if column in kept]
        if not columns:
            raise ProbregError(
                f"{name!r} is aliased and not estimated, so it takes no prior. Remove it."
            )
        chosen |= dict.fromkeys(columns, prior)
    if chosen.get("Intercept") == Horseshoe():
        raise ProbregError(
            "A horseshoe shrinks slopes, not the intercept. Give that another prior."
        )
    return chosen


def _response_length(estimate: Estimate) -> float:
    """Give the weighted length of the response, about its mean if there is an intercept."""
    fitted = estimate.whitened_fit + estimate.coordinates.ones * estimate.response_shift
    explained = estimate.ess if estimate.names[0] == "Intercept" else fitted @ fitted
    least = estimate.nobs if estimate.is_scale_known else 0
    return float(np.sqrt(max(explained + estimate.ssr, least)))


def _default_priors(estimate: Estimate) -> dict[str, Prior]:
    """Make each prior wide against sd(y) over the sd of its column given the others.

    No least-squares slope can exceed that ratio. The usual sd(y)/sd(x) has no such guarantee, and
    is far too tight for collinear and polynomial terms.
    """
    coordinates = estimate.coordinates
    width = DEFAULT_SD * _response_length(estimate)
    sds = width * np.sqrt(column_squares(coordinates.loadings.T))
    priors: dict[str, Prior] = {
        estimate.names[column]: Normal(0, sds[column]) for column in coordinates.kept
    }
    if "Intercept" in priors:
        direction = at_the_means(estimate)[1]
        priors["Intercept"] = Normal(estimate.mean_response, width * np.linalg.norm(direction))
    return priors


def _sigma_prior(estimate: Estimate, prior: Prior | None) -> SigmaPrior | None:
    if estimate.is_scale_known:
        if prior is not None:
            raise ProbregError("Known weights fix σ at 1, so it takes no prior. Drop sigma_prior=.")
        return None
    correlation = estimate.recipe.correlation
    if prior is None and correlation:
        return default_sd(estimate)
    if prior is None:
        return Exponential(np.sqrt(free_rows(estimate)) / _response_length(estimate))
    allowed = SdPrior if correlation else SigmaPrior  # an improper one lets ρ run to 1
    if not isinstance(prior, allowed):
        raise wrong_family("sigma_prior", prior, get_args(allowed))
    return prior


def _sampled_variance(
    estimate: Estimate, get_rows: GetRows, prior: Normal | None, follows_covariance: bool
) -> SampledVariance | None:
    if not isinstance(prior, Normal | None):
        raise wrong_family("variance_prior", prior, (Normal,))
    log_variance = estimate.recipe.log_variance
    reads_rows = estimate.recipe.correlation or not estimate.groups  # and not sums by level
    is_sampled = reads_rows and allows_rowwise(estimate) and not follows_covariance
    names = log_variance.names[1:] if log_variance and is_sampled else []
    if not names:
        if prior is not None:
            raise ProbregError(
                "variance_prior= needs a variance model that is sampled, and this has none. "
                "Drop it."
            )
        return None
    means, basis = centred_columns(get_rows())
    sds = DEFAULT_GAMMA_SD * np.sqrt(estimate.nobs * column_squares(basis.T))
    priors = {name: prior or Normal(0, sd) for name, sd in zip(names, sds, strict=True)}
    return SampledVariance(priors, means, basis, prior is not None)
