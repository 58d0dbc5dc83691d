"""What the plots of posteriors, penalised fits and gradient descent draw."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from read_back import (
    axis_labels,
    band,
    curves,
    intervals,
    legend,
    panel,
    titles,
    vertical_rules,
)
from scipy import stats
from sklearn.linear_model import Lasso
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probreg
from probreg.priors import Normal


@pytest.fixture
def posterior(sample):
    """Give a posterior that a prior has pulled well away from least squares."""
    fit = probreg.fit("y ~ x", sample)
    return fit.bayes(priors={"x": Normal(0, 0.3)}, sampler="exact", draws=250, seed=1)


@pytest.fixture
def chains(posterior):
    draws = posterior.idata.posterior
    return {
        "Intercept": draws["coef"].sel(term="Intercept").to_numpy(),
        "x": draws["coef"].sel(term="x").to_numpy(),
        "sigma": draws["sigma"].to_numpy(),
    }


@pytest.fixture
def errors(sample, chains):
    """Give each draw's standardised residuals, as draws by rows."""
    means = chains["Intercept"].reshape(-1, 1) + np.outer(chains["x"], sample.x)
    return (sample.y.to_numpy() - means) / chains["sigma"].reshape(-1, 1)


def test_the_posterior_is_drawn_beside_least_squares(posterior, chains, sample):
    figure = posterior.plot("compare")
    peer = smf.ols("y ~ x", sample).fit()
    assert titles(figure) == ["Intercept", "x", "sigma"]
    for name in ("Intercept", "x"):
        expected = [peer.params[name], *peer.conf_int().loc[name]]
        assert_allclose(intervals(panel(figure, name), series=0), [expected])
    for name, draws in chains.items():
        expected = [draws.mean(), *np.quantile(draws, [0.025, 0.975])]
        assert_allclose(intervals(panel(figure, name), series=1), [expected])
        assert legend(panel(figure, name)) == ["least squares", "posterior"]


def test_densities_are_those_of_the_draws_with_least_squares_marked(posterior, chains, sample):
    figure = posterior.plot("density")
    peer = smf.ols("y ~ x", sample).fit()
    estimates = {**peer.params, "sigma": np.sqrt(peer.scale)}
    for name, draws in chains.items():
        axes = panel(figure, name)
        [(at, density)] = curves(axes)
        assert_allclose(at[[0, -1]], np.quantile(draws, [0.001, 0.999]))
        assert_allclose(density, stats.gaussian_kde(draws.ravel())(at))
        assert_allclose(vertical_rules(axes), [estimates[name]])
        assert legend(axes) == ["least squares"]


def test_a_trace_has_each_chain_in_order(posterior, chains):
    figure = posterior.plot("trace")
    for name, draws in chains.items():
        expected = [[np.arange(250), chain] for chain in draws]
        assert_allclose(curves(panel(figure, name)), expected)


def test_the_check_plot_draws_the_datas_errors_over_normal_replicates(posterior, errors):
    axes = panel(posterior.plot("check"), "Data and replicates")
    *replicates, (centres, density) = curves(axes)
    width = centres[1] - centres[0]
    edges = np.append(centres - width / 2, centres[-1] + width / 2)
    assert_allclose(density * width, np.histogram(errors, edges)[0] / errors.size)
    assert legend(axes) == ["replicates", "data"]

    shares = np.mean([heights for _, heights in replicates], axis=0) * width
    values = 120 * len(replicates)
    low, high = stats.binom.interval(0.9999, values, np.diff(stats.norm.cdf(edges)))
    counts = np.round(shares * values)
    assert ((low <= counts) & (counts <= high)).all()


def test_the_check_plot_draws_the_spread_in_each_third(posterior, errors, sample):
    axes = panel(posterior.plot("check"), "Spread by group")
    sizes = np.abs(errors)
    thirds = np.split(np.argsort(sample.x.to_numpy()), 3)
    spreads = [np.median(sizes[:, rows].mean(axis=1) / sizes.mean(axis=1)) for rows in thirds]
    data = intervals(axes, series=1)
    assert list(data.index) == ["x: low", "x: middle", "x: high"]
    assert_allclose(data["estimate"], spreads)
    table = posterior.check().filter(like="spread", axis=0)
    assert_allclose(intervals(axes, series=0), table[["replicated", "lower", "upper"]])
    assert legend(axes) == ["replicates", "data"]
    assert vertical_rules(axes) == [1]


def test_the_path_draws_each_slope_per_sd_largest_first(sample):
    [axes] = probreg.lasso("y ~ u + z + x", sample, penalty=0.1).plot("path").axes
    scaled = StandardScaler().fit_transform(sample[["x", "z", "u"]])
    penalties, slopes = np.transpose(curves(axes), (1, 2, 0))
    assert legend(axes) == ["x", "z", "u", "chosen"]
    for at in range(0, len(penalties), 10):
        peer = Lasso(penalties[at, 0], tol=1e-14).fit(scaled, sample.y)
        assert_allclose(slopes[at], peer.coef_, atol=1e-10)
    assert vertical_rules(axes) == [0.1]
    assert axis_labels(axes) == ("penalty", "slope per sd")
    assert axes.get_xscale() == "log"


def test_the_validation_curve_has_a_band_of_one_standard_error(sample):
    data = sample[:25]
    fit = probreg.lasso("y ~ x + z + u", data, penalty="1se", folds=25)
    [axes] = fit.plot("cv").axes
    [(penalties, mse)] = curves(axes)
    ascending, low, high = band(axes)
    model = make_pipeline(StandardScaler(), Lasso(penalties[20], tol=1e-14))
    losses = -cross_val_score(
        model, data[["x", "z", "u"]], data.y, cv=LeaveOneOut(), scoring="neg_mean_squared_error"
    )
    assert_allclose(ascending, penalties[::-1])
    assert_allclose(mse[20], losses.mean())
    assert_allclose(low[::-1][20], losses.mean() - stats.sem(losses))
    assert_allclose(high[::-1][20], losses.mean() + stats.sem(losses))
    within_one_error = mse <= high[::-1][mse.argmin()]
    assert vertical_rules(axes) == [penalties[within_one_error].max()]
    assert axis_labels(axes) == ("penalty", "mean squared error")


def test_a_penalised_fit_draws_all_the_plots_that_it_has(sample):
    chosen = probreg.lasso("y ~ x + z + u", sample, penalty="1se")
    given = probreg.lasso("y ~ x + z + u", sample, penalty=0.1)
    assert titles(chosen.plot()) == ["Coefficient path", "Cross-validation"]
    assert titles(given.plot()) == ["Coefficient path"]


def test_descent_draws_a_loss_that_falls_geometrically_to_the_least(line):
    line["y"] -= line.y.mean()
    fit = probreg.gradient_descent("y ~ t", line, learning_rate=0.1, epochs=12)
    peer = smf.ols("y ~ t", line).fit()
    epochs = np.arange(1, 13)
    excess = peer.ess / 60 * (1 - 2 * 0.1) ** (2 * epochs)
    loss, above = fit.plot().axes
    assert_allclose(curves(loss), [[epochs, peer.ssr / 60 + excess]])
    assert_allclose(curves(above), [[epochs, excess]])
    assert axis_labels(loss) == ("epoch", "mean squared error")
    assert above.get_yscale() == "log"
