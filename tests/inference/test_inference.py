"""Hypotheses, effects, comparisons and several responses, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.formula.derivatives import _RULES


def wald(fit, forms, values):
    forms = np.array(forms, float)
    gaps = forms @ fit.params - values
    return gaps @ np.linalg.solve(forms @ fit.cov_params().to_numpy() @ forms.T, gaps) / len(gaps)


@pytest.mark.parametrize("cov_type", ["HC2", "robust"])
def test_hypotheses_in_words(sample, cov_type):
    fit = probreg.fit("y ~ g + x + I(x**2) + z", sample, cov_type=cov_type)
    unit = np.eye(6)
    cases = {
        "x = z, g[T.b] = 1": ([unit[3] - unit[5], unit[1]], [0, 1]),
        "2*x + I(x**2)/4 == 3": ([2 * unit[3] + unit[4] / 4], [3]),
        "x": (unit[3:5], 0),
        "g, z": (unit[[1, 2, 5]], 0),
        "g[T.b] = g[T.c] = 0, g": (unit[1:3], 0),
    }
    for text, (forms, values) in cases.items():
        test = fit.test(text)
        df = test.df_denom if cov_type == "robust" else fit.df_resid
        hotelling = df / (df + len(forms) - 1) if cov_type == "robust" else 1
        assert_allclose(
            [test.statistic, test.df, test.df_denom],
            [hotelling * wald(fit, forms, values), len(forms), df],
        )
        assert_allclose(test.p_value, stats.f.sf(test.statistic, len(forms), df))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xx = 0", "Did you mean 'x'"),
        ("x * z = 0", "not linear"),
        ("x = 0, x = 1", "contradict"),
        ("g = 1", "alone"),
        ("x > 0", "inequality"),
        ("", "not linear"),
        ("x / 0", "not linear"),
    ],
)
def test_bad_hypotheses(sample, text, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ g + x + z", sample).test(text)


def test_type_one_keeps_the_written_order(sample):
    assert list(probreg.fit("y ~ x:g + x + g + z", sample).anova(1).index) == ["x", "g", "x:g", "z"]


def test_effects_are_average_derivatives(sample):
    fit = probreg.fit("y ~ log(x) * z + exp(u) + maximum(u - 3, 0)", sample, cov_type="HC1")
    x, z, u = sample.x, sample.z, sample.u
    forms = np.array(
        [
            [0, np.mean(1 / x), 0, np.mean(z / x), 0, 0],
            [0, 0, 1, np.mean(np.log(x)), 0, 0],
            [0, 0, 0, 0, np.mean(np.exp(u)), np.mean(u > 3)],
        ]
    )
    table = fit.effects()
    assert_allclose(table["estimate"], forms @ fit.params, 1e-9)
    assert_allclose(table["std_error"] ** 2, np.diag(forms @ fit.cov_params() @ forms.T), 1e-9)


def test_level_effects_are_average_changes_in_prediction(sample):
    fit = probreg.fit(
        "y ~ C(g, Treatment('b')) * bs(x, df=4) + I(z * (g == 'a')) + C(f, Sum) + I(u > 3)", sample
    )
    effects = fit.effects(by="h")["estimate"]
    for name, column, level, base in (
        ("g: a - b", "g", "a", "b"),
        ("f: 3 - 1", "f", 3, 1),
        ("I(u > 3): True - False", "u", 4, 2),
    ):
        change = fit.predict(sample.assign(**{column: level})) - fit.predict(
            sample.assign(**{column: base})
        )
        assert_allclose(effects[name], change.groupby(sample.h).mean())


def test_a_jump_is_not_a_slope(line):
    fit = probreg.fit("y ~ t + where(t >= 30, 1, 0)", line)
    assert_allclose(fit.effects().loc["t", "estimate"], fit.params["t"])


def test_standardized_coefficients(sample):
    table = probreg.fit("y ~ x + z", sample).table(standardized=True)
    assert_allclose(table, probreg.fit("scale(y) ~ scale(x) + scale(z)", sample).table()[1:])


def test_a_prediction_that_is_a_coefficient_has_its_interval(sample):
    fit = probreg.fit("y ~ 0 + g", sample, cov_type="robust")
    assert_allclose(fit.predict({"g": list("abc")}, "mean")[["lower", "upper"]], fit.conf_int())


def test_each_of_several_responses_is_its_own_fit(sample):
    data = sample.assign(v=sample.v[1:])
    multi = probreg.fit("y + log(v + 9) ~ g + x", data, weights="w", cluster="firm")
    for response in multi:
        alone = probreg.fit(f"{response} ~ g + x", data[1:], weights="w", cluster="firm")
        assert multi[response].formula == alone.formula
        assert_allclose(multi[response].table(), alone.table())
        assert_allclose(multi[response].resid, alone.resid)
        assert_allclose(multi.bse[response], alone.bse)
        assert_allclose(multi.predict(data)[response], alone.predict(data))
    with pytest.raises(ProbregError, match="no response 'v'"):
        multi["v"]


def test_nested_fits_are_tested_under_the_larger_ones_covariance(sample):
    small = probreg.fit("y ~ x", sample.sample(frac=1, random_state=0), weights="3 * w")
    large = probreg.fit("y ~ x + z + g", sample, weights="w", cov_type="HC3")
    assert_allclose(probreg.compare(large, small).tests[0].statistic, large.test("z, g").statistic)


@pytest.mark.parametrize(
    ("formula", "rows", "options", "reason"),
    [
        ("y ~ x + z", slice(1, None), {}, "different rows"),
        ("y ~ log(x) + z", slice(None), {}, "not nested"),
        ("y ~ u + z", slice(None), {}, "not nested"),
        ("v ~ x + z", slice(None), {}, "responses differ"),
        ("y ~ x + z", slice(None), {"weights": "w"}, "weights"),
        ("y ~ x + z", slice(None), {"variance": "~ x"}, "weights are estimated"),
    ],
)
def test_other_fits_stand_side_by_side_with_the_reason(sample, formula, rows, options, reason):
    comparison = probreg.compare(
        probreg.fit("y ~ x", sample), probreg.fit(formula, sample[rows], **options)
    )
    assert np.isnan(comparison.tests[0].statistic)
    assert reason in comparison.tests[0].reason
    assert reason in comparison.to_markdown(full=True)
    assert comparison.params.shape[1] == 2


@pytest.mark.parametrize("name", _RULES)
def test_each_rule_of_differentiation(name):
    random, function = np.random.default_rng(0), getattr(np, name)
    a, b = random.uniform(0.2, 0.8, (2, 30)) + (name == "arccosh")
    arguments = {"where": "a > 0.5, a * b, b**2"}.get(
        name, "a, b"[: 3 * getattr(function, "nin", 1) - 2]
    )
    fit = probreg.fit(f"y ~ {name}({arguments})", {"a": a, "b": b, "y": random.normal(size=30)})
    for variable, effect in fit.effects()["estimate"].items():
        up, down = (
            fit.predict({"a": a, "b": b} | {variable: {"a": a, "b": b}[variable] + h})
            for h in (1e-6, -1e-6)
        )
        assert_allclose(effect, (up - down).mean() / 2e-6, 1e-6)


def test_effects_at_awkward_values():
    random = np.random.default_rng(0)
    x, t = np.where(random.random(300) < 0.2, 0, random.lognormal(10, 1, 300)), np.arange(300.0)
    data = {"x": x, "t": t, "epoch": 1.7e12 + 1000 * t, "y": np.log1p(x) + np.sin(t / 50)}
    for term, slope in (("log1p(x)", 1 / (1 + x)), ("I(x**1.5)", 1.5 * x**0.5)):
        fit = probreg.fit(f"y ~ {term}", data)
        assert_allclose(fit.effects()["estimate"], fit.params.iloc[1] * slope.mean(), 1e-12)
    near, far = (
        probreg.fit(f"y ~ {v} + I({v}**2)", data).effects()["statistic"] for v in ("t", "epoch")
    )
    assert_allclose(
        far, near, 1e-3
    )  # the squares themselves are rounded to a part in 10⁴ of their bend
    with pytest.warns(probreg.ProbregWarning, match="slope is infinite"):
        assert probreg.fit("y ~ sqrt(x) + t", data).effects()["estimate"].isna().tolist() == [
            True,
            False,
        ]


@pytest.mark.parametrize(
    "term",
    [
        "bs(log(x), df=5)",
        "poly(x, 3)",
        "te(cr(x, 3), cr(z, 3), constraints='center')",
        "center(cr(x, 3, constraints='center'))",
        "own(x)",
        "clip(x, 0.5, a_max=2)",
    ],
)
def test_effects_through_bases_and_own_functions(sample, term):
    fit = probreg.fit(f"y ~ {term}", sample, context={"own": np.tanh})
    up, down = (fit.predict(sample.assign(x=sample.x + h)) for h in (1e-6, -1e-6))
    assert_allclose(fit.effects().loc["x", "estimate"], (up - down).mean() / 2e-6, 1e-7)


def test_clusters_follow_the_fit(sample):
    clustered = probreg.fit("y ~ x", sample).with_cov(cluster="firm")
    for cov_type in ("robust", "cluster"):
        expected = probreg.fit("y ~ x", sample, cov_type=cov_type, cluster="firm")
        assert_allclose(clustered.with_cov(cov_type).table(), expected.table())
    unclustered = probreg.fit("y ~ x", sample, cov_type="robust")
    assert_allclose(clustered.with_cov("robust", cluster=[]).table(), unclustered.table())


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("empty", ["a", "c"])
def test_an_effect_that_needs_an_empty_cell_is_nan_whichever_column_is_aliased(sample, empty):
    effects = probreg.fit("y ~ g * h + x", sample[(sample.g != empty) | (sample.h != "p")]).effects(
        by="h"
    )["estimate"]
    assert np.isnan(effects["g: c - a", "p"])
    assert np.isfinite([effects["g: c - a", "q"], *effects["x"]]).all()


@pytest.mark.filterwarnings("ignore:Aliased")
def test_a_wholly_aliased_term(sample):
    data = sample.assign(rank=sample.g.map({"a": 1, "b": 5, "c": 2}))
    fit, without = (
        probreg.fit(formula, data, cov_type="HC1") for formula in ("y ~ rank + g", "y ~ g")
    )
    assert_allclose(fit.effects().drop("rank"), without.effects())
    assert fit.anova()["df"].to_dict() == {"rank": 0, "g": 1}
    first = probreg.fit("y ~ rank", data)
    assert_allclose(
        fit.anova(1)[["sum_sq", "df"]],
        [[first.anova()["sum_sq"]["rank"], 1], [first.ssr - fit.ssr, 1]],
    )


def test_a_negative_two_way_variance_gives_no_interval():
    x, y = np.random.default_rng(5).normal(size=(2, 60))
    data = {"x": x, "y": y, "a": np.arange(60) % 5, "b": np.arange(60) // 12}
    with pytest.warns(probreg.ProbregWarning, match="no interval"):
        fit = probreg.fit("y ~ x", data, cov_type="cluster", cluster=["a", "b"])
        errors = fit.predict(data, "mean")["std_error"]
    assert (errors.isna() | (errors > 0)).all()
    assert (fit.with_cov("robust").predict(data, "mean")["std_error"] > 0).all()
