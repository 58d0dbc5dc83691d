"""Wald tests under a fit's own covariance.

A hypothesis is a subspace of the whitened coordinates. Each test first finds an orthonormal
basis for it, so no test inverts a matrix that is as ill-conditioned as the design.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.errors import counted
from probreg.estimators.estimate import Estimate
from probreg.inference.aliasing import estimable_part
from probreg.inference.contrasts import Contrasts, orthonormal
from probreg.inference.covariances.covariance import MOST_BLIND, Covariance
from probreg.inference.covariances.degrees import Reference
from probreg.inference.tables import NO_DF
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Significance

SINGULAR = 1e-12  # an eigenvalue, against the covariance's largest entry


def f_tests(hypotheses: Mapping[str, Contrasts], covariance: Covariance) -> list[Significance]:
    """Test that each set of orthonormal contrasts is zero. Their df share one pass."""
    walds = {name: _wald(name, contrasts, covariance) for name, contrasts in hypotheses.items()}
    testable = [name for name, test in walds.items() if not test.reason]
    references = covariance.degrees.joint([hypotheses[name] for name in testable])
    for name, reference in zip(testable, references, strict=True):
        walds[name] = _referred(walds[name], reference)
    return list(walds.values())


def f_test(hypothesis: str, contrasts: Contrasts, covariance: Covariance) -> Significance:
    return f_tests({hypothesis: contrasts}, covariance)[0]


def _wald(hypothesis: str, contrasts: Contrasts, covariance: Covariance) -> Significance:
    if not (count := len(contrasts)):
        return Significance(hypothesis, df=0, reason="it adds nothing to the other terms")
    gaps = contrasts.estimates
    basis = contrasts.directions.dense
    variances = np.full(count, np.max(covariance.matrix))
    if np.ndim(covariance.matrix):
        variances, axes = np.linalg.eigh(basis.T @ covariance.times(basis))
        gaps = gaps @ axes
    if reason := _why_untestable(covariance, basis, variances[0]):
        return Significance(hypothesis, df=count, reason=reason)
    return Significance(hypothesis, float((gaps**2 / variances).mean()), count)


def _referred(wald: Significance, reference: Reference) -> Significance:
    if not reference.df_denom > 0:
        reason = (
            f"their covariance is too noisy to test {counted(wald.df, 'coefficient')} together: no "
            "denominator df are left"
        )
        return Significance(wald.hypothesis, df=wald.df, reason=reason)
    statistic = wald.statistic * reference.factor
    p_value = f_p_value(statistic, wald.df, reference.df_denom)
    return replace(
        wald,
        statistic=statistic,
        p_value=p_value,
        df_denom=reference.df_denom,
        is_df_bound=reference.is_bound,
    )


def _why_untestable(covariance: Covariance, basis: Array, least_variance: float) -> str:
    count = basis.shape[1]
    largest = np.max(covariance.matrix)
    if not covariance.estimate.df_scale:
        return NO_DF
    if not largest > 0:
        return "the fit is perfect"
    if 0 < covariance.clusters <= count:
        return (
            f"{counted(covariance.clusters, 'cluster')} allow a test of at most "
            f"{counted(covariance.clusters - 1, 'coefficient')}"
        )
    blind = covariance.blind if covariance.is_calibrated else None
    if blind is not None and np.linalg.eigvalsh(basis.T @ blind @ basis)[-1] > MOST_BLIND:
        return covariance.blind_reason
    if least_variance <= SINGULAR * largest:
        if not covariance.allows_dependence:
            return "the covariance of these coefficients is singular (some rows are fitted exactly)"
        unit = "times" if covariance.autocorrelation else "clusters"
        return (
            "the covariance of these coefficients is singular (they vary too little between "
            f"{unit})"
        )
    return ""


def overall(covariance: Covariance) -> Significance:
    return f_test("all slopes = 0", all_slopes(covariance.estimate), covariance)


def all_slopes(estimate: Estimate) -> Contrasts:
    """Take all coefficients but the constant."""
    coordinates = estimate.coordinates
    basis = coordinates.slope_basis()
    slopes = coordinates.kept
    if coordinates.constant.sum() == 1:
        slopes = slopes[coordinates.constant[slopes] == 0]
    gaps = estimate.whitened_fit @ basis
    return Contrasts.of_subspace(basis, gaps, slopes, coordinates.width)


def by_variable(covariance: Covariance) -> pd.DataFrame:
    return tabulate_tests(f_tests(each_variable(covariance.estimate), covariance), "variable")


def each_variable(estimate: Estimate) -> dict[str, Contrasts]:
    """Take all the terms of each variable together."""
    variables = estimate.recipe.design.variable_columns
    return {name: of_columns(estimate, columns) for name, columns in variables.items()}


def of_columns(estimate: Estimate, columns: list[int]) -> Contrasts:
    """Take what some columns add to all the others."""
    coordinates = estimate.coordinates
    forms = estimable_part(estimate, columns)
    basis, gaps = orthonormal(forms @ coordinates.loadings, forms @ estimate.params)
    return Contrasts.of_subspace(basis, gaps, np.unique(forms.indices), coordinates.width)


def tabulate_tests(tests: list[Significance], heading: str) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "df": [test.df for test in tests],
            "statistic": [test.statistic for test in tests],
            "p_value": [test.p_value for test in tests],
        },
        pd.Index([test.hypothesis for test in tests], name=heading),
    )
    table.attrs["reasons"] = {test.hypothesis: test.reason for test in tests if test.reason}
    table.attrs["df_denom"] = {test.hypothesis: test.df_denom for test in tests}
    return table
