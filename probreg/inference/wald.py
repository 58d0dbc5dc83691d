"""Wald tests under a fit's own covariance.

A hypothesis is a subspace of the whitened coordinates. Each test first finds an orthonormal
basis for it, so no test inverts a matrix that is as ill-conditioned as the design.
"""

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.design.hypotheses import constraints
from probreg.errors import ProbregError, counted, listing
from probreg.inference.contrasts import Contrasts, orthonormal
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Test

SINGULAR = 1e-12  # an eigenvalue, against the covariance's largest entry


def f_test(hypothesis: str, contrasts: Contrasts, covariance: Covariance) -> Test:
    """Test that contrasts are all zero. Under a multiple of I, they must be orthonormal."""
    if not (count := len(contrasts)):
        return Test(hypothesis, df=0, reason="there is nothing to test")
    gaps = contrasts.estimates
    variances = np.full(count, np.max(covariance.matrix))
    if np.ndim(covariance.matrix):
        basis = contrasts.directions.dense
        variances, axes = np.linalg.eigh(basis.T @ covariance.times(basis))
        gaps = gaps @ axes
    if reason := _why_untestable(covariance, count, variances[0]):
        return Test(hypothesis, df=count, reason=reason)
    statistic = float((gaps**2 / variances).mean())
    df_denom = float(np.min(covariance.df_of(contrasts)))
    return Test(hypothesis, statistic, count, f_p_value(statistic, count, df_denom), df_denom)


def _why_untestable(covariance: Covariance, count: int, least_variance: float) -> str:
    largest = np.max(covariance.matrix)
    if not largest > 0:
        return "the fit is perfect"
    if 0 < covariance.clusters <= count:
        return (
            f"{counted(covariance.clusters, 'cluster')} allow a test of at most "
            f"{counted(covariance.clusters - 1, 'coefficient')}"
        )
    if least_variance <= SINGULAR * largest:
        return (
            "the covariance of these coefficients is singular (they vary too little between "
            "clusters)"
        )
    return ""


def overall(covariance: Covariance) -> Test:
    """Test all coefficients but the constant."""
    estimate = covariance.estimate
    coordinates = estimate.coordinates
    basis = coordinates.slope_basis()
    slopes = coordinates.kept
    if coordinates.constant.sum() == 1:
        slopes = slopes[coordinates.constant[slopes] == 0]
    gaps = estimate.whitened_fit @ basis
    contrasts = Contrasts.of_subspace(basis, gaps, slopes, coordinates.width)
    return f_test("all slopes = 0", contrasts, covariance)


def joint(covariance: Covariance, hypothesis: str) -> Test:
    """Test a hypothesis in words. A bare name stands for its columns that are not aliased."""
    estimate = covariance.estimate
    coordinates = estimate.coordinates
    forms, values, implied = constraints(hypothesis, estimate.recipe.design)
    lost = forms[:, coordinates.aliased].any(axis=1)
    if (lost & ~implied).any() or lost.all():
        names = [estimate.names[j] for j in coordinates.aliased if forms[:, j].any()]
        raise ProbregError(
            f"{listing(names)} is aliased, so it has no estimate to test. Leave it out."
        )
    forms = forms[~lost]
    values = values[~lost]
    lengths = np.linalg.norm(forms, axis=1)
    _, triangle, order = linalg.qr(forms.T / lengths, mode="economic", pivoting=True)
    needed = order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-12)]
    satisfying = linalg.lstsq(forms[needed], values[needed])[0]
    if not np.allclose(forms @ satisfying, values, atol=1e-12 * np.abs(values).max()):
        raise ProbregError(f"The parts of {hypothesis!r} contradict each other. Remove one.")
    gaps = forms[needed] @ estimate.params - values[needed]
    basis, gaps = orthonormal(forms[needed] @ coordinates.loadings, gaps)
    contrasts = Contrasts.of_subspace(basis, gaps, forms.any(axis=0), coordinates.width)
    return f_test(hypothesis, contrasts, covariance)


def by_variable(covariance: Covariance) -> pd.DataFrame:
    """Test all the terms of each variable together."""
    estimate = covariance.estimate
    coordinates = estimate.coordinates
    tests = []
    for name, columns in estimate.recipe.design.variable_columns.items():
        kept = np.setdiff1d(columns, coordinates.aliased)
        basis, gaps = orthonormal(coordinates.loadings[kept], estimate.params[kept])
        contrasts = Contrasts.of_subspace(basis, gaps, kept, coordinates.width)
        tests.append(f_test(name, contrasts, covariance))
    return tabulate_tests(tests, "variable")


def tabulate_tests(tests: list[Test], heading: str) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "df": [test.df for test in tests],
            "statistic": [test.statistic for test in tests],
            "p_value": [test.p_value for test in tests],
        },
        pd.Index([test.hypothesis for test in tests], name=heading),
    )
    table.attrs["reasons"] = {test.hypothesis: test.reason for test in tests if test.reason}
    return table
