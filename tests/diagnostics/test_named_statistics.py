"""The named tests of `diagnose`, against statsmodels, SciPy and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal, stats
from statsmodels.stats.diagnostic import acorr_ljungbox, het_breuschpagan, het_white
from statsmodels.stats.stattools import durbin_watson

import probreg

FORMULA = "y ~ x + z + g"


@pytest.fixture(params=[None, "w"], ids=["unweighted", "weighted"])
def weights(request):
    return request.param


@pytest.fixture
def table(sample, weights):
    return probreg.fit(FORMULA, sample, weights=weights).diagnose().table


@pytest.fixture
def reference(sample, weights):
    return smf.wls(FORMULA, sample, weights=sample[weights] if weights else 1.0).fit()


def whitened(result):
    return sm.OLS(result.model.wendog, result.model.wexog).fit()


def outcome(table, name):
    return table.loc[name, ["statistic", "p_value"]].astype(float)


def autoregressive(rows, correlation):
    x, shocks = np.random.default_rng(3).normal(size=(2, rows))
    return pd.DataFrame({"x": x, "y": x + signal.lfilter([1], [1, -correlation], shocks)})


def test_curvature_is_wooldridges_robust_score_test(table, reference, sample):
    fitted = reference.fittedvalues
    bends = np.c_[fitted**2, fitted**3, sample.x**2, sample.z**2]
    design = reference.model.wexog
    bends = reference.model.whiten(bends)
    beyond = bends - design @ np.linalg.lstsq(design, bends)[0]
    scores = beyond * np.asarray(reference.wresid)[:, None]
    statistic = (120 - sm.OLS(np.ones(120), scores).fit().ssr) * reference.df_resid / 120
    assert_allclose(outcome(table, "curvature"), [statistic, stats.chi2.sf(statistic, 4)])
    assert table.loc["curvature", "df"] == 4


def test_reset_adds_the_square_and_cube_of_the_fitted_values(table, reference):
    model = reference.model
    design = np.c_[model.exog, reference.fittedvalues**2, reference.fittedvalues**3]
    statistic, p_value, df = (
        sm.WLS(model.endog, design, model.weights).fit().compare_f_test(reference)
    )
    assert_allclose(outcome(table, "reset"), [statistic, p_value])
    assert table.loc["reset", ["df", "df_denom"]].tolist() == [df, 113]


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")  # squares of dummies
def test_breusch_pagan_and_white(table, reference):
    residuals = np.asarray(reference.wresid)
    design = reference.model.exog
    original = het_breuschpagan(residuals, design, robust=False)
    assert_allclose(outcome(table, "breusch_pagan"), het_breuschpagan(residuals, design)[:2])
    assert_allclose(outcome(table, "breusch_pagan_normal"), original[:2])
    assert_allclose(outcome(table, "white"), het_white(residuals, design)[:2])


def test_jarque_bera(table, reference):
    assert_allclose(outcome(table, "jarque_bera"), tuple(stats.jarque_bera(reference.wresid)))


def test_ljung_box(table, reference):
    assert_allclose(outcome(table, "ljung_box"), acorr_ljungbox(reference.wresid, [10]).loc[10])


def test_ljung_box_takes_fewer_lags_from_few_rows(sample):
    table = probreg.fit("y ~ x", sample[:32]).diagnose().table
    residuals = smf.ols("y ~ x", sample[:32]).fit().resid
    assert_allclose(outcome(table, "ljung_box"), acorr_ljungbox(residuals, [6]).loc[6])


@pytest.mark.parametrize("jump", [6, -6])
def test_the_largest_residual_has_bonferronis_p_value(sample, weights, jump):
    sample.loc[3, "y"] += jump
    table = probreg.fit(FORMULA, sample, weights=weights).diagnose().table
    reference = smf.wls(FORMULA, sample, weights=sample[weights] if weights else 1.0).fit()
    studentized, _, adjusted = whitened(reference).outlier_test().T
    assert adjusted.min() < 1
    assert_allclose(outcome(table, "outliers"), [np.abs(studentized).max(), adjusted.min()])


@pytest.mark.parametrize("side", [1, -1], ids=["noisy above", "noisy below"])
def test_goldfeld_quandt_is_upper_over_lower_and_two_sided(line, side):
    line["y"] = line.z * np.exp(side * line.t / 40)
    table = probreg.fit("y ~ t", line).diagnose().table
    ratio = smf.ols("y ~ t", line[30:]).fit().scale / smf.ols("y ~ t", line[:30]).fit().scale
    p_value = 2 * stats.f.sf(ratio**side, 28, 28)
    assert_allclose(outcome(table, "goldfeld_quandt"), [ratio, p_value])


@pytest.mark.parametrize("correlation", [0.2, -0.2])
def test_durbin_watson_on_some_hundred_rows_takes_its_exact_moments(correlation):
    data = autoregressive(200, correlation)
    reference = smf.ols("y ~ x", data).fit()
    design = reference.model.exog
    steps = np.diff(np.eye(200) - design @ np.linalg.pinv(design), axis=0)
    form = steps.T @ steps
    mean = form.trace() / 198
    variance = 2 * ((form @ form).trace() - 198 * mean**2) / (198 * 200)
    d = durbin_watson(reference.resid)
    table = probreg.fit("y ~ x", data).diagnose().table
    assert_allclose(outcome(table, "durbin_watson"), [d, stats.norm.cdf(d, mean, variance**0.5)])


@pytest.mark.parametrize("correlation", [0.008, -0.008])
def test_durbin_watson_on_very_many_rows_flags_only_positive_correlation(correlation):
    rows = 260_000
    data = autoregressive(rows, correlation)
    d = durbin_watson(sm.OLS(data["y"], sm.add_constant(data["x"])).fit().resid)
    table = probreg.fit("y ~ x", data).diagnose().table
    assert_allclose(outcome(table, "durbin_watson"), [d, stats.norm.cdf(d, 2, 2 / rows**0.5)])
    assert table.loc["durbin_watson", "flagged"] == (correlation > 0)


def test_a_test_is_flagged_when_its_p_value_is_under_alpha(sample):
    fit = probreg.fit(FORMULA, sample)
    p_value = stats.jarque_bera(smf.ols(FORMULA, sample).fit().resid).pvalue
    assert fit.diagnose(alpha=1.01 * p_value).table.loc["jarque_bera", "flagged"]
    assert not fit.diagnose(alpha=0.99 * p_value).table.loc["jarque_bera", "flagged"]


def test_the_influence_of_every_row(sample, weights, reference):
    table = probreg.fit(FORMULA, sample, weights=weights).influence()
    expected = whitened(reference).get_influence()
    assert_allclose(table["leverage"], expected.hat_matrix_diag)
    assert_allclose(table["studentized"], expected.resid_studentized_external)
    assert_allclose(table["cooks_distance"], expected.cooks_distance[0])
    assert_allclose(table["dffits"], expected.dffits[0])
