"""Correct digits against NIST's certified values and against exact arithmetic."""

import json
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.numerics.extended import product

# The digits that an 80-digit solve of the float64 design gets, of coefficients and of errors.
CEILINGS = {
    "norris": (14.1, 13.9),
    "pontius": (13.5, 13.8),
    "noint1": (14.7, 15),
    "noint2": (15, 14.9),
    "filip": (7.6, 7.6),
    "longley": (14.6, 14.9),
    "wampler1": (15, 15),
    "wampler2": (13.2, 15),
    "wampler3": (15, 14.5),
    "wampler4": (15, 14.5),
    "wampler5": (15, 14.5),
}


def digits(actual, expected):
    expected = np.array(expected, float)
    errors = np.abs(np.asarray(actual) - expected) / np.where(expected == 0, 1, np.abs(expected))
    return -np.log10(max(errors.max(), 1e-15))


def exact_fit(formula, data):
    """Solve the normal equations of the float64 design, summed in integers, to 100 digits."""
    y, x = patsy.dmatrices(formula, data)
    columns, scales = [], []
    for column in np.hstack([x, y]).T:
        scales.append(53 - int(np.frexp(np.abs(column[column != 0]).min())[1]))
        columns.append(np.array([int(value) for value in np.ldexp(column, scales[-1])], object))
    n, k = x.shape
    with mpmath.workdps(100):
        gram = mpmath.matrix(k + 1)
        for i, j in zip(*np.triu_indices(k + 1), strict=True):
            gram[i, j] = gram[j, i] = mpmath.ldexp(columns[i] @ columns[j], -scales[i] - scales[j])
        inverse = gram[:k, :k] ** -1
        params = inverse * gram[:k, k]
        variance = (gram[k, k] - (params.T * gram[:k, k])[0]) / (n - k)
        return [float(b) for b in params], [
            float(mpmath.sqrt(variance * inverse[j, j])) for j in range(k)
        ]


@pytest.mark.filterwarnings("ignore:The fit of 'y' is perfect")
@pytest.mark.parametrize("solver", ["auto", "qr", "svd"])
@pytest.mark.parametrize("name", CEILINGS)
def test_nist(reference, name, solver):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    fit = probreg.fit(certified["formula"], reference / f"nist/{name}.csv", solver=solver)
    assert not fit.aliased
    assert digits(fit.params, certified["coef"]) >= CEILINGS[name][0] - 0.5
    assert digits(fit.bse, certified["se"]) >= CEILINGS[name][1] - 1


@pytest.mark.parametrize(
    ("formula", "noise"),
    [
        ("y ~ x + z", 1),
        ("y ~ x + z", 1e-7),
        ("I(y + 1e12) ~ x + z", 1),
        ("y ~ year + I(year**2)", 1),
        ("y ~ year + I(year**2) + I(year**3) + I(year**4)", 1),
        ("y ~ x + twin", 1),
        ("y ~ 0 + year + I(year + x)", 1),
        ("y ~ g * epoch", 1),
        ("y ~ x + I(x**2) + I(x**3) + I(x**4) + I(x**5) + I(x**6) + I(x**7)", 1e3),
    ],
)
def test_long_ill_conditioned_designs(formula, noise):
    random, n = np.random.default_rng(1), 200_000
    x, z = random.uniform(1, 3, n), random.normal(size=n)
    data = pd.DataFrame(
        {"x": x, "z": z, "year": 1990 + 10 * x, "twin": x + 1e-9 * z, "epoch": 1.7e12 + 1e5 * x}
    )
    data = data.assign(
        g=random.choice(["a", "b"], n), y=1 + 2 * x + z + noise * random.normal(size=n)
    ).sort_values("x")
    fit, (params, errors) = probreg.fit(formula, data), exact_fit(formula, data)
    assert digits(fit.params, params) >= 10
    assert digits(fit.bse, errors) >= 10


def test_the_extended_product_keeps_what_cancels():
    random = np.random.default_rng(2)
    a, b = (
        random.normal(size=(3, 500)) * 10.0 ** random.integers(-8, 8, 500),
        random.normal(size=(500, 2)),
    )
    high, low = product(a, b)
    for i, j in np.ndindex(high.shape):
        exact = sum(Fraction(p) * Fraction(q) for p, q in zip(a[i], b[:, j], strict=True))
        assert abs(Fraction(high[i, j]) + Fraction(low[i, j]) - exact) < 1e-27 * (
            np.abs(a[i]) @ np.abs(b[:, j])
        )


@pytest.mark.parametrize("rows", [120, 30_000])
@pytest.mark.parametrize("solver", ["qr", "svd", "normal"])
def test_all_solvers_give_the_same_fit(sample, solver, rows):
    data = sample.sample(rows, replace=True, random_state=0)
    fit, auto = (
        probreg.fit("y ~ g * x + z", data, weights="w", solver=s) for s in (solver, "auto")
    )
    assert fit.solver.startswith(solver)
    assert_allclose(fit.table(), auto.table(), rtol=1e-9)


def test_the_normal_equations_refuse_what_they_would_spoil(line):
    with pytest.raises(probreg.ProbregError, match=r'lose accuracy.*solver="auto"'):
        probreg.fit("y ~ t + I(t + 1e-7 * z)", line, solver="normal")


def test_the_condition_number_is_that_of_the_standardised_design(sample):
    x = sample[["x", "z", "v"]]
    assert_allclose(
        probreg.fit("y ~ x + z + v", sample).condition_number,
        np.linalg.cond((x - x.mean()) / x.std()),
    )
