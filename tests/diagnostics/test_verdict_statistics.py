"""The tests behind the verdict, worked out again with statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import probreg


def simulate(rows=400, slope=0.3):
    """Give skewed errors whose sd grows with x, so that clipping and Im's correction matter."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(rows, 4)), columns=["x", "z", "a", "b"])
    data["g"] = random.choice(list("pqr"), rows, p=[0.6, 0.3, 0.1])
    data["w"] = random.uniform(0.5, 2, rows)
    errors = np.exp(slope * data.x) * (random.exponential(size=rows) - 1)
    return data.assign(y=2 * data.x + 3 * data.z + errors)


def standardised(result):
    whitened = sm.OLS(result.model.wendog, result.model.wexog).fit()
    return whitened.get_influence().resid_studentized_internal


def clipped(values):
    return np.clip(stats.zscore(np.asarray(values)), -2.5, 2.5)


def parabola(values):
    return np.c_[clipped(values), clipped(values) ** 2]


def score(result, columns, given=None):
    """Regress the corrected sizes of the residuals on some columns, beyond those given."""
    s = standardised(result)
    sizes = np.minimum(np.abs(s), 2.5) - np.mean(np.sign(s) * (np.abs(s) < 2.5)) * s
    base = np.ones(len(s)) if given is None else sm.add_constant(np.asarray(given))
    without = sm.OLS(sizes, base).fit()
    return without.df_resid * (1 - sm.OLS(sizes, np.c_[base, columns]).fit().ssr / without.ssr)


def assert_chi_squared(row, statistic, df):
    expected = [statistic, df, stats.chi2.sf(statistic, df)]
    assert_allclose(row[["statistic", "df", "p_value"]].astype(float), expected, rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_numbers_and_fitted_values_are_tested_with_their_squares(weights):
    data = simulate()
    table = probreg.fit("y ~ x + z", data, weights=weights).diagnose().by_variable
    reference = smf.wls("y ~ x + z", data, weights=data.w if weights else 1.0).fit()
    assert_chi_squared(table.loc["x"], score(reference, parabola(data.x)), 2)
    assert_chi_squared(table.loc["z"], score(reference, parabola(data.z)), 2)
    assert_chi_squared(
        table.loc["fitted values"], score(reference, parabola(reference.fittedvalues)), 2
    )


def test_given_weights_are_tested_by_their_log():
    data = simulate()
    table = probreg.fit("y ~ x + z", data, weights="w").diagnose().by_variable
    reference = smf.wls("y ~ x + z", data, weights=data.w).fit()
    assert_chi_squared(table.loc["the weights"], score(reference, parabola(np.log(data.w))), 2)


def test_a_factor_is_tested_by_its_levels_with_an_allowance_for_small_groups():
    data = simulate()
    table = probreg.fit("y ~ x + z + g", data).diagnose().by_variable
    reference = smf.ols("y ~ x + z + g", data).fit()
    dummies = pd.get_dummies(data.g, drop_first=True, dtype=float)
    allowance = 1 + np.mean(4 / data.g.value_counts())
    assert_chi_squared(table.loc["g"], score(reference, dummies) / allowance, 2)


def test_four_numbers_are_also_tested_together():
    data = simulate()
    data["y"] -= 2 * data.x + 3 * data.z  # with no signal, the fitted values take no part
    table = probreg.fit("y ~ x + z + a + b", data).diagnose().by_variable
    reference = smf.ols("y ~ x + z + a + b", data).fit()
    statistic = score(reference, clipped(data[["x", "z", "a", "b"]]))
    assert_chi_squared(table.loc["all variables together"], statistic, 4)


def test_after_a_variance_model_only_what_lies_outside_it_is_tested():
    data = simulate()
    fit = probreg.fit("y ~ x + z", data, variance="~ x")
    weights = np.exp(-fit.variance_model.params["x"] * data.x)
    reference = smf.wls("y ~ x + z", data, weights=weights).fit()
    statistic = score(reference, parabola(data.z), given=data.x)
    assert_chi_squared(fit.diagnose().by_variable.loc["z"], statistic, 2)


def test_a_declared_panel_of_repeated_rows_is_no_more_evidence_than_one_of_each():
    once = simulate(rows=100, slope=0)
    panel = once.reset_index(names="unit").merge(pd.DataFrame({"t": range(8)}), how="cross")
    table = probreg.fit("y ~ x + z", panel, time="t", panel="unit").diagnose().by_variable
    reference = smf.ols("y ~ x + z", once).fit()
    for name in ("x", "z"):
        expected = score(reference, parabola(once[name]))
        assert 0 < table.loc[name, "statistic"] < 1.1 * expected


@pytest.mark.parametrize("slope", [0, 0.3])
def test_p_values_are_adjusted_by_holms_method_and_listed_worst_first(slope):
    table = probreg.fit("y ~ x + z + a + b + g", simulate(slope=slope)).diagnose().by_variable
    rejected, holm, *_ = multipletests(table["p_value"], method="holm")
    assert_allclose(table["adjusted_p_value"], holm)
    assert table["flagged"].tolist() == rejected.tolist()
    assert table["p_value"].is_monotonic_increasing


def test_the_verdict_turns_where_alpha_passes_the_adjusted_p_value():
    data = simulate(slope=0.15)
    fit = probreg.fit("y ~ x + z", data)
    statistic = score(smf.ols("y ~ x + z", data).fit(), parabola(data.x))
    adjusted = 3 * stats.chi2.sf(statistic, 2)
    assert fit.diagnose(alpha=1.01 * adjusted).variance_drivers == ["x"]
    assert fit.diagnose(alpha=0.99 * adjusted).variance_drivers == []


@pytest.mark.parametrize(("rows", "parts"), [(29, 2), (30, 3), (99, 3), (100, 5)])
def test_the_sd_ratio_is_taken_over_halves_thirds_or_fifths(rows, parts):
    x = np.linspace(1, 10, rows) ** 1.5
    data = pd.DataFrame({"x": x, "y": x * np.resize([1, -1], rows)})
    squares = pd.Series(standardised(smf.ols("y ~ x", data).fit()) ** 2)
    variances = squares.groupby(pd.qcut(x, parts, labels=False)).mean()
    ratio = probreg.fit("y ~ x", data).diagnose().sd_ratio
    assert_allclose(ratio, np.sqrt(variances.max() / variances.min()))


def test_the_sd_ratio_of_a_factor_is_taken_over_its_levels():
    data = simulate(slope=0)
    data["y"] *= data.g.map({"p": 2, "q": 1, "r": 5})
    variances = pd.Series(standardised(smf.ols("y ~ g", data).fit()) ** 2).groupby(data.g).mean()
    ratio = probreg.fit("y ~ g", data).diagnose().sd_ratio
    assert_allclose(ratio, np.sqrt(variances["r"] / variances["q"]))


def test_a_constant_variance_has_no_sd_ratio():
    assert np.isnan(probreg.fit("y ~ x + z", simulate(slope=0)).diagnose().sd_ratio)
