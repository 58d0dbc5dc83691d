"""The checks on fits with groups, against dummies, dense algebra and simulation."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.formula.api as smf

import probreg
from probreg.design import rows as design_rows
from probreg.diagnostics.named.residual_tests import residual_tests
from probreg.results.plots import KINDS, panels_of
from probreg.results.questions import PLOTS

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/grouped_checks.py"))
CASES = SIMULATION["CASES"]
UNBALANCED = CASES["absorbed, 2 to 20 rows, weights"]
RANDOM = ["(1 | g)", "(1 + w | g)", "(1 | g) + (1 | t)"]
GROUPS = ["| g", "| g + t", *(f"+ {part}" for part in RANDOM)]


def sample(case=UNBALANCED, rows=200, shock=1.0, **faults):
    random = np.random.default_rng(3)
    data = SIMULATION["simulate"](random, case, "normal", rows=rows, **faults)
    slopes, shocks = random.normal(size=(2, len(data)))
    y = data.y + slopes[data.g] * data.w / 4 + shock * shocks[data.t]
    return data.assign(y=y, kind=np.array(list("abc"))[data.g % 3])[lambda d: d.t < 12]


def marginal(fit, data):
    """Give the rows' covariance over σ², written out."""
    v = np.diag(1 / data.weight)
    for name in re.findall(r"\| (\w)\)", fit.formula):
        cov = fit.group_cov(name)
        z = data.assign(Intercept=1.0)[cov.columns].to_numpy()
        codes = data[name].to_numpy()
        v = v + z @ cov.to_numpy() @ z.T * (codes[:, None] == codes) / fit._estimate.scale
    return v


def gls(v, x, y):
    root = np.linalg.inv(np.linalg.cholesky(v))
    coef, ssr, *_ = np.linalg.lstsq(root @ x, root @ y)
    return coef, ssr[0], x.T @ root.T @ root @ x


def design(data):
    return np.column_stack([np.ones(len(data)), data.x, data.w])


@pytest.mark.parametrize("groups", [["g"], ["g", "t"]])
def test_reset_is_the_f_test_beside_dummies(groups):
    data = sample(bend=0.2)
    fit = probreg.fit(f"y ~ x + w | {' + '.join(groups)}", data, weights="weight")
    data["f"] = data[["x", "w"]] @ fit.params
    formula = "y ~ x + w + " + " + ".join(f"C({name})" for name in groups)
    small, large = (
        smf.wls(model, data, weights=data.weight).fit()
        for model in (formula, f"{formula} + I(f**2) + I(f**3)")
    )
    reset = fit.diagnose().table.loc["reset"]
    assert (reset.statistic, reset.p_value) == pytest.approx(large.compare_f_test(small)[:2])


@pytest.mark.parametrize("part", RANDOM)
def test_reset_is_the_score_test_beside_random_effects(part):
    data = sample(bend=0.2)
    fit = probreg.fit(f"y ~ x + w + {part}", data, weights="weight")
    v, x = marginal(fit, data), design(data)
    coef, small, _ = gls(v, x, data.y)
    _, large, _ = gls(v, np.column_stack([x, (x @ coef) ** 2, (x @ coef) ** 3]), data.y)
    expected = (small - large) / 2 / large * (len(data) - 5)
    assert fit.diagnose().table.statistic["reset"] == pytest.approx(expected)


def test_the_robust_curvature_of_a_balanced_panel_is_that_of_dummies():
    data = sample(CASES["two-way, T = 3"], bend=0.2)
    absorbed, dummies = (
        probreg.fit(formula, data)._state.diagnosis.with_tests().tests["curvature"]
        for formula in ("y ~ w | g + t", "y ~ w + C(g) + C(t)")
    )
    within = smf.ols("y ~ w + C(g) + C(t)", data).fit()
    left = np.array([smf.ols(f"I(w**{p}) ~ w + C(g) + C(t)", data).fit().resid for p in (2, 3)])
    scores = left * within.resid.to_numpy()
    meat = scores @ scores.T * len(data) / within.df_resid
    assert absorbed.statistic == pytest.approx(scores.sum(1) @ np.linalg.solve(meat, scores.sum(1)))
    assert absorbed.df < dummies.df  # whose fitted values hold the effects too


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("timing", [{}, {"time": "t", "panel": "g"}, {"time": "g", "panel": "t"}])
def test_serial_checks_are_centred_by_the_whole_hat_matrix(groups, timing):
    data = sample(carry=0.5).sample(frac=1, random_state=0)
    fit = probreg.fit(f"y ~ x + w {groups}", data, weights="weight", **timing)
    if timing:
        data = data.sort_values([timing["panel"], timing["time"]])
    x, v = design(data), marginal(fit, data)
    if groups.startswith("|"):
        x = np.column_stack([x, *(pd.get_dummies(data[n]) for n in re.findall(r"\w", groups))])
    inverse = np.linalg.inv(v)
    p = inverse - inverse @ x @ np.linalg.pinv(x.T @ inverse @ x, 1e-11) @ x.T @ inverse
    sds = 1 / np.sqrt(data.weight.to_numpy())
    e, covariance = sds * (p @ data.y), p * np.outer(sds, sds)
    paired = np.diff(data[timing["panel"]]) == 0 if timing else np.ones(len(e) - 1, bool)
    expected = covariance.diagonal(1) @ paired / covariance.trace()
    correlation = ((e[1:] * e[:-1]) @ paired / (e @ e) - expected) * len(e) / paired.sum()

    found = residual_tests(fit._estimate, fit._state.rows)
    assert found.autocorrelation == pytest.approx(correlation)
    assert found.tests["durbin_watson"].statistic == pytest.approx(
        np.diff(e) ** 2 @ paired / (e @ e)
    )


