"""The priors of correlated errors: on ρ, or on each visit's sd and the visits' correlations."""

from collections.abc import Mapping
from typing import get_args

import numpy as np

from probreg.bayes.model.group_priors import DEFAULT_MEAN, Families, GroupPriors
from probreg.design.mask import shown_name
from probreg.design.time.correlation import Correlation, Unstructured
from probreg.estimators.estimate import Estimate
from probreg.priors import CorrelationPrior, Exponential, Prior, SdPrior, SigmaPrior, Uniform


def correlation_families(correlation: Correlation | None) -> Families:
    if correlation is None:
        return {}
    if not isinstance(correlation, Unstructured):
        return {"rho": get_args(CorrelationPrior)}
    matrix = f"cor({shown_name(correlation.timing.time.name)})"
    sds = dict.fromkeys(correlation.sd_names, get_args(SdPrior))
    return sds | {matrix: get_args(CorrelationPrior)}


def choose_correlation_priors(
    estimate: Estimate, chosen: Mapping[str, Prior], sigma: SigmaPrior | None
) -> GroupPriors | None:
    """Give each visit's sd the prior of σ, unless it has its own."""
    families = correlation_families(estimate.recipe.correlation)
    if not families:
        return None
    *sd_names, name = families
    sds = {}
    for sd_name in sd_names:
        given = chosen.get(sd_name, sigma)
        sds[sd_name] = given if isinstance(given, SdPrior) else default_sd(estimate)
    given = chosen.get(name)
    prior = given if isinstance(given, CorrelationPrior) else Uniform()
    return GroupPriors(sds, {name: prior}, tuple(name for name in families if name in chosen))


def default_sd(estimate: Estimate) -> Exponential:
    """Scale it by the response as it is. The fit's own σ has no bound as ρ goes to 1."""
    centre = 0 if estimate.coordinates.has_constant else estimate.mean_response
    mean_weight = estimate.coordinates.weight / estimate.nobs
    size = np.hypot(estimate.sd_response, centre) * np.sqrt(mean_weight)
    return Exponential(1 / (DEFAULT_MEAN * size))
