"""The plot of a fit by a grouping: each level's line, with its own effects."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(8)
    g = np.repeat(np.arange(9), [6, 20, 7, 21, 22, 8, 23, 24, 25])
    x, z = random.normal(size=(2, len(g)))
    t = random.integers(5, size=len(g))
    intercepts, slopes = random.normal(size=(2, 9))[:, g]
    y = 3 * intercepts + (1 + slopes) * x + z + t + random.normal(size=len(g))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "t": t, "f": np.where(z > 0, "a", "b")})


def drawn(fit, of="x", by="g"):
    [panel] = fit._answer_panels("fit", of, by, None)
    return panel, panel.layers[0].series


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 + x | g)", {}),
        ("y ~ x + I(x**2) | g", {}),
        ("y ~ x + (1 | g)", {"variance": "~ x"}),
        ("y ~ x:C(g) | g", {}),
    ],
)
def test_a_line_and_its_bands_are_that_levels_predictions(data, formula, options):
    fit = probreg.fit(formula, data, **options)
    panel, lines = drawn(fit)
    assert panel.note == "6 of the 9 levels of g."
    assert [line.label for line in lines] == list("134678")
    for line in lines:
        level = int(line.label)
        assert_allclose([line.x, line.y], data.loc[data.g == level, ["x", "y"]].T)
        for interval, band in ("mean", line.mean), ("observation", line.new_row):
            expected = fit.predict(pd.DataFrame({"x": line.grid, "g": level}), interval)
            assert_allclose([line.centre, *band], expected[["mean", "lower", "upper"]].T)


@pytest.mark.parametrize("formula", ["y ~ x * z + (1 | g)", "y ~ x + z | g + t"])
def test_other_variables_are_averaged_over_the_levels_own_rows(data, formula):
    fit = probreg.fit(formula, data)
    panel, lines = drawn(fit)
    for line in lines[:2]:
        rows = data[data.g == int(line.label)]
        expected = [fit.predict(rows.assign(x=x)).mean() for x in line.grid[[0, -1]]]
        assert_allclose(line.centre[[0, -1]], expected)
        assert_allclose(line.y - np.interp(line.x, line.grid, line.centre), fit.resid[rows.index])
    assert ("effects of t has no band" in panel.note) == ("| g + t" in formula)


def test_a_crossed_random_grouping_is_left_at_zero(data):
    fit = probreg.fit("y ~ x + (1 | g) + (1 | t)", data)
    _, [line, *_] = drawn(fit)
    assert_allclose(line.centre, fit.predict(pd.DataFrame({"x": line.grid, "g": 1, "t": 99})))


def test_a_posterior_and_data_in_parts_draw_the_same_lines(data):
    fit = probreg.fit("y ~ x | g", data)
    in_parts = probreg.fit("y ~ x | g", dd.from_pandas(data, npartitions=3))
    for other, tolerance in (in_parts, 1e-9), (fit.bayes(sampler="exact", seed=1), 0.15):
        for line, expected in zip(drawn(other)[1], drawn(fit)[1], strict=True):
            assert_allclose(line.mean, expected.mean, atol=tolerance)


def test_a_factor_and_crossed_columns_can_be_drawn(data):
    fit = probreg.fit("y ~ f + (1 | g:t)", data)
    legend = fit.plot("fit", by="g:t").axes[0].get_legend() or fit.plot("fit", by="g:t").legends[0]
    assert all(":" in text.get_text() for text in legend.get_texts()[:6])
    with pytest.raises(ProbregError, match="names a second variable"):
        fit.plot("fit", of="g:t", by="g:t")
