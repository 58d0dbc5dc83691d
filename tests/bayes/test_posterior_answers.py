"""Under flat priors a posterior's answers are those of least squares, up to Monte Carlo error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.priors import Flat, Jeffreys


@pytest.fixture(scope="module")
def data(root):
    return pd.read_csv(root / "tests/data/questions.csv")


def flat(fit):
    return fit.bayes(priors=Flat(), sigma_prior=Jeffreys(), sampler="exact", draws=8000, seed=1)


@pytest.mark.parametrize("formula", ["y ~ g * h + poly(x, 2)", "y ~ g * h + log(x) | site"])
def test_the_answers_are_those_of_least_squares(data, formula):
    fit = probreg.fit(formula, data, weights="w")
    posterior = flat(fit)
    for ask in (
        lambda own: own.means("g", by="h"),
        lambda own: own.means("h", balanced=True, alpha=0.2),
        lambda own: own.contrasts("g"),
        lambda own: own.contrasts("g", against="b", adjust="holm"),
        lambda own: own.effects(of="x", at={"x": [1, 2]}, weighted=True),
        lambda own: own.estimate({"gap": "g[T.b] - 2 * g[T.c]"}),
    ):
        drawn, exact = ask(posterior), ask(fit)
        assert drawn.index.equals(exact.index)
        assert list(drawn.columns) == list(posterior.table().columns)
        gaps = (drawn - exact)[["estimate", "std_error", "lower", "upper"]]
        assert gaps.div(exact.std_error, axis=0).abs().max(axis=None) < 0.1


def test_a_function_is_taken_draw_by_draw(data):
    posterior = flat(probreg.fit("y ~ g + x", data))
    plain = posterior.table().loc["g[T.b]"]
    table = posterior.estimate(["exp(g[T.b])", "x / sigma", "log(g[T.c] - g[T.b])"])
    assert_allclose(table.iloc[0][["lower", "upper"]], np.exp(plain[["lower", "upper"]]), 1e-6)
    assert table["estimate"].iloc[0] == pytest.approx(
        np.exp(plain.estimate + plain.std_error**2 / 2), 1e-3
    )
    assert table["estimate"].isna().tolist() == [False, False, True]
    assert "of the draws" in table.attrs["reasons"]["log(g[T.c] - g[T.b])"]


def test_the_band_for_a_new_row_is_the_predictive_interval(data):
    fit = probreg.fit("y ~ x", data)
    [ours], [theirs] = (own._curves(None, None).curves for own in (flat(fit), fit))
    expected = fit.predict({"x": theirs.grid}, "observation")[["lower", "upper"]]
    assert_allclose(theirs.new_row[["lower", "upper"]], expected, 1e-10)
    assert_allclose(ours.new_row[["lower", "upper"]], expected, 0, 0.05 * fit.sigma)
