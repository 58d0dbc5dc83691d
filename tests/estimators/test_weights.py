"""Weights, clusters and covariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning

FORMULA = "y ~ g + standardize(z) + bs(x, df=4)"
COVARIANCES = [
    {},
    {"cov_type": "HC1"},
    {"cov_type": "robust"},
    {"cov_type": "HAC", "lags": 1},
    {"cluster": "firm"},
    {"cluster": ["firm", "year"]},
    {"cov_type": "cluster", "cluster": "firm"},
    {"variance": "~ log(x)"},
]


def everything(fit, new):
    checks = fit.diagnose().table.drop(["durbin_watson", "ljung_box", "breusch_godfrey"])
    parts = [
        fit.table(),
        fit.effects(),
        fit.predict(new, "mean").astype(float),
        checks["statistic"],
        fit.vif(),
    ]
    return np.hstack(
        [*map(np.ravel, parts), fit.nobs, fit.df_resid, fit.llf, fit.bic, fit.rsquared, fit.rmse]
    )


@pytest.mark.parametrize("options", COVARIANCES)
def test_zero_weights_are_absent_rows(sample, options):
    data = sample.assign(w=sample.w * (sample.index % 2))
    data.loc[0, ["g", "z"]] = "only here", np.inf
    fit, expected = (
        probreg.fit(FORMULA, rows, weights="w", **options) for rows in (data, data[1::2])
    )
    assert_allclose(everything(fit, sample), everything(expected, sample), 1e-9)
    assert fit.resid.index.equals(expected.resid.index)


@pytest.mark.parametrize("options", COVARIANCES)
def test_the_scale_of_relative_weights_changes_nothing(sample, options):
    fit, expected = (probreg.fit(FORMULA, sample, weights=w, **options) for w in ("1000 * w", "w"))
    assert_allclose(everything(fit, sample), everything(expected, sample), 1e-8)
    assert_allclose(*(f.predict(sample, "observation")["upper"] for f in (fit, expected)), 1e-8)


@pytest.mark.parametrize("options", COVARIANCES)
def test_frequency_weights_are_repeated_rows(sample, options):
    fit = probreg.fit(FORMULA, sample, weights="f", weight_type="frequency", **options)
    expected = probreg.fit(FORMULA, sample.loc[sample.index.repeat(sample.f)], **options)
    assert_allclose(everything(fit, sample), everything(expected, sample), 1e-8)
    assert_allclose(
        fit.diagnose().by_variable["statistic"], expected.diagnose().by_variable["statistic"], 1e-8
    )


def test_known_weights_fix_the_variance(sample):
    fit = probreg.fit("y ~ x", sample, weights="1 / u**2", weight_type="known")
    x = np.c_[np.ones(120), sample.x] / sample[["u"]].to_numpy()
    errors = np.sqrt(np.diag(np.linalg.inv(x.T @ x)))
    assert_allclose(fit.bse, errors)
    assert_allclose(fit.conf_int()[1], fit.params + stats.norm.ppf(0.975) * errors)
    assert_allclose(fit.llf, stats.norm.logpdf(fit.resid, 0, sample.u).sum())
    assert_allclose(fit.f_pvalue, fit.pvalues["x"])


def test_a_series_is_aligned_by_index(sample):
    shuffled = sample.sample(frac=1, random_state=0)
    fit = probreg.fit("y ~ x", sample[10:], weights=shuffled.w, cluster=shuffled.firm)
    assert_allclose(
        fit.table(), probreg.fit("y ~ x", sample[10:], weights="w", cluster="firm").table()
    )


def test_one_mask_serves_all_columns(sample):
    data = sample.assign(
        x=sample.x[1:], w=sample.w.drop(1), firm=sample.firm.drop(2), u=sample.u.drop(3)
    )
    fit, expected = (
        probreg.fit("y ~ x", d, weights="w", cluster="firm", variance="~ u")
        for d in (data, sample[4:])
    )
    assert_allclose(fit.table(), expected.table())
    assert fit.dropped.to_dict() == {"w": 1, "firm": 1, "x": 1, "u": 1}


def test_large_ids_stay_distinct_clusters(sample):
    ids = (sample.firm + 2**60).astype("Int64").drop(0)
    assert_allclose(
        *(
            probreg.fit("y ~ x", sample.assign(id=c), cluster="id").bse
            for c in (ids, sample.firm.drop(0))
        )
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "z"}, "negative, infinite or undefined in"),
        ({"weights": "1 / (f - 1)"}, "negative, infinite or undefined in"),
        ({"weights": "0 * w"}, "every weight is zero"),
        ({"weights": "g"}, "one number for each row"),
        ({"weights": "wt"}, "Did you mean 'w'"),
        ({"weights": np.ones(5)}, "5 values but the data has 120 rows"),
        ({"weights": pd.Series(1.0, range(1, 121))}, "lacks the rows 0"),
        ({"weights": pd.Series(1.0, [0] * 120)}, "repeats labels"),
        ({"weights": "w", "weight_type": "frequency"}, "whole numbers"),
        ({"weight_type": "known"}, "describes weights="),
        ({"cluster": np.zeros(120)}, "one cluster"),
        ({"cluster": ["g", "h", "firm"]}, "one column or two"),
        ({"cluster": "firm", "cov_type": "HC1"}, "would ignore cluster="),
        ({"cov_type": "cluster"}, "needs cluster="),
        ({"cov_type": "HAC", "lags": 500}, "fewer than"),
        ({"lags": 2}, "belongs to"),
        ({"cov_type": "hc3"}, "'HC3'"),
        ({"variance": "x"}, "not known"),
        ({"solver": "lu"}, "'qr'"),
    ],
)
def test_bad_arguments(sample, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ x", sample, **options)


def test_an_unknown_argument_is_a_type_error(sample):
    with pytest.raises(TypeError):
        probreg.fit("y ~ x", sample, weight="w")


@pytest.mark.parametrize("cov_type", ["HC2", "HC3", "robust"])
def test_a_row_with_leverage_one_spoils_nothing(sample, cov_type):
    sample.loc[17, "g"] = "z"
    with pytest.warns(ProbregWarning, match=r"Leverage is 1 in 1 row \(17\)"):
        fit = probreg.fit("y ~ g + x", sample, cov_type=cov_type)
    assert_allclose(
        fit.table().drop("g[T.z]"),
        probreg.fit("y ~ g + x", sample.drop(17), cov_type=cov_type).table(),
    )
    assert fit.sigma < fit.bse["g[T.z]"] < 2 * fit.sigma


@pytest.mark.parametrize(
    ("cov_type", "warning", "reason"),
    [("cluster", "far too small", "singular"), ("robust", "no standard error", "one cluster")],
)
def test_dummies_for_the_clusters_fit_but_cannot_all_be_tested(sample, cov_type, warning, reason):
    with pytest.warns(ProbregWarning, match=warning):
        fit = probreg.fit("y ~ C(firm) + x", sample, cluster="firm", cov_type=cov_type)
    assert 0 < fit.bse["x"] < 1
    assert np.isnan(fit.bse["C(firm)[T.2]"]) == (cov_type == "robust")
    assert np.isnan(fit.fvalue)
    assert "12 clusters allow a test of at most 11" in repr(fit)
    assert reason in fit.anova().attrs["reasons"]["C(firm)"]
    for hypothesis in ("firm", "firm, x"):
        with pytest.raises(ProbregError, match="cannot be tested"):
            fit.test(hypothesis)


def test_observation_intervals_need_the_new_rows_weights(sample):
    new = sample[["x", "u"]][:4]
    fit = probreg.fit("y ~ x", sample, weights="1 / u**2")
    expected = np.hypot(fit.predict(new, "mean")["std_error"], fit.sigma * new.u)
    assert_allclose(fit.predict(new, "observation")["std_error"], expected)
    from_array = probreg.fit("y ~ x", sample, weights=1 / sample.u**2)
    assert_allclose(from_array.predict(new, "observation", weights="u**-2")["std_error"], expected)
    for unknown, rows in ((fit, new[["x"]]), (from_array, new)):
        with pytest.raises(ProbregError, match="Pass weights="):
            unknown.predict(rows, "observation")


def test_leverages_sum_to_the_rank_under_weights(sample):
    assert_allclose(probreg.fit(FORMULA, sample, weights="w").influence()["leverage"].sum(), 8)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_approximate_df_are_a_little_below_the_exact_ones(sample, cluster, monkeypatch):
    exact = probreg.fit("y ~ x + z", sample, cov_type="robust", cluster=cluster).table()["df"]
    monkeypatch.setattr("probreg.inference.covariances.satterthwaite.EXACT_COST", 0)
    fit = probreg.fit("y ~ x + z", sample, cov_type="robust", cluster=cluster)
    assert "approximate" in repr(fit)
    assert (fit.table()["df"] / exact).between(0.8, 1).all()


def test_a_weighted_fit_reports_its_unweighted_error(sample):
    fit = probreg.fit("y ~ x", sample, weights="w")
    assert_allclose(fit.rmse, np.sqrt(np.mean(fit.resid**2)))
    assert_allclose(fit.rsquared_unweighted, 1 - fit.rmse**2 / sample.y.var(ddof=0))


def test_a_chosen_form_that_fails_on_all_the_rows_is_named(monkeypatch):
    monkeypatch.setattr("probreg.estimators.variance.search.SEARCHED_ROWS", 300)
    random = np.random.default_rng(0)
    x = random.lognormal(size=20_000)
    data = {"x": x, "y": x + x * random.normal(size=len(x))}
    x[-1] = 1e-200  # which the sample misses, and whose variance would then collapse
    fit = probreg.fit("y ~ x", data, variance="auto")
    assert fit.variance_model is None
    assert "log(x)', chosen on a sample, could not be fitted" in " ".join(repr(fit).split())
    assert "chosen by BIC" not in repr(fit)


def test_frequencies_too_large_to_write_out(line):
    fit = probreg.fit("y ~ t", line.assign(n=10**7), weights="n", weight_type="frequency")
    with pytest.raises(ProbregError, match="600,000,000"):
        fit.to_statsmodels()


def test_other_columns_stay_within_reach_of_a_chosen_form(sample):
    fit = probreg.fit("y ~ x", sample, variance="auto")
    expected = probreg.fit("y ~ x", sample, variance=fit.variance_model.formula, cluster="firm")
    assert_allclose(fit.with_cov(cluster="firm").bse, expected.bse)