@pytest.mark.parametrize("groups", GROUPS[:4])
def test_cooks_distance_is_the_move_of_the_coefficients(groups):
    data = sample().reset_index(drop=True)
    data.loc[9, ["x", "y"]] = 12, -10
    fit = probreg.fit(f"y ~ x + w {groups}", data, weights="weight")
    x, v, reported = design(data), marginal(fit, data), slice(3)
    if groups.startswith("|"):
        names = re.findall(r"\w", groups)
        x = np.column_stack([x, *(pd.get_dummies(data[n], drop_first=True) for n in names)])
        reported = slice(1, 3)
    coef, _, information = gls(v, x, data.y)
    kept = data.index != 9
    move = (coef - gls(v[np.ix_(kept, kept)], x[kept], data.y[kept])[0])[reported]
    cov = np.linalg.inv(information)[reported, reported] * fit._estimate.scale
    distance = move @ np.linalg.solve(cov, move) / len(move)
    if groups.startswith("+"):
        assert fit.influence().cooks_distance[9] == pytest.approx(distance)
    points, contour, _ = panels_of(fit._state, "leverage")[0].layers
    h, size = points.x[9], points.y[9]
    assert size**2 * h / (1 - h) / len(move) == pytest.approx(distance)
    assert contour.y**2 * contour.x / (1 - contour.x) / len(move) == pytest.approx(0.5)


@pytest.mark.parametrize("groups", ["| g", "+ (1 | g)"])
def test_vif_is_that_of_the_slopes_covariance(groups):
    data = sample().assign(w=lambda d: d.w + 2 * d.x + d.z)
    fit = probreg.fit(f"y ~ x + w {groups}", data)
    cov = fit.cov_params().loc[["x", "w"], ["x", "w"]].to_numpy()
    assert fit.vif().gvif.to_numpy() == pytest.approx(cov.diagonal().prod() / np.linalg.det(cov))


def test_pairs_count_once_against_what_is_constant_within_them():
    data = sample(CASES["two-way, T = 2"], rows=400)
    fit = probreg.fit("y ~ w + w:kind | g", data)
    data["e"] = np.asarray(fit.resid)
    data["u"] = np.minimum(np.abs(data.e / np.sqrt(1 - fit.influence().leverage) / fit.sigma), 2.5)
    pairs = smf.ols("u ~ kind", data[data.t == 0]).fit()
    statistic = fit.diagnose().by_variable.statistic["kind"]
    assert statistic == pytest.approx(pairs.rsquared * (len(data) - 1) / 2, rel=1e-3)


def test_jarque_bera_allows_for_the_correlations_that_random_slopes_leave():
    data = sample().assign(y=lambda d: d.y + (d.g % 3) * d.w)  # or the fit would be singular
    fit = probreg.fit("y ~ x + w + (1 + w | g)", data, weights="weight")
    inverse = np.linalg.inv(marginal(fit, data))
    sds = np.sqrt(inverse.diagonal())
    e = inverse @ (data.y - design(data) @ fit.params) / sds
    inflation = np.square(inverse / np.outer(sds, sds)).sum() / len(e)
    expected = scipy.stats.skew(e) ** 2 + scipy.stats.kurtosis(e) ** 2 / 4 / inflation
    found = residual_tests(fit._estimate, fit._state.rows).tests["jarque_bera"]
    assert found.statistic == pytest.approx(len(e) / 6 * expected)


@pytest.mark.parametrize("groups", GROUPS)
def test_blocks_files_units_and_order_change_nothing(groups, tmp_path, monkeypatch):
    def statistics(data):
        options = {"weights": "weight", "time": "t", "panel": "g"}
        checks = probreg.fit(f"y ~ x + w + w:kind {groups}", data, **options).diagnose()
        return pd.concat([checks.table.p_value, checks.by_variable.statistic.sort_index()])

    data = sample(rows=1200)
    whole = statistics(data)
    moved = data.assign(y=1e3 * data.y + 5, x=data.x / 50 + 1, weight=7 * data.weight)
    moved.sample(frac=1, random_state=1).to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(design_rows, "BLOCK_CELLS", 2_000)
    pd.testing.assert_series_equal(statistics(tmp_path / "rows.csv"), whole, rtol=1e-4)


