"""Gradient descent against the textbook rule and the exact solution."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.design.preparing.prepare import prepare
from probreg.estimators.descent import Loss
from probreg.estimators.least_squares import least_squares
from probreg.spec import Spec

REAL = [
    ("totemp ~ .", "longley", {}),
    ("invest ~ firm + value + capital + year", "grunfeld", {"weights": "1 / value"}),
    ("foodexp ~ I(income + 1e5) + I(income**2)", "engel", {}),
    ("foodexp ~ 0 + income", "engel", {}),
    ("I(foodexp + 1e12) ~ income", "engel", {}),
    ("invest ~ year + I(year**2) + I(year**3)", "grunfeld", {}),
]


@pytest.mark.parametrize("batch_size", [None, 1, 8])
@pytest.mark.parametrize(("formula", "name", "options"), REAL)
def test_defaults_converge_on_badly_scaled_real_data(root, formula, name, options, batch_size):
    path = root / f"examples/data/{name}.csv"
    exact, fit = (
        probreg.fit(formula, path, **options),
        probreg.gradient_descent(formula, path, batch_size=batch_size, **options),
    )
    distance = (abs(fit.params - exact.params) / exact.bse).max()
    assert fit.converged
    assert distance < 0.1
    assert_allclose(
        fit.distance, distance, atol=1e-7 + (np.spacing(exact.params.abs()) / exact.bse).max()
    )
    assert_allclose(fit.predict(path), exact.fittedvalues, atol=0.01 * exact.rmse)
    if batch_size is None:
        assert_allclose(fit.params, exact.params, 1e-6)


@pytest.mark.parametrize("batch_size", [None, 1, 7])
def test_a_number_is_the_textbook_rule(line, batch_size):
    x, y = line[["t", "z"]].to_numpy(), line.y.to_numpy()
    scaled, w, b, losses, random = (
        (x - x.mean(0)) / x.std(0),
        np.zeros(2),
        0.0,
        [],
        np.random.default_rng(3),
    )
    for _ in range(5):
        order = random.permutation(60)
        for rows in np.split(order, range(batch_size or 60, 60, batch_size or 60)):
            errors = scaled[rows] @ w + b - y[rows]
            w, b = (
                w - 0.05 * 2 / len(rows) * scaled[rows].T @ errors,
                b - 0.05 * 2 / len(rows) * errors.sum(),
            )
        losses.append(np.mean((scaled @ w + b - y) ** 2))
    fit = probreg.gradient_descent(
        "y ~ t + z", line, learning_rate=0.05, batch_size=batch_size, epochs=5, seed=3
    )
    assert_allclose(fit.history["mse"], losses, 1e-10)
    assert_allclose(fit.params, [b - w / x.std(0) @ x.mean(0), *w / x.std(0)], 1e-10)


def test_the_gradient_equals_finite_differences(line):
    exact = least_squares(prepare(Spec("y ~ t + z"), line))
    x = np.c_[np.ones(60), zscore(line[["t", "z"]])]
    theta = np.random.default_rng(0).normal(size=3)
    differences = [
        np.mean((x @ (theta + step) - line.y) ** 2 - (x @ (theta - step) - line.y) ** 2) / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    assert_allclose(Loss(exact, from_zero=True).gradient(theta), differences, 1e-7)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_diverging_rate_is_an_error_that_suggests_a_safe_one(line, batch_size):
    with pytest.raises(ProbregError, match="diverges") as caught:
        probreg.gradient_descent("y ~ t + z", line, learning_rate=1.5, batch_size=batch_size)
    safe = float(re.findall(r"learning_rate=([\d.]+\d)", str(caught.value))[1])
    fit = probreg.gradient_descent(
        "y ~ t + z", line, learning_rate=safe, batch_size=batch_size, epochs=30
    )
    assert fit.history["mse"].iloc[-1] < 2


def test_noise_that_never_settles_is_said(line):
    with pytest.warns(ProbregWarning, match='learning_rate="auto"'):
        assert not probreg.gradient_descent(
            "y ~ t + z + g", line, learning_rate=0.1, batch_size=1
        ).converged


def test_rows_that_are_not_held_converge_too(line, monkeypatch):
    monkeypatch.setattr("probreg.estimators.descent.CACHED_CELLS", 160)
    assert probreg.gradient_descent("y ~ t + z", line, batch_size=2).distance < 0.01
