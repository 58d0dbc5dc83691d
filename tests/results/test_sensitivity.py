"""`sensitivity` and `matters`, against statsmodels, closed forms and leaving out by brute force."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import build_design_matrices, dmatrices
from statsmodels.api import OLS

import probreg
from probreg import ProbregError
from probreg.diagnostics.sensitivity import Checked, Variant
from probreg.results.sensitivity import Inquiry

ENGEL = pd.read_csv(Path(__file__).parents[2] / "examples/data/engel.csv")
LIMITS = ["estimate", "std_error", "lower", "upper"]


def drawn(seed=0, n=240):
    """Give a response that wants a log, with a factor, a 0/1 column, two numbers and clusters."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "arm": np.resize(list("abc"), n),
            "after": random.integers(2, size=n),
            "x": random.uniform(1, 5, n),
            "z": random.normal(size=n),
            "site": np.repeat([f"s{i}" for i in range(12)], n // 12),
        }
    )
    mean = 0.4 * data.x + 0.3 * data.z + 0.5 * (data.arm == "b") * (1 + data.after)
    return data.assign(y=np.exp(mean + 0.3 * random.normal(size=n)))


DATA = drawn()


def under(fit, focus, **fix):
    return Inquiry.of(fit._state, focus).under(Variant("finding", fix)).table


def test_engel_under_each_check():
    fit = probreg.fit("foodexp ~ income", ENGEL)
    table = fit.sensitivity()
    assert table.index.names == ["answer", "check"]
    assert list(table) == [*LIMITS, "shift", "width_ratio", "fix"]
    checks = table.loc["income"]
    assert checks.index[0] == "as fitted"
    assert checks.index[-3:].tolist() == ["robust errors", "resistant fit", "without row 137"]
    peer = smf.ols("foodexp ~ income", ENGEL)
    assert_allclose(checks["std_error"].iloc[0], peer.fit().bse["income"])
    assert_allclose(checks["std_error"]["robust errors"], peer.fit(cov_type="HC2").bse["income"])
    without = smf.ols("foodexp ~ income", ENGEL.drop(137)).fit()
    last = checks.iloc[-1]
    assert_allclose(last[["lower", "upper"]].astype(float), without.conf_int().loc["income"])
    moved = without.params["income"] - peer.fit().params["income"]
    assert_allclose(last["shift"], moved / peer.fit().bse["income"])
    widths = [np.ptp(each.conf_int().loc["income"]) for each in (without, peer.fit())]
    assert_allclose(last["width_ratio"], widths[0] / widths[1])
    assert fit.refit(**last["fix"]).nobs == 234


@pytest.mark.parametrize(("cluster", "units"), [(None, DATA.index), ("site", DATA.site)])
def test_it_leaves_out_the_unit_that_moves_each_answer_most(cluster, units):
    data, units = DATA.head(120), units[:120]
    formula = "log(y) ~ x + z"
    table = probreg.fit(formula, data, cluster=cluster).sensitivity(["x", "z"])
    design = np.c_[np.ones(120), data.x, data.z]
    whole = np.linalg.lstsq(design, np.log(data.y))[0]
    without = np.array(
        [np.linalg.lstsq(design[units != u], np.log(data.y)[units != u])[0] for u in units.unique()]
    )
    for column, name in enumerate(["x", "z"], 1):
        furthest = without[np.abs(without - whole)[:, column].argmax(), column]
        assert_allclose(table.loc[name, "estimate"].iloc[-1], furthest)


def test_a_row_with_an_identical_twin_cannot_be_left_out_alone():
    twice = pd.concat([ENGEL, ENGEL], ignore_index=True)
    table = probreg.fit("foodexp ~ income", twice).sensitivity()
    assert np.isnan(table["estimate"].iloc[-1])
    assert "no condition" in table.attrs["reasons"][table.index[-1]]


def on_own_scale(formula, compare):
    """Give a comparison of smeared predictions, with its error by a numerical delta method."""
    y, x = dmatrices(formula, DATA)
    peer = OLS(np.ravel(y), np.asarray(x)).fit()
    smearing = np.exp(peer.resid).mean()

    def at(params):
        def mean(**values):
            rows = DATA.assign(**values)
            [design] = build_design_matrices([x.design_info], rows)
            return smearing * np.exp(np.asarray(design) @ params).mean()

        return compare(mean)

    params = peer.params
    gradient = (
        np.array([at(params + h) - at(params - h) for h in 1e-5 * np.eye(len(params))]) / 2e-5
    )
    return at(params), np.sqrt(gradient @ peer.cov_params() @ gradient)


