"""The figures and the reasons in the summary of each kind of result."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from read_back import figures, table_rows, words
from scipy import stats
from sklearn.linear_model import Lasso, Ridge
from sklearn.preprocessing import StandardScaler

import probreg
from probreg.priors import HalfNormal, Normal


def test_the_summary_quotes_the_fit(sample):
    summary = probreg.fit("y ~ z + u", sample).summary()
    peer = smf.ols("y ~ z + u", sample).fit()
    quality = [peer.rsquared, peer.rsquared_adj, np.sqrt(peer.scale)]
    assert words(summary).startswith("OLS: y ~ z + u")
    assert figures(summary, "R2 {}, adjusted {}, sigma {}") == quality
    assert figures(summary, "All slopes F(2, 117) = {}, p = {}") == [peer.fvalue, peer.f_pvalue]
    assert figures(summary, "log {}, AIC {}, BIC {}") == [peer.llf, peer.aic, peer.bic]


def test_a_weighted_summary_quotes_the_unweighted_fit_too(sample):
    summary = probreg.fit("y ~ x", sample, weights="w").summary()
    peer = smf.wls("y ~ x", sample, weights=sample.w).fit()
    mse = np.mean(peer.resid**2)
    expected = [1 - mse / np.var(sample.y), np.sqrt(mse)]
    assert words(summary).startswith("WLS: y ~ x")
    assert figures(summary, "Fit R2 {},") == [peer.rsquared]
    assert figures(summary, "unweighted R2 {}, RMSE {}") == expected


def test_a_row_of_the_summary_has_classical_figures_and_then_robust_ones(sample):
    data = sample.assign(side=np.resize([0, 1], 120))
    summary = probreg.fit("y ~ side", data).summary(alpha=0.1)
    model = smf.ols("y ~ side", data)
    classical = model.fit().summary2(alpha=0.1).tables[1].loc["side"]
    robust = model.fit(cov_type="HC2", use_t=True)  # equal groups leave it all of its df
    expected = [*classical, robust.bse["side"], robust.pvalues["side"]]
    assert table_rows(summary.to_html(), "side") == [expected]
    assert "estimate se t p 90% lower upper robust se robust p" in words(summary)


def test_the_robust_p_value_of_unequal_groups_is_not_the_classical_one():
    sizes = np.array([8, 32])
    noise = np.random.default_rng(0).normal(size=40)
    side = np.repeat([0, 1], sizes)
    y = 2 * side + np.repeat([3, 1], sizes) * noise
    summary = probreg.fit("y ~ side", {"y": y, "side": side}).summary()
    welch = stats.ttest_ind(y[side == 1], y[side == 0], equal_var=False)
    df = (1 / sizes).sum() ** 2 / (1 / sizes**2 / (sizes - 1)).sum()  # Bell and McCaffrey's
    [row] = table_rows(summary.to_html(), "side")
    assert row[-1] == 2 * stats.t.sf(abs(welch.statistic), df)


def test_the_summary_counts_the_rows_and_why_some_were_dropped(line):
    line["count"] = 2
    line.loc[:2, "y"] = np.nan
    line.loc[10:11, "count"] = 0
    fit = probreg.fit("y ~ t", line, weights="count", weight_type="frequency", subset="t < 53")
    assert "48 used, standing for 96 observations; 12 dropped" in words(fit)
    assert "(7 outside the subset, y missing in 3, weight 0 in 2)" in words(fit)


@pytest.mark.parametrize("power", [1, -1])
def test_the_power_of_the_mean_is_quoted_for_the_sd(power):
    random = np.random.default_rng(0)
    x = random.uniform(1, 10, 1000)
    y = 10 * x + x**power * random.normal(size=1000)
    fit = probreg.fit("y ~ x", {"x": x, "y": y}, variance="mean")
    fitted = fit.variance_model.params.iloc[1]
    assert fitted == pytest.approx(power, abs=3 * fit.variance_model.bse.iloc[1])
    assert figures(fit, "sd proportional to |fitted|^{}") == [fitted]


def test_a_comparison_has_each_estimate_with_its_error_in_brackets(sample):
    formulas = ["y ~ z", "y ~ z + x"]
    comparison = probreg.compare(*(probreg.fit(formula, sample) for formula in formulas))
    small, large = (smf.ols(formula, sample).fit() for formula in formulas)
    statistic, p_value, _ = large.compare_f_test(small)
    cells = [small.params["z"], large.params["z"], small.bse["z"], large.bse["z"]]
    assert figures(comparison, "z {} {} ({}) ({})") == cells
    assert figures(comparison, "(1) against (2): F(1, 117) = {}, p = {}") == [statistic, p_value]


def test_a_lasso_summary_quotes_its_fit_and_what_it_kept(sample):
    summary = probreg.lasso("y ~ x + u + z", sample, penalty=0.3).summary()
    scaler = StandardScaler()
    scaled = scaler.fit_transform(sample[["x", "u", "z"]])
    peer = Lasso(0.3, tol=1e-14).fit(scaled, sample.y)
    per_sd = peer.coef_[2]
    assert peer.coef_[1] == 0
    assert figures(summary, "Penalty {}, as given; l1_ratio {}") == [0.3, 1]
    assert figures(summary, "R2 {}, effective df {}") == [peer.score(scaled, sample.y), 3]
    assert "Selected 2 of 3: x, z" in words(summary)
    assert table_rows(summary.to_html(), "z") == [[per_sd / scaler.scale_[2], per_sd]]


@pytest.mark.parametrize(
    ("rule", "phrase"),
    [("cv", "by 20-fold cross-validation"), ("1se", "the largest within one standard error")],
)
def test_a_ridge_summary_quotes_the_error_at_the_chosen_penalty(sample, rule, phrase):
    data = sample[:20]
    fit = probreg.ridge("y ~ x + z", data, penalty=rule, folds=20)
    misses = []
    for row in data.index:
        rest = data.drop(index=row)
        scaler = StandardScaler().fit(rest[["x", "z"]])
        model = Ridge(19 * fit.penalty).fit(scaler.transform(rest[["x", "z"]]), rest.y)
        misses.append(data.y[row] - model.predict(scaler.transform(data.loc[[row], ["x", "z"]])))
    assert figures(fit, f"Penalty {{}}, {phrase}") == [fit.penalty]
    assert figures(fit, "cross-validated RMSE {}") == [np.sqrt(np.mean(np.square(misses)))]


def test_terms_that_predict_nothing_are_said_not_to_help():
    data = {"x": np.tile([1, 1, -1, -1], 5), "y": np.tile([1, -1, 1, -0.9], 5)}
    with pytest.warns(probreg.ProbregWarning, match="largest penalty.*do not help to predict"):
        fit = probreg.ridge("y ~ x", data, folds=20)
    assert fit.penalty == fit.cv.index.max()


def test_an_unfinished_descent_says_how_far_it_is_from_the_solution(line):
    line["y"] -= line.y.mean()
    fit = probreg.gradient_descent("y ~ t", line, learning_rate=0.1, epochs=5)
    peer = smf.ols("y ~ t", line).fit()
    left = (1 - 2 * 0.1) ** 5
    losses = [(peer.ssr + left**2 * peer.ess) / 60, peer.ssr / 60]
    slope = peer.params["t"]
    outcome = "NOT CONVERGED after 5 epochs, {} standard errors from the exact solution"
    assert figures(fit, outcome) == [left * peer.tvalues["t"]]
    assert figures(fit, "MSE {}; the least possible is {}") == losses
    assert table_rows(fit.summary().to_html(), "t") == [[(1 - left) * slope, slope]]


def test_a_finished_descent_says_so(line):
    assert "Outcome converged after" in words(probreg.gradient_descent("y ~ t", line))


def test_weak_priors_are_said_to_agree_with_least_squares(line):
    text = words(probreg.fit("y ~ t + z", line).bayes(sampler="exact", seed=1))
    assert "The posterior agrees with least squares on every term" in text
    assert "differs" not in text


@pytest.mark.parametrize("side", [1, -1], ids=["above", "below"])
def test_a_prior_that_pulls_is_named_with_the_shift(line, side):
    line["z"] = smf.ols("z ~ t", line).fit().resid  # so that no other term moves with it
    peer = smf.ols("y ~ t + z", line).fit()
    error = peer.bse["z"]
    priors = {"z": Normal(peer.params["z"] + side * 2 * error, error), "t": Normal(0, 100)}
    posterior = probreg.fit("y ~ t + z", line).bayes(priors=priors, sampler="exact", seed=1)
    draws = posterior.idata.posterior["coef"].sel(term="z").to_numpy()
    shift = (draws.mean() - peer.params["z"]) / error
    sentence = (
        "differs from least squares for 'z' (shifts of up to {} standard errors), because the "
        "prior on 'z' is informative"
    )
    assert figures(posterior, sentence) == [side * shift]

    row = table_rows(posterior.summary().to_html(), "z")[0]
    assert row[:4] == [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]
    assert row[-2:] == [peer.params["z"], shift]


def test_a_tight_prior_on_sigma_is_named(line):
    fit = probreg.fit("y ~ t", line)
    posterior = fit.bayes(sigma_prior=HalfNormal(0.05), sampler="exact", seed=1)
    assert "because the prior on 'sigma' is informative" in words(posterior)