@pytest.mark.parametrize("groups", ["| g", "+ (1 + w | g)"])
def test_frequencies_are_repeated_rows(groups):
    data = sample().assign(copies=lambda d: 1 + d.index % 3)
    formula = f"y ~ x + w + w:kind {groups}"
    counted = probreg.fit(formula, data, weights="copies", weight_type="frequency").diagnose()
    repeated = probreg.fit(formula, data.loc[data.index.repeat(data.copies)]).diagnose()
    pd.testing.assert_frame_equal(counted.by_variable, repeated.by_variable, rtol=1e-4)
    ran = counted.table.statistic.dropna()
    pd.testing.assert_series_equal(ran, repeated.table.statistic[ran.index], rtol=1e-4)


@pytest.mark.parametrize("groups", ["| t", "+ (1 | t)"])
def test_a_few_groups_may_each_have_a_variance(groups):
    random = np.random.default_rng(0)
    t, x = np.arange(600) % 6, random.normal(size=600)
    data = {"t": t, "x": x, "y": x + t + (1 + 2 * (t == 3)) * random.normal(size=600)}
    assert probreg.fit(f"y ~ x {groups}", data).diagnose().variance_drivers == ["t"]
    repaired = probreg.fit(f"y ~ x {groups}", data, variance="auto")
    assert "C(t)" in repaired.variance_model.formula
    assert not repaired.diagnose().heteroskedastic


@pytest.mark.filterwarnings("ignore:These 10 times are too few")  # as the advice on HAC says
@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("timing", [{}, {"time": "t", "panel": "g"}])
def test_every_suggested_call_runs(groups, timing):
    calls = set()
    for faults in ({"power": 1}, {"bend": 0.6}, {"carry": 0.9}):
        data = sample(CASES["two-way, T = 10"], rows=400, shock=0.3, **faults)
        if "bend" in faults:
            data.loc[9, ["x", "y"]] = 12, -10
        fit = probreg.fit(f"y ~ x + w {groups}", data, **timing)
        for code in filter(None, (finding.code for finding in fit._state.advised())):
            eval(code, {"fit": fit})
            calls.add(code)
    assert any("center(w)**2" in code for code in calls)
    assert any('variance="auto"' in code for code in calls)
    assert any(re.search('cluster=.*"g"', code) for code in calls) == groups.startswith("|")


@pytest.mark.parametrize("groups", ["| g + t", "+ (1 + w | g)"])
def test_every_plot_has_panels(groups):
    state = probreg.fit(f"y ~ x + w {groups}", sample(power=1.5, rows=500))._state
    assert all(panels_of(state, kind) for kind in KINDS if kind not in (*PLOTS, "sensitivity"))


def test_a_sound_mixed_fit_draws_a_level_band_of_the_right_width():
    data = sample(CASES["intercepts, T = 2"], rows=2000)
    fit = probreg.fit("y ~ x + w + t + (1 | g)", data)
    points = panels_of(fit._state, "residuals")[0].layers[0]
    assert abs(np.corrcoef(points.x, points.y)[0, 1]) < 0.01
    assert np.corrcoef(fit.fittedvalues, fit.resid)[0, 1] > 0.1
    sizes = panels_of(fit._state, "sigma")[0].layers[0].y
    assert np.sqrt(np.mean(sizes**2)) == pytest.approx(fit.sigma, rel=0.02)


@pytest.mark.parametrize("name", ["two-way, T = 2", "two-way, T = 3", "intercepts, T = 2"])
@pytest.mark.slow
def test_false_alarms_are_rare(name):
    runs = 100
    rates = SIMULATION["rates"](SIMULATION["false_alarms"], name, "normal", runs)
    assert rates.max() <= scipy.stats.binom.ppf(0.999, runs, 0.05) / runs


def test_skewed_errors_in_small_groups_do_not_pass_for_a_variance_model():
    random = np.random.default_rng(0)
    case = CASES["two-way, T = 10"]
    fits = (SIMULATION["fitted"](random, case, "exponential", "auto") for _ in range(50))
    assert sum(fit.variance_model is not None for fit in fits) <= 4


@pytest.mark.parametrize("name", ["two-way, T = 10", "intercepts, 1 to 20 rows"])
def test_faults_are_found_and_repaired(name):
    assert SIMULATION["rates"](SIMULATION["found"], name, "normal", 10).min() >= 0.8
    assert SIMULATION["rates"](SIMULATION["repaired"], name, "normal", 10).min() >= 0.8