def slope(mean, name, **values):
    column = DATA[name]
    return (
        mean(**values, **{name: column + 1e-4}) - mean(**values, **{name: column - 1e-4})
    ) / 2e-4


@pytest.mark.parametrize(
    ("focus", "compare"),
    [
        (lambda fit: "x", lambda mean: slope(mean, "x")),
        (lambda fit: "arm", lambda mean: mean(arm="b") - mean(arm="a")),
        (lambda fit: "x - z", lambda mean: slope(mean, "x") - slope(mean, "z")),
        (lambda fit: "z / x", lambda mean: slope(mean, "z") / slope(mean, "x")),
        (
            lambda fit: "after:arm",
            lambda mean: (
                mean(arm="b", after=1)
                - mean(arm="a", after=1)
                - mean(arm="b", after=0)
                + mean(arm="a", after=0)
            ),
        ),
        (lambda fit: fit.means("arm", at={"z": 1}), lambda mean: mean(arm="a", z=1)),
        (
            lambda fit: fit.contrasts("arm").loc[[("c", "b")]],
            lambda mean: mean(arm="c") - mean(arm="b"),
        ),
        (lambda fit: fit.effects(of="z", at={"x": [2, 3]}), lambda mean: slope(mean, "z", x=2)),
    ],
)
def test_under_a_log_it_is_the_same_comparison_in_the_responses_units(focus, compare):
    fit = probreg.fit("y ~ arm * after + x + z", DATA)
    first = under(fit, focus(fit), formula="log(y) ~ arm * after + log(x) + z").iloc[0]
    expected = on_own_scale("np.log(y) ~ arm * after + np.log(x) + z", compare)
    assert_allclose(first[["estimate", "std_error"]].astype(float), expected, 1e-5)


def test_balanced_means_are_averaged_after_the_log_is_undone():
    fit = probreg.fit("y ~ arm + C(after) + z", DATA)
    formula = "log(y) ~ arm + C(after) + z"
    first = under(fit, fit.means("arm", balanced=True), formula=formula).iloc[0]
    expected = on_own_scale(
        f"np.{formula}",
        lambda mean: np.mean([mean(arm="a", after=after, z=DATA.z.mean()) for after in (0, 1)]),
    )
    assert_allclose(first[["estimate", "std_error"]].astype(float), expected, 1e-5)


def test_under_a_curve_a_slope_is_the_average_slope_and_a_peak_has_no_twin():
    fit = probreg.fit("y ~ x + z", DATA)
    b = smf.ols("y ~ x + z + I(x**2)", DATA).fit().params
    curved = under(fit, ["x", "2 * x", "2 * z"], formula="y ~ x + z + I(x**2)")["estimate"]
    average = b["x"] + 2 * b.iloc[-1] * DATA.x.mean()
    assert_allclose(curved, [average, 2 * average, 2 * b["z"]])
    parabola = probreg.fit("y ~ x + I(x**2)", DATA)
    [reason] = under(parabola, "-x / (2 * I(x**2))", formula="y ~ bs(x, df=4)")["reason"]
    assert "means something else" in reason


def test_a_variable_that_enters_by_its_log_is_asked_in_logs():
    fit = probreg.fit("log(foodexp) ~ log(income)", ENGEL)
    for focus in (None, "income", "log(income)"):
        first = fit.sensitivity(focus).loc["log(income)"].iloc[0]
        assert_allclose(
            first["estimate"],
            smf.ols("np.log(foodexp) ~ np.log(income)", ENGEL).fit().params.iloc[1],
        )


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("formula", ["y ~ treated * after", "y ~ treated * after | site + wave"])
def test_the_default_has_the_difference_in_differences(formula):
    data = DATA.assign(treated=1 * (DATA.site < "s3"), wave=DATA.after)
    peer = smf.ols("y ~ treated * after" + " + site" * ("|" in formula), data).fit()
    first = probreg.fit(formula, data).sensitivity().loc["treated:after"].iloc[0]
    assert_allclose(first["estimate"], peer.params["treated:after"])
    assert_allclose(first["std_error"], peer.bse["treated:after"])


