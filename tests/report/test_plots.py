"""What each plot of a fit draws, against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from read_back import (
    axis_labels,
    band,
    boxes,
    curves,
    figures,
    horizontal_rules,
    intervals,
    panel,
    points,
    titles,
    vertical_rules,
)
from scipy import stats

import probreg

FORMULA = "y ~ x + z + g"


@pytest.fixture(params=[None, "w"], ids=["unweighted", "weighted"])
def weights(request):
    return request.param


@pytest.fixture
def fit(sample, weights):
    return probreg.fit(FORMULA, sample, weights=weights)


@pytest.fixture
def peer(sample, weights):
    return smf.wls(FORMULA, sample, weights=sample[weights] if weights else 1.0).fit()


@pytest.fixture
def fan():
    """Give rows whose sd is proportional to x."""
    random = np.random.default_rng(0)
    x = random.uniform(1, 10, 300)
    return pd.DataFrame({"x": x, "y": 2 + 3 * x + x * random.normal(size=300)})


def influence(result):
    return sm.OLS(result.model.wendog, result.model.wexog).fit().get_influence()


def standardised(result):
    return influence(result).resid_studentized_internal


def smoothed(x, y, at, share=0.6):
    return sm.nonparametric.lowess(y, x, frac=share, it=0, xvals=np.ascontiguousarray(at))


def quartiles(values, groups):
    return pd.Series(values).groupby(groups).quantile([0.25, 0.5, 0.75]).unstack()


def same(drawn, expected):
    assert_allclose(drawn, expected, rtol=1e-8, atol=1e-10)


def test_residuals_against_fitted_values(fit, peer, weights):
    [axes] = fit.plot("residuals").axes
    [(at, trend)] = curves(axes)
    same(points(axes), [peer.fittedvalues, peer.wresid])
    same(trend, smoothed(peer.fittedvalues, peer.wresid, at))
    assert at.min() < peer.fittedvalues.quantile(0.02)
    assert at.max() > peer.fittedvalues.quantile(0.98)
    assert horizontal_rules(axes) == [0]
    assert axis_labels(axes) == ("fitted y", "weighted residual" if weights else "residual")


def test_scale_and_location(fit, peer):
    [axes] = fit.plot("scale_location").axes
    [(at, trend)] = curves(axes)
    sizes = np.sqrt(np.abs(standardised(peer)))
    same(points(axes), [peer.fittedvalues, sizes])
    same(trend, smoothed(peer.fittedvalues, sizes, at))
    assert axis_labels(axes) == ("fitted y", "√|standardised residual|")


def test_the_qq_plot_sets_sorted_residuals_against_bloms_scores(fit, peer):
    [axes] = fit.plot("qq").axes
    scores = sm.ProbPlot(standardised(peer), a=3 / 8).theoretical_quantiles
    same(points(axes), [scores, np.sort(standardised(peer))])
    assert axis_labels(axes) == ("normal quantile", "standardised residual")


def test_the_qq_band_holds_each_order_statistic_95_times_in_100(sample):
    [axes] = probreg.fit(FORMULA, sample).plot("qq").axes
    scores, low, high = band(axes)
    ranks = np.round(stats.norm.cdf(scores) * 120.25 + 0.375)
    order_statistics = stats.beta(ranks, 121 - ranks)
    assert ranks[[0, -1]].tolist() == [1, 120]
    same(low, stats.norm.ppf(order_statistics.ppf(0.025)))
    same(high, stats.norm.ppf(order_statistics.ppf(0.975)))


def test_leverage(fit, peer):
    [axes] = fit.plot("leverage").axes
    same(points(axes), [influence(peer).hat_matrix_diag, standardised(peer)])
    assert axis_labels(axes) == ("leverage", "standardised residual")


def test_the_leverage_contours_lie_at_a_cooks_distance_of_a_half(sample):
    [axes] = probreg.fit(FORMULA, sample).plot("leverage").axes
    upper, lower = curves(axes, "--")
    leverage, residual = upper
    same(residual**2 / 5 * leverage / (1 - leverage), 0.5)
    same(lower, [leverage, -residual])


def test_the_leverage_plot_names_the_row_that_moves_the_fit(line):
    line.loc[7, ["t", "y"]] = 150, 60
    expected = smf.ols("y ~ t", line).fit().get_influence()
    [axes] = probreg.fit("y ~ t", line.rename(index="case {}".format)).plot("leverage").axes
    [name] = axes.texts
    assert name.get_text() == "case 7"
    same(name.xy, [expected.hat_matrix_diag[7], expected.resid_studentized_internal[7]])


def test_the_default_plot_holds_the_four_classic_panels(sample):
    figure = probreg.fit(FORMULA, sample).plot()
    peer = smf.ols(FORMULA, sample).fit()
    heights = {
        "Residuals against fitted values": peer.resid,
        "Scale and location": np.sqrt(np.abs(standardised(peer))),
        "Normal Q-Q": np.sort(standardised(peer)),
        "Leverage": standardised(peer),
    }
    assert titles(figure) == list(heights)
    same([points(axes)[1] for axes in figure.axes], list(heights.values()))


def test_residuals_against_each_number(fit, peer, sample):
    figure = fit.plot("variables")
    for name in ("x", "z"):
        axes = panel(figure, f"Residuals against {name}")
        [(at, trend)] = curves(axes)
        same(points(axes), [sample[name], peer.wresid])
        same(trend, smoothed(sample[name], peer.wresid, at))
        assert axes.get_xlabel() == name


def test_residuals_against_a_factor_are_boxes(fit, peer, sample):
    drawn = boxes(panel(fit.plot("variables"), "Residuals against g"))
    assert list(drawn.index) == ["a", "b", "c"]
    same(drawn, quartiles(peer.wresid, sample.g))


def test_a_number_with_few_values_gets_the_mean_at_each(sample):
    [axes] = probreg.fit("y ~ f", sample).plot("variables").axes
    means = smf.ols("y ~ f", sample).fit().resid.groupby(sample.f).mean()
    same(curves(axes), [[means.index, means]])


def test_the_variable_that_drives_the_variance_comes_first(fan):
    fan["z"] = np.random.default_rng(1).normal(size=300)
    figure = probreg.fit("y ~ z + x", fan).plot("variables")
    assert titles(figure) == ["Residuals against x", "Residuals against z"]


@pytest.mark.parametrize("name", ["x", "z"])
def test_partial_residuals_are_the_fitted_part_plus_the_residual(fit, peer, sample, name):
    axes = panel(fit.plot("partial"), f"Partial residuals of {name}")
    x, y = points(axes)
    [(along, part)] = curves(axes, "--")
    [(at, trend)] = curves(axes)
    slope = peer.params[name]
    origin = part[0] - slope * along[0]  # the height of a partial plot is arbitrary
    same(x, sample[name])
    same(y, origin + slope * sample[name] + peer.resid)
    same(along, np.sort(sample[name]))
    same(part, origin + slope * along)
    same(trend, smoothed(x, y, at))
    assert axis_labels(axes) == (name, "fitted part + residual")


def test_a_partial_plot_sums_all_the_terms_of_its_variable(sample):
    formula = "y ~ x + I(x**2) + z"
    peer = smf.ols(formula, sample).fit()
    _, y = points(panel(probreg.fit(formula, sample).plot("partial"), "Partial residuals of x"))
    expected = sample.y - peer.params["z"] * sample.z
    same(y - y.mean(), expected - expected.mean())


def test_the_sigma_plot_sets_the_observed_sd_beside_a_constant_one(fan):
    fan = fan[fan.x > 4]  # where the smoothed variance stays above zero
    [axes] = probreg.fit("y ~ x", fan).plot("sigma").axes
    peer = smf.ols("y ~ x", fan).fit()
    [(at, observed)] = curves(axes)
    [(_, assumed)] = curves(axes, "--")
    same(points(axes), [fan.x, peer.resid.abs()])
    same(observed, np.sqrt(smoothed(fan.x, peer.resid**2, at)))
    same(assumed, np.sqrt(peer.scale))
    assert axis_labels(axes) == ("x", "|residual| in y")


def test_the_sigma_plot_follows_a_variance_model(fan):
    fit = probreg.fit("y ~ x", fan, variance="~ log(x)")
    variances = fan.x ** fit.variance_model.params["log(x)"]
    peer = smf.wls("y ~ x", fan, weights=1 / variances).fit()
    [axes] = fit.plot("sigma").axes
    [(at, assumed)] = curves(axes, "--")
    same(points(axes), [fan.x, peer.resid.abs()])
    same(assumed, smoothed(fan.x, np.sqrt(peer.scale * variances), at, share=0.1))


def test_the_sigma_plot_marks_the_assumed_sd_of_each_level(sample):
    sample["w"] = sample.g.map({"a": 1, "b": 4, "c": 16})
    peer = smf.wls("y ~ g", sample, weights=sample.w).fit()
    [axes] = probreg.fit("y ~ g", sample, weights="w").plot("sigma").axes
    same(boxes(axes), quartiles(peer.resid.abs(), sample.g))
    same(curves(axes, "None")[-1], [[0, 1, 2], np.sqrt(peer.scale) / [1, 2, 4]])


def test_before_and_after_given_weights(fan):
    figure = probreg.fit("y ~ x", fan, weights="1 / x**2").plot("weighting")
    before = smf.ols("y ~ x", fan).fit()
    after = smf.wls("y ~ x", fan, weights=1 / fan.x**2).fit()
    assert titles(figure) == ["Before weighting", "After weighting"]
    same(points(figure.axes[0]), [fan.x, standardised(before)])
    same(points(figure.axes[1]), [fan.x, standardised(after)])


def test_before_and_after_a_variance_model(fan):
    fit = probreg.fit("y ~ x", fan, variance="~ log(x)")
    variances = fan.x ** fit.variance_model.params["log(x)"]
    before, after = fit.plot("weighting").axes
    same(points(before), [fan.x, standardised(smf.ols("y ~ x", fan).fit())])
    same(points(after), [fan.x, standardised(smf.wls("y ~ x", fan, weights=1 / variances).fit())])


def test_an_unweighted_fit_shows_what_weighting_would_do(fan):
    before, after = probreg.fit("y ~ x", fan).plot("weighting").axes
    ideal = standardised(smf.wls("y ~ x", fan, weights=1 / fan.x**2).fit())
    same(points(before), [fan.x, standardised(smf.ols("y ~ x", fan).fit())])
    assert np.corrcoef(points(after)[1], ideal)[0, 1] > 0.99
    assert np.corrcoef(points(before)[1], ideal)[0, 1] < 0.95


def test_coefficients_are_drawn_with_their_intervals(fit, peer):
    figure = fit.plot("coefficients")
    expected = pd.concat([peer.params, peer.conf_int()], axis=1)
    for name in ("Intercept", "x", "z"):
        same(intervals(panel(figure, name)), expected.loc[[name]])
    levels = panel(figure, "g")
    same(intervals(levels).loc[["b", "c"]], expected.loc[["g[T.b]", "g[T.c]"]])
    assert vertical_rules(levels) == [0]
    assert levels.get_xlabel() == "coefficient"


def test_the_intervals_follow_the_covariance(sample):
    figure = probreg.fit("y ~ x", sample, cov_type="HC3").plot("coefficients")
    peer = smf.ols("y ~ x", sample).fit(cov_type="HC3", use_t=True)
    same(intervals(panel(figure, "x")), [[peer.params["x"], *peer.conf_int().loc["x"]]])


def test_effects_are_drawn_as_average_slopes_and_contrasts(sample):
    formula = "y ~ x + I(x**2) + g"
    figure = probreg.fit(formula, sample).plot("effects")
    peer = smf.ols(formula, sample).fit()
    slope = peer.t_test([0, 0, 0, 1, 2 * sample.x.mean()])
    levels = peer.t_test(np.eye(5)[1:3])
    contrasts = panel(figure, "g, against a")
    same(intervals(panel(figure, "x")), np.c_[slope.effect, slope.conf_int()])
    same(intervals(contrasts).loc[["b", "c"]], np.c_[levels.effect, levels.conf_int()])
    assert contrasts.get_xlabel() == "effect"


def test_a_sample_of_many_rows_is_counted_and_holds_true_residuals():
    x, y = np.random.default_rng(0).normal(size=(2, 10_000))
    [axes] = probreg.fit("y ~ x", {"x": x, "y": y}).plot("variables").axes
    residuals = pd.Series(sm.OLS(y, sm.add_constant(x)).fit().resid, x)
    at, drawn = points(axes)
    same(drawn, residuals[at])
    assert figures(axes.get_xlabel(), "A random {} of {} rows.") == [len(at), 10_000]
