"""What the plots of the fit, of means and of contrasts draw."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg


@pytest.fixture(scope="module")
def data(root):
    return pd.read_csv(root / "tests/data/questions.csv")


def drawn(fit, of=None, by=None, scale=None):
    [panel] = fit._answer_panels("fit", of, by, scale)
    return panel, panel.layers[0].series


def test_one_variable_shows_the_data_itself_and_the_predictions(engel):
    fit = probreg.fit("log(foodexp) ~ bs(income, df=4)", engel)
    panel, [series] = drawn(fit, scale="original")
    assert (panel.x_label, panel.y_label, panel.note) == ("income", "foodexp", "")
    assert_allclose([series.x, series.y], engel[["income", "foodexp"]].T)
    for interval, band in (("mean", series.mean), ("observation", series.new_row)):
        expected = fit.predict({"income": series.grid}, interval)
        assert_allclose(band, np.exp(expected[["lower", "upper"]].T))


@pytest.mark.parametrize("options", [{"variance": "~ log(income)"}, {"weights": "1 / income**2"}])
def test_the_band_for_a_new_row_follows_the_spread(engel, options):
    fit = probreg.fit("foodexp ~ income", engel, **options)
    _, [series] = drawn(fit)
    expected = fit.predict({"income": series.grid}, "observation")
    assert_allclose(np.diff(series.new_row, axis=0)[0], expected.upper - expected.lower, 1e-6)


def test_more_variables_and_groups_are_adjusted_for(data):
    fit = probreg.fit("y ~ x + g | site", data)
    panel, [series] = drawn(fit)
    assert panel.note == "Adjusted for g, site."
    assert_allclose(
        series.y, data.y.mean() + fit.params["x"] * (data.x - data.x.mean()) + fit.resid
    )


def test_each_level_has_its_own_curve_over_its_own_rows(data):
    fit = probreg.fit("y ~ x * g", data)
    _, series = drawn(fit, "x", "g")
    assert [line.label for line in series] == list("abcd")
    for line in series:
        assert_allclose(line.y, data.y[data.g == line.label])
        assert_allclose(
            line.centre, fit.predict({"x": line.grid, "g": [line.label] * len(line.grid)})
        )
        assert line.grid[-2] < line.x.max() <= line.grid[-1]


def test_a_meta_regression_shows_the_studies_as_they_came():
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    studies = {"study": range(60), "x": x, "y": x + noise, "w": np.full(60, 25.0)}
    fit = probreg.fit("y ~ x + (1 | study)", studies, weights="w", weight_type="known")
    _, [series] = drawn(fit)
    assert_allclose(series.y, x + noise)
    new = fit.predict(
        {"x": series.grid, "study": [99] * len(series.grid)}, "observation", weights=25
    )
    assert_allclose(np.diff(series.new_row, axis=0)[0], new.upper - new.lower, 0.01)


def test_a_large_fit_draws_a_sample_and_says_so():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    panel, [series] = drawn(probreg.fit("y ~ x", {"x": x, "y": x + noise}))
    assert 2_500 < len(series.x) < 3_500
    assert f"{len(series.x):,} of the 20,000 rows" in panel.note


@pytest.mark.parametrize("kind", ["fit", "means", "contrasts"])
def test_factors_are_drawn_with_their_own_text(data, kind):
    fit = probreg.fit("y ~ g * h", data.assign(g=data.g.replace("a", "$a^{$")))
    figure = fit.plot(kind, by="h")
    figure.draw_without_rendering()
    axes = figure.axes[0]
    labels = [text.get_text() for text in (*axes.get_xticklabels(), *axes.get_yticklabels())]
    assert any(r"\$a^{\$" in label for label in labels)
    assert [text.get_text() for text in axes.get_legend().get_texts()][:3] == list("pqr")
