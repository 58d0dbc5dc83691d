"""Correlated errors: against dense algebra, under changes that must not matter, and refusals."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning

PANEL = pd.read_csv(Path(__file__).parent.parent / "data/panel.csv")
AR1 = {"correlation": "ar1", "time": "visit", "panel": "id"}
UNSTRUCTURED = AR1 | {"correlation": "unstructured"}
MODELS = {
    "ar1": ("y ~ x + arm", AR1),
    "uneven": ("y ~ x + arm", AR1 | {"time": "day", "weights": "w"}),
    "mixed": ("y ~ x + arm + (1 | site)", AR1 | {"weights": "w"}),
    "variance": ("y ~ x + arm + (1 | site)", AR1 | {"variance": "~ x"}),
    "unstructured": ("y ~ x + arm", UNSTRUCTURED | {"weights": "w"}),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fit(name, data=PANEL, **changes):
    formula, options = MODELS[name]
    return probreg.fit(formula, data, **options | changes)


def same(column):
    return np.equal.outer(*[PANEL[column].to_numpy()] * 2)


def gaps(column):
    return np.abs(np.subtract.outer(*[PANEL[column].to_numpy()] * 2))


def test_kenward_roger_equals_its_dense_definition_with_every_kind_of_parameter():
    fitted = fit("variance")
    x = pd.get_dummies(PANEL[["arm", "x"]], drop_first=True, dtype=float)
    x = np.column_stack([np.ones(len(x)), x.iloc[:, 1:], x.iloc[:, 0]])

    def covariance(theta):
        group_variance, rho, constant, slope = theta
        sds = np.exp((constant + slope * PANEL["x"].to_numpy()) / 2)
        return group_variance * same("site") + np.outer(sds, sds) * rho ** gaps("visit") * same(
            "id"
        )

    def deviance(theta):
        inverse = np.linalg.inv(covariance(theta))
        gram = x.T @ inverse @ x
        r = PANEL["y"] - x @ np.linalg.solve(gram, x.T @ inverse @ PANEL["y"])
        return r @ inverse @ r - np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(gram)[1]

    table = fitted.error_table()["estimate"]
    theta = np.array([table["sd(site)"] ** 2, table["rho"], *fitted.variance_model.params])
    steps = np.diag([3e-2, 3e-5, 3e-4, 1e-4])
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * deviance(theta + s * a + t * b) for s, t in signs) / 4 for a in steps]
        for b in steps
    ]
    w = 2 * np.linalg.inv(hessian)
    inverse = np.linalg.inv(covariance(theta))
    phi = np.linalg.inv(x.T @ inverse @ x)
    projection = inverse - inverse @ x @ phi @ x.T @ inverse
    b = [(covariance(theta + a) - covariance(theta - a)) / 2 @ inverse @ x for a in steps]
    excess = np.einsum("ab,aik,bil->kl", w, b, projection @ np.array(b))
    assert_allclose(fitted.with_cov("classical").cov_params(), phi, rtol=1e-7)
    assert_allclose(fitted.cov_params() - phi, 2 * phi @ excess @ phi, rtol=1e-3)
    slopes = np.array([(phi @ x.T @ inverse @ change @ phi).diagonal() for change in b])
    df = 2 * phi.diagonal() ** 2 / np.einsum("ab,ak,bk->k", w, slopes, slopes)
    assert_allclose(fitted.table()["df"], df, rtol=1e-3)
    std_errors = np.sqrt(w.diagonal()[2:] * (fitted.variance_model.kurtosis - 1) / 2)
    assert_allclose(fitted.variance_model.bse, std_errors * steps.diagonal()[2:], rtol=1e-3)


def test_a_power_of_the_mean_is_that_of_its_own_fitted_values():
    powered = fit("ar1", variance="mean")
    held = fit("ar1", PANEL.assign(fitted=powered.fittedvalues), variance="~ log(fitted**2)")
    assert_allclose(powered.params, held.params, rtol=1e-6)
    assert_allclose(powered.variance_model.params, held.variance_model.params, rtol=1e-5)


def test_known_weights_fix_the_scale():
    known = fit("ar1", weights="w / 30", weight_type="known", reml=False)
    [rho] = known.error_table()["estimate"]
    sds = np.sqrt(30 / PANEL["w"].to_numpy())

    def llf(rho):
        covariance = np.outer(sds, sds) * rho ** gaps("visit") * same("id")
        return stats.multivariate_normal.logpdf(known.resid, cov=covariance)

    assert known.llf == pytest.approx(llf(rho))
    assert llf(rho) > max(llf(rho - 1e-3), llf(rho + 1e-3))


@each_model
def test_units_origin_order_and_the_weights_scale_change_nothing(name):
    expected = fit(name)
    changed = PANEL.sample(frac=1, random_state=1).assign(
        y=lambda d: 1e7 + 1e4 * d.y,
        x=lambda d: 5 + d.x / 1e3,
        w=lambda d: d.w * 1e5,
        visit=lambda d: 2000 + d.visit / 4,
        day=lambda d: 1e4 + 3 * d.day,
        id=lambda d: "p" + d.id.astype(str),
    )
    moved = fit(name, changed)
    columns = ["statistic", "df"]
    assert_allclose(moved.table()[columns][1:], expected.table()[columns][1:], rtol=1e-5)
    assert_allclose(moved.resid.sort_index() / 1e4, expected.resid, atol=1e-5)
    assert moved.llf + len(PANEL) * np.log(1e4) == pytest.approx(expected.llf, abs=1e-6)


@each_model
def test_blocks_files_dask_and_pickles_change_nothing(name, block_rows, tmp_path):
    expected = fit(name, cov_type="robust")
    influence = expected.influence()
    PANEL.to_parquet(tmp_path / "panel.parquet")
    block_rows(40)
    for data in (PANEL, tmp_path / "panel.parquet", dd.from_pandas(PANEL, npartitions=3)):
        found = pickle.loads(pickle.dumps(fit(name, data, cov_type="robust")))
        assert_allclose(found.table(), expected.table(), rtol=1e-6)
        assert_allclose(found.influence(), influence, rtol=1e-5)
        assert_allclose(found.with_cov().table(), expected.with_cov().table(), rtol=1e-6)


def test_an_aliased_column_changes_nothing():
    with pytest.warns(ProbregWarning, match="Aliased"):
        aliased = probreg.fit("y ~ x + arm + I(2 * x) + (1 | site)", PANEL, **MODELS["mixed"][1])
    assert_allclose(aliased.table().dropna(), fit("mixed").table(), rtol=1e-6)
    assert_allclose(*(f.predict(PANEL, "mean")["upper"] for f in (aliased, fit("mixed"))))


def test_steps_are_those_of_lags():
    months = pd.to_datetime({"year": 2020, "month": PANEL["visit"], "day": 1})
    by_month = fit("ar1", PANEL.assign(visit=months + pd.offsets.MonthEnd()))
    assert_allclose(by_month.table(), fit("ar1").table())
    assert "AR(1) in steps of 1 month, in 60 units" in str(by_month)


def test_visits_may_be_labels(tmp_path):
    labelled = PANEL.assign(visit="week " + (PANEL["visit"] * 2).astype(str))
    fit("unstructured", labelled).save(tmp_path / "fit.json")
    found, expected = probreg.load(tmp_path / "fit.json"), fit("unstructured")
    assert_allclose(found.table(), expected.table(), rtol=1e-6)
    assert found.error_cov().loc["week 2", "week 12"] == pytest.approx(
        expected.error_cov().loc[1, 6]
    )
    assert_allclose(
        *(f.predict(d, "observation")["upper"] for f, d in ((found, labelled), (expected, PANEL)))
    )


def test_a_new_row_has_the_variance_of_its_visit():
    fitted = fit("unstructured")
    observed, mean = (fitted.predict(PANEL, kind)["std_error"] for kind in ("observation", "mean"))
    expected = np.diag(fitted.error_cov())[PANEL["visit"] - 1] / PANEL["w"]
    assert_allclose(observed**2 - mean**2, expected)


def test_complete_visits_give_hotellings_test_and_exact_intervals():
    random = np.random.default_rng(1)
    y = random.normal(size=(12, 3)) @ random.normal(size=(3, 3))
    data = {"y": y.ravel(), "id": np.repeat(range(12), 3), "visit": np.tile(range(3), 12)}
    fitted = probreg.fit("y ~ C(visit)", data, **UNSTRUCTURED)
    assert_allclose(fitted.error_cov(), np.cov(y.T), rtol=1e-6)
    changes = np.diff(y)
    t_squared = 12 * changes.mean(0) @ np.linalg.solve(np.cov(changes.T), changes.mean(0))
    test = fitted.overall_test
    assert_allclose([test.statistic, test.df_denom], [t_squared * 10 / 22, 10], rtol=1e-6)
    limits = fitted.error_table()[["lower", "upper"]]
    sd_limits = y[:, 0].std(ddof=1) * np.sqrt(11 / stats.chi2.isf([0.025, 0.975], 11))
    assert_allclose(limits.loc["sd(visit, 0)"], sd_limits, rtol=1e-6)
    fisher = stats.pearsonr(y[:, 0], y[:, 2]).confidence_interval()
    assert_allclose(limits.loc["cor(visit, 0, 2)"], fisher, rtol=1e-5)


def test_a_random_walk_gives_the_slopes_of_the_differences():
    random = np.random.default_rng(2)
    x = random.normal(size=80)
    data = {"y": x + random.normal(size=80).cumsum().cumsum() / 3, "x": x, "t": np.arange(80)}
    with pytest.warns(ProbregWarning, match="random walk"):
        walk = probreg.fit("y ~ x", data, correlation="ar1", time="t")
    differenced = probreg.fit("diff(y) ~ 0 + diff(x)", data, time="t")
    assert_allclose(walk.table().iloc[1], differenced.table().iloc[0], rtol=1e-3)
    assert walk.error_table()["upper"].tolist() == [np.inf, 1]


def test_robust_errors_on_one_series_are_hac():
    series = PANEL.assign(t=np.arange(len(PANEL)))
    robust = probreg.fit("y ~ x", series, correlation="ar1", time="t", cov_type="robust")
    assert robust.cov_type == "HAC"
    assert_allclose(robust.bse, robust.with_cov().bse, rtol=0.25)


def test_the_checks_see_whitened_residuals():
    plain = probreg.fit("y ~ x + arm", PANEL, time="visit", panel="id").diagnose()
    assert plain.table.loc["durbin_watson", "flagged"]
    assert "dependence" in plain.findings["kind"].tolist()
    for name in ("mixed", "unstructured"):
        checks = fit(name, weights=None).diagnose()
        assert not checks.table.loc["durbin_watson", "flagged"]
        assert "visit" not in checks.findings["variable"].tolist()


def test_compare_tests_terms_by_wald_and_correlations_by_likelihood():
    small = probreg.fit("y ~ x", PANEL, **AR1)
    [terms] = probreg.compare(small, fit("ar1")).tests
    assert terms.p_value == pytest.approx(fit("ar1").test("arm").p_value)
    independent = probreg.fit("y ~ x + arm", PANEL)
    intercepts = probreg.fit("y ~ x + arm + (1 | id)", PANEL)
    free = fit("unstructured", weights=None)
    for first, second, df in [
        (independent, fit("ar1"), 1),
        (fit("ar1"), free, 19),
        (intercepts, free, 19),
    ]:
        [test] = probreg.compare(first, second).tests
        assert test.p_value == pytest.approx(stats.chi2.sf(2 * (second.llf - first.llf), df))
    assert probreg.compare(intercepts, fit("ar1")).tests[0].reason


LAST_SEEN_ONCE = PANEL.drop(index=PANEL.index[PANEL["visit"] == 6][3:])
NEVER_BOTH = PANEL[(PANEL["visit"] != 2) | ~PANEL["id"].isin(PANEL["id"][PANEL["visit"] == 5])]


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", NEVER_BOTH, UNSTRUCTURED, "visit = 2, 5: no unit was seen at both"),
        (
            "y ~ C(visit)",
            LAST_SEEN_ONCE,
            UNSTRUCTURED,
            "cannot determine the covariance at visit.*6",
        ),
        ("I(y * (visit > 1)) ~ C(visit)", PANEL, UNSTRUCTURED, "at visit = 1: .* baseline"),
        ("y ~ x + (1 | id)", PANEL.query("visit < 3"), AR1, "times 1, 2 are too few"),
        ("y ~ x", PANEL, UNSTRUCTURED | {"time": "day"}, "up to 30 times"),
        ("y ~ x", PANEL, AR1 | {"panel": "site"}, r"visit = \d is repeated where site = \d"),
        ("y ~ x", PANEL, AR1 | {"panel": "day"}, "No unit has two rows"),
        ("y ~ x", PANEL.assign(y=PANEL["x"]), AR1, "the fit is perfect"),
        ("y ~ x", PANEL, {"correlation": "ar1"}, "needs time="),
        ("y ~ x", PANEL, {"correlation": "unstructured", "time": "visit"}, "needs panel="),
        ("y ~ x | site", PANEL, AR1, r"C\(g\)"),
        ("y ~ x + (1 | site)", PANEL, UNSTRUCTURED, r"C\(site\)"),
        ("y ~ x + (1 | rater)", PANEL, AR1, "'rater' changes along time"),
        ("y ~ x", PANEL, AR1 | {"cluster": "rater"}, "reach across the clusters of 'rater'"),
        ("y ~ x", PANEL, AR1 | {"reml": False, "cov_type": "kenward-roger"}, "by REML"),
        ("y ~ x", PANEL, UNSTRUCTURED | {"weights": "w", "weight_type": "known"}, "relative"),
    ],
)
def test_a_refusal_names_its_cause(formula, data, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, data, **options)