def test_the_first_rows_are_the_tables_that_were_given():
    fit = probreg.fit("y ~ arm * after + x", DATA, cluster="site")
    tables = {
        "gaps": fit.contrasts("arm", by="after", against="c"),
        "means": fit.means("x", at={"x": np.array([2, 3])}),
        "slope": fit.effects(of="x"),
        "double": fit.estimate("2 * x"),
    }
    as_fitted = fit.sensitivity(tables).xs("as fitted", level="check")
    assert_allclose(
        as_fitted[LIMITS], np.vstack([table[LIMITS] for table in tables.values()]), 1e-3
    )
    assert as_fitted.index[[0, -2, -1]].tolist() == [
        "gaps: arm: a - c (after = 0)",
        "slope",
        "double",
    ]


def test_units_origin_and_order_change_no_shift():
    def shifts(data):
        table = probreg.fit("foodexp ~ income", data).sensitivity()
        usual = ["robust errors", "resistant fit", "without row 137"]
        return table.loc["income"].loc[usual, ["shift", "width_ratio"]]

    other = (ENGEL * [1e-3, 40] + [5, -100]).sample(frac=1, random_state=0)
    assert_allclose(shifts(other), shifts(ENGEL), 1e-5, 1e-8)


def test_a_weighted_fit_has_the_unweighted_robust_slope_beside_it():
    fit = probreg.fit("foodexp ~ income", ENGEL, variance="auto")
    peer = smf.ols("foodexp ~ income", ENGEL).fit(cov_type="HC2")
    unweighted = fit.sensitivity().loc[("income", "without weights"), ["estimate", "std_error"]]
    assert_allclose(unweighted.astype(float), [peer.params["income"], peer.bse["income"]])
    assert f"income {peer.params['income']:.4f} ({peer.bse['income']:.3f})" in str(fit)


@pytest.mark.parametrize(
    ("estimate", "margin", "expected"),
    [
        (3.9, 2, set()),
        (4.1, 2, {"moves"}),
        (1.9, 1, {"moves"}),
        (3.5, 2.9, set()),
        (3.5, 3.1, {"widens"}),
        (2.1, 2.2, {"admits_zero"}),
        (3, np.nan, {"is_lost"}),
    ],
)
def test_the_changes_that_matter(estimate, margin, expected):
    def checked(estimate, margin):
        values = [[estimate, margin / 2, estimate - margin, estimate + margin]]
        return Checked(Variant("finding", {}), pd.DataFrame(values, ["x"], LIMITS))

    changes = checked(estimate, margin).changes(checked(3, 2)).loc["x"]
    assert set(changes.index[changes]) == expected


def test_a_finding_matters_to_one_focus_and_not_to_another():
    random = np.random.default_rng(1)
    site = np.repeat(np.arange(30), 20)
    data = pd.DataFrame(
        {"site": site.astype(str), "law": site % 2, "x": np.resize([-1, 1, 2], 600)}
    )
    data["y"] = data.x + random.normal(size=30)[site] + random.normal(size=600)
    fit = probreg.fit("y ~ law + x", data)
    for focus, matters in {"law": True, "x": False}.items():
        first = fit.diagnose(focus=focus).findings.iloc[0]
        assert (first["kind"], first["matters"]) == ("dependence", matters)


@pytest.mark.parametrize(
    ("focus", "message"),
    [
        ("incme", "Did you mean 'income'"),
        ([], "A focus is"),
        (3, "A focus is"),
        (ENGEL, "does not say what was asked"),
        ({"slope": ["income"]}, "A focus is"),
    ],
)
def test_a_bad_focus_is_named(focus, message):
    fit = probreg.fit("foodexp ~ income", ENGEL)
    for call in (fit.sensitivity, lambda focus: fit.diagnose(focus=focus)):
        with pytest.raises(ProbregError, match=message):
            call(focus)


def test_it_needs_the_data():
    fit = pickle.loads(pickle.dumps(probreg.fit("foodexp ~ income", ENGEL)))
    with pytest.raises(ProbregError, match="needs the data"):
        fit.sensitivity()


def test_the_plot_draws_the_table():
    fit = probreg.fit("log(y) ~ x + z", DATA)
    table = fit.sensitivity("z").loc["z"]
    [axes] = fit.plot("sensitivity", of="z").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == table.index.tolist()
    bars = np.array(axes.collections[0].get_segments())[..., 0]
    assert_allclose(bars, table[["lower", "upper"]])
