"""Numbers that a report works out for its sentences, against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from read_back import figures, section, table_rows, visible
from scipy import stats

import probreg

CLASSICAL = {"cov_type": "classical"}


@pytest.fixture(scope="module")
def data():
    """Twelve firms in ten years, with the same values of x in each firm."""
    random = np.random.default_rng(0)
    firm = np.repeat(range(12), 10)
    year = np.tile(range(10), 12)
    x = 100.0 * (year + 1)
    noise = random.normal(size=120)
    y = 20 + x / 100 + 2 * np.sin(firm) + noise
    return pd.DataFrame({"firm": firm, "year": year, "x": x, "noise": noise, "y": y})


@pytest.fixture
def page(tmp_path, monkeypatch, no_drawing):
    """Write a report without drawing, and with exact draws for any posterior."""
    monkeypatch.setattr("probreg.results.state.posterior.MOST_NUTS_COLUMNS", 0)

    def written(fit, bayes=False, **options):
        fit.report(tmp_path / "report.html", bayes=bayes, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return written


@pytest.mark.parametrize(("t", "direction"), [(1, "higher"), (-1, "lower")])
def test_the_probability_is_that_of_the_stated_direction(data, page, t, direction):
    peer = smf.ols("noise ~ x", data).fit()
    data = data.assign(y=peer.resid + t * peer.bse["x"] * data.x)
    text = visible(page(probreg.fit("y ~ x", data, **CLASSICAL), bayes=True, seed=1))
    [percent] = figures(text, f"The probability that it is {direction} at all is {{}}%.")
    assert percent.expected == pytest.approx(100 * stats.t.cdf(1, 118), abs=3)
    assert "close call" not in text  # as both intervals include zero


def test_a_random_slopes_range_is_for_the_stated_step(data, page):
    data = data.assign(y=data.y + np.cos(data.firm) * data.x / 100)
    text = visible(page(probreg.fit("y ~ x + (1 + x | firm)", data), focus="x"))
    # In a balanced design, REML's variance is that of the firms' slopes less that of their errors.
    lines = [smf.ols("y ~ x", rows).fit() for _, rows in data.groupby("firm")]
    slopes = [line.params["x"] for line in lines]
    variance = np.var(slopes, ddof=1) - np.mean([line.bse["x"] ** 2 for line in lines])
    low, high = stats.norm.interval(0.95, 100 * np.mean(slopes), 100 * np.sqrt(variance))
    assert "where x is 100 higher" in text
    assert figures(text, "it ranges from {} lower to {} higher.") == [-low, high]


@pytest.mark.parametrize(("top", "side"), [(960, "beyond"), (40, "before")])
def test_a_curve_has_its_slope_for_a_step_and_a_caveat_on_a_top_near_its_end(page, top, side):
    x = np.linspace(0, 1000, 101)
    data = pd.DataFrame({"x": x, "y": -((x - top) ** 2) / 1000 + np.sin(x) / 10})
    text = visible(page(probreg.fit("y ~ x + I(x**2)", data)))
    slope_at_300 = 2 * (top - 300) / 1000  # which is a parabola's average from 100 to 500
    stretch = text[text.index("where x is 500 than where it is 100") :]
    assert figures(stretch, "That is about {} for each step of 100.") == [100 * abs(slope_at_300)]
    assert f"but few rows lie {side} that." in text


def test_a_root_is_undone_at_both_ends_of_the_line(data, page):
    text = visible(page(probreg.fit("sqrt(y) ~ x", data)))
    ends = smf.ols("np.sqrt(y) ~ x", data).fit().predict(pd.DataFrame({"x": [100, 1000]})) ** 2
    sentence = "As x goes from 100 to 1000, the fitted median of y goes from {} to {}."
    assert figures(text, sentence) == list(ends)


@pytest.mark.parametrize(("offset", "subject"), [(5, "y plus 5"), (-5, "y minus 5")])
def test_a_log_to_any_base_gives_the_percent_and_the_factor_of_natural_logs(
    data, page, offset, subject
):
    text = visible(page(probreg.fit(f"log10(y {offset:+}) ~ x", data)))
    peer = smf.ols(f"np.log(y {offset:+}) ~ x", data).fit()
    sentence = f"{subject} is {{}}% higher where x is 100 higher"
    assert figures(text, sentence) == [100 * np.expm1(100 * peer.params["x"])]
    assert figures(text, "misses a row by a factor of {}.") == [np.exp(np.sqrt(peer.ssr / 120))]


def test_the_mean_of_logs_is_given_as_a_median(data, page):
    text = visible(page(probreg.fit("log(y) ~ 1", data, **CLASSICAL)))
    logs = np.log(data.y)
    expected = np.exp([logs.mean(), *stats.t.interval(0.95, 119, logs.mean(), logs.sem())])
    assert figures(text, "The median of y is {} (95% interval {} to {}).") == list(expected)


def test_the_levels_that_are_not_compared_are_counted(data, page):
    fit = probreg.fit("y ~ x + C(shop)", data.assign(shop=np.arange(len(data)) % 15))
    text = visible(section(page(fit, focus="shop"), "The answer"))
    compared = text.count("than where it is 0")
    assert figures(text, "These are {} of the {} levels.") == [compared + 1, 15]


def test_the_shares_of_a_random_intercept_are_those_of_the_analysis_of_variance(data, page):
    text = visible(page(probreg.fit("y ~ x + (1 | firm)", data)))
    within = smf.ols("y ~ x + C(firm)", data).fit()
    between = data.groupby("firm").y.mean().var() - within.scale / 10
    left = between + within.scale
    explained = np.var(within.params["x"] * data.x)
    assert figures(text, "between the groups make up {}% of") == [100 * between / left]
    sentence = "account for {}% of the variation in y (marginal R²)"
    assert figures(text, sentence) == [100 * explained / (explained + left)]


def test_each_crossed_grouping_has_its_part_of_the_intraclass_correlation(data):
    error = smf.ols("y ~ C(firm) + C(year)", data).fit().scale
    firm = data.groupby("firm").y.mean().var() - error / 10
    year = data.groupby("year").y.mean().var() - error / 12
    shares = np.array([firm + year, firm, year]) / (firm + year + error)
    summary = probreg.fit("y ~ 1 + (1 | firm) + (1 | year)", data).summary()
    assert figures(summary, "intraclass correlation is {} (firm {}, year {})") == list(shares)


def test_absorbed_groups_are_sized_and_spread_about_their_mean(data, page):
    data = data.assign(x=data.x.mask(data.index % 7 == 0))
    markup = page(probreg.fit("y ~ x | firm", data))
    peer = smf.ols("y ~ 0 + C(firm) + x", data).fit()
    effects = peer.params.drop("x")
    quartiles = np.quantile(effects - effects.mean(), [0, 0.25, 0.5, 0.75, 1])
    assert [12, effects.std(), *quartiles] in table_rows(markup, "firm")
    assert figures(visible(markup), "12 groups, of {} rows on average") == [peer.nobs / 12]


def test_the_quoted_error_is_divided_by_the_classical_one(data, page):
    data = data.assign(y=data.noise * (data.x - 550) ** 2)
    model = smf.ols("y ~ x", data)
    classical = model.fit().bse["x"]
    robust = model.fit(cov_type="HC2").bse["x"]
    assert [classical, robust / classical] in table_rows(page(probreg.fit("y ~ x", data)), "x")


def test_a_move_by_weighting_goes_from_the_unweighted_slope_to_the_weighted_one():
    x = np.linspace(0, 3, 400)
    noise = np.random.default_rng(0).normal(size=400)
    data = pd.DataFrame({"x": x, "y": 3 * x**2 + np.exp(x) * noise})
    fit = probreg.fit("y ~ x", data, variance="~ x")
    unweighted = np.polyfit(x, data.y, 1)[0]
    assert figures(fit, "Weighting moves x from {} to {},") == [unweighted, fit.params["x"]]


def test_correlated_times_are_worth_fewer_independent_ones():
    y = pd.Series(np.random.default_rng(0).normal(size=40)).rolling(3, min_periods=1).sum()
    with pytest.warns(probreg.ProbregWarning, match="too few to measure their correlation"):
        fit = probreg.fit("y ~ 1", pd.DataFrame({"y": y, "t": range(40)}), time="t", cov_type="HAC")
    rho = y.autocorr()
    [worth] = figures(fit, "These 40 times are worth about {} independent ones")
    assert worth.expected == pytest.approx(40 * (1 - rho) / (1 + rho), abs=2)
