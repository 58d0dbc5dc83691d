"""The parameters of correlated errors as tables and the plain model name them."""

import numpy as np

from probreg.bayes.groups.variables import DrawnVariable, partial_betas, xarray_name
from probreg.bayes.model.draws import Parameters
from probreg.design.mask import shown_name
from probreg.design.time.correlation import Unstructured
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import sds_and_correlations
from probreg.numerics.arrays import Array


def covariance_values(estimate: Estimate, parameters: Parameters) -> dict[str, Array]:
    """Give the sds and correlations of random effects, and then those of the errors."""
    of_groups = sds_and_correlations(estimate.recipe.random, parameters.group_roots(estimate))
    return of_groups | correlation_values(estimate, parameters)


def correlation_values(estimate: Estimate, parameters: Parameters) -> dict[str, Array]:
    """Give ρ, or the visits' sds and correlations, named as in `Fit.error_table`."""
    correlation = estimate.recipe.correlation
    if not isinstance(correlation, Unstructured):
        return {} if parameters.rho is None else {"rho": parameters.rho}
    assert parameters.visits is not None
    covariances = np.moveaxis(parameters.visits, (-2, -1), (0, 1))
    sds = np.sqrt(np.einsum("ii...->i...", covariances))
    values = dict(zip(correlation.sd_names, parameters.sigma * sds, strict=True))
    for (i, j), name in correlation.cor_names.items():
        values[name] = covariances[i, j] / (sds[i] * sds[j])
    return values


def fitted_values(estimate: Estimate) -> dict[str, float]:
    """Give the fit's own σ, and its parameters of random effects and of correlated errors."""
    values = dict(estimate.description.error_parameters)
    if isinstance(correlation := estimate.recipe.correlation, Unstructured):
        fitted = Parameters(np.empty(0), np.sqrt(estimate.scale), visits=correlation.covariance)
        values |= {name: float(x) for name, x in correlation_values(estimate, fitted).items()}
    return values


def visits_name(kind: str, correlation: Unstructured) -> str:
    return xarray_name(f"{kind}({shown_name(correlation.timing.time.name)})")


def correlation_variables(estimate: Estimate, pooled: Parameters) -> dict[str, DrawnVariable]:
    """Give every variable that correlated errors add to the plain model."""
    values = correlation_values(estimate, pooled)
    variables = {xarray_name(name): DrawnVariable(drawn.copy()) for name, drawn in values.items()}
    if isinstance(correlation := estimate.recipe.correlation, Unstructured):
        assert pooled.visits is not None
        betas = np.transpose(partial_betas(np.linalg.cholesky(pooled.visits)))
        dims = (visits_name("pair", correlation),)
        variables[visits_name("lkj", correlation)] = DrawnVariable(betas, dims)
    return variables
