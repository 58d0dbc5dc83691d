"""Fits with groups in `compare`, on the command line and in scikit-learn."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.formula.api import mixedlm

import probreg
from probreg.sklearn import FormulaRegressor


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(8)
    g, h = random.integers(25, size=300), random.integers(4, size=300)
    x, z, noise = random.normal(size=(3, 300))
    effects = random.normal(size=(2, 25))[:, g]
    return pd.DataFrame({"x": x, "z": z + effects[0], "g": g, "h": h}).assign(
        y=1 + x + effects[0] / 3 + effects[1] * x / 3 + h / 10 + noise,
        f=random.choice(list("abc"), 300),
        w=random.integers(1, 4, 300),
        text=[f"{own:03}x" for own in g],
    )


def between(first, second):
    [test] = probreg.compare(first, second).tests
    return test


def figures(test):
    assert not test.reason
    return [test.statistic, test.df, test.df_denom, test.p_value]


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"weights": "w", "weight_type": "frequency"}, {"cov_type": "HC3"}],
)
def test_slopes_beside_absorbed_groups_are_tested_as_beside_dummies(data, options):
    def compared(groups):
        small = probreg.fit(f"y ~ I(x + z) {groups}", data[::-1], **options)
        return figures(between(small, probreg.fit(f"y ~ x + z + f {groups}", data, **options)))

    assert_allclose(compared("| text + h"), compared("+ text + C(h)"), 1e-8)


@pytest.mark.parametrize("small", [("y ~ x", "y ~ x"), ("y ~ x | g", "y ~ x + C(g)")])
def test_absorbed_groups_get_the_f_test_of_their_dummies(data, small):
    large = ("y ~ x + z | g + h", "y ~ x + z + C(g) + C(h)")
    found, expected = (
        figures(between(probreg.fit(a, data, weights="w"), probreg.fit(b, data, weights="7 * w")))
        for a, b in zip(small, large, strict=True)
    )
    assert_allclose(found, expected, 1e-8)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "reml": False}, {"cov_type": "robust"}])
@pytest.mark.parametrize(
    ("terms", "hypothesis"), [("x + z", "f"), ("I(x + z) + f", "x = z"), ("0 + x + z", None)]
)
def test_fixed_terms_get_the_wald_test_of_the_larger(data, options, terms, hypothesis):
    small = probreg.fit(f"y ~ {terms} + (1 + x | text)", data[::-1], **options)
    large = probreg.fit(
        f"y ~ x + z {'+ f' if hypothesis else ''} + (1 + x | text)", data, **options
    )
    expected = large.test(hypothesis or "Intercept = 0")
    assert_allclose(figures(between(large, small)), figures(expected), 1e-7)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_random_terms_get_the_likelihood_ratio_by_ml(data):
    formulas = ["y ~ x", "y ~ x + (1 | g)", "y ~ x + (1 + x | g)"]
    none, intercept, slope = (probreg.fit(own, data) for own in formulas)
    theirs = [
        mixedlm("y ~ x", data, groups="g", re_formula=own).fit(reml=False, method="powell").llf
        for own in "1x"
    ]
    first, second = 2 * np.diff([none.llf, *theirs])
    for test, ratio, p_value in [
        (between(none, intercept), first, stats.chi2.sf(first, 1) / 2),
        (between(slope, intercept), second, stats.chi2.sf(second, [1, 2]).mean()),
        (between(none, slope), first + second, stats.chi2.sf(first + second, 3)),
    ]:
        assert_allclose([test.statistic, test.p_value], [ratio, p_value], 1e-3)
    assert "conservative" in repr(between(none, slope))
    correlation = between(probreg.fit("y ~ x + (1 | g) + (0 + x | g)", data), slope)
    assert correlation.p_value == pytest.approx(stats.chi2.sf(correlation.statistic, 1))


@pytest.mark.parametrize(
    ("small", "large", "reason"),
    [
        ("y ~ x | g", "y ~ x + (1 | g)", "one absorbs"),
        ("y ~ x | h", "y ~ x | g", "not all among"),
        ("y ~ x + (1 | h)", "y ~ x + z + (1 | g)", "not all among"),
        ("y ~ x + (1 | g)", "y ~ x + z + (1 + x | g)", "one change at a time"),
        ("y ~ I(x**2) | g", "y ~ x + z | g", "not nested"),
        ("y ~ I(x**2) + (1 | g)", "y ~ x + z + (1 | g)", "not nested"),
        ("y ~ x + (1 | g)", "y ~ I(2 * x) + (1 | g)", "same model"),
    ],
)
def test_other_pairs_get_a_reason(data, small, large, reason):
    assert reason in between(probreg.fit(small, data), probreg.fit(large, data)).reason


@pytest.mark.parametrize("groups", ["| g", "+ (1 | g)"])
@pytest.mark.parametrize("column", ["g", "x", "w"])
def test_a_column_of_one_name_but_other_values_is_noticed(data, groups, column):
    other = data.assign(**{column: np.r_[data[column][19::-1], data[column][20:]]})
    small = probreg.fit(f"y ~ x {groups}", other, weights="w")
    large = probreg.fit(f"y ~ x + z {groups}", data, weights="w")
    assert "values differ" in between(small, large).reason


def test_absorbed_groups_have_no_robust_test(data):
    fits = (probreg.fit(own, data, cluster="g") for own in ("y ~ x | g", "y ~ x | g + h"))
    assert "classical" in between(*fits).reason


@pytest.mark.parametrize("formula", ["y ~ x | text + h", "y ~ x + (1 + x | g)"])
def test_the_command_line_fits_saves_and_predicts(run, data, formula):
    data.to_csv("groups.csv", index=False)
    fit = probreg.fit(formula, data)
    printed = json.loads(run("fit", formula, "groups.csv", "--json", "--save", "model.json")[1])
    assert printed["bse"] == pytest.approx(fit.bse.to_dict())
    if "(" in formula:
        assert "rsquared_adj" not in printed
        assert_allclose(pd.DataFrame(printed["group_cov"]["g"]), fit.group_cov(), 1e-6)
    else:
        assert printed["levels"] == {"text": 25, "h": 4}
        assert printed["rsquared_within"] == pytest.approx(fit.rsquared_within)
    status, table, _ = run("predict", "model.json", "groups.csv", "--interval", "observation")
    assert status == 0
    expected = fit.predict(data, "observation")["upper"]
    assert_allclose(pd.read_csv(io.StringIO(table))["upper"], expected, 1e-6)


@pytest.mark.parametrize("terms", ["~ x + z | g", "~ x + z + (1 | g)", "~ . | g"])
def test_a_regressor_takes_groups(data, terms):
    columns = data[["x", "z", "g"]]
    model = FormulaRegressor(terms).fit(columns, data.y)
    fit = probreg.fit(f"y {terms.replace('.', 'x + z')}", data)
    assert_allclose(model.coef_, fit.params[["x", "z"]])
    assert_allclose(model.predict(columns), fit.fittedvalues)
    assert model.score(columns, data.y) == pytest.approx(fit.rsquared_unweighted)
