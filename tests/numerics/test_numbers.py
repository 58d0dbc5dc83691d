"""Units, origins, row order and block size change nothing; degenerate numbers are named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning

pytestmark = pytest.mark.filterwarnings("ignore:with_cov.*leaves out")


def findings(fit, ordered=True):
    """Give a wide range of results, all free of the predictors' units."""
    checks = fit.diagnose()
    table = (
        checks.table
        if ordered
        else checks.table.drop(["durbin_watson", "ljung_box", "breusch_godfrey"])
    )
    parts = [
        fit.rsquared,
        fit.fvalue,
        fit.anova()["statistic"],
        fit.effects()["statistic"],
        fit.vif().iloc[-1] * 0,
    ]
    parts += [
        fit.tvalues.iloc[-1],
        fit.with_cov("robust").table().iloc[-1][["statistic", "df"]],
        checks.sd_ratio,
    ]
    return np.hstack([*parts, table["statistic"], table["df"], checks.by_variable["statistic"]])


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ g + z + t", "y ~ 0 + g + t"])
@pytest.mark.parametrize(
    ("origin", "unit"), [(1.7e12, 1000), (0, 1e-9), (1e15, 1), (0, 1e100), (0, 1e-100)]
)
def test_units_and_origin(line, formula, origin, unit):
    moved = findings(probreg.fit(formula, line.assign(t=origin + unit * line.t)))
    keep = slice(3, None) if "0 +" in formula else slice(None)  # the levels' own means move
    assert_allclose(moved[keep], findings(probreg.fit(formula, line))[keep], rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"variance": "~ log(x)"}, {"cluster": "firm", "cov_type": "robust"}],
)
def test_row_order_response_units_and_block_size(sample, options, block_rows):
    formula = "y ~ g + center(u) + x"
    expected = findings(probreg.fit(formula, sample, **options))
    assert_allclose(
        findings(probreg.fit(formula, sample.assign(y=1e9 * sample.y - 7e9), **options)),
        expected,
        1e-8,
    )
    shuffled = probreg.fit(formula, sample.sample(frac=1, random_state=0), **options)
    assert_allclose(
        findings(shuffled, False), findings(probreg.fit(formula, sample, **options), False), 1e-8
    )
    block_rows(9)
    assert_allclose(findings(probreg.fit(formula, sample, **options)), expected, 1e-8)


@pytest.mark.parametrize("options", [{"cov_type": "HAC", "lags": 7}, {"cluster": ["firm", "year"]}])
def test_sums_across_blocks(sample, options, block_rows):
    expected = probreg.fit("y ~ x", sample, **options).bse
    block_rows(3)
    assert_allclose(probreg.fit("y ~ x", sample, **options).bse, expected, 1e-11)


@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"cov_type": "HC3"}, {"cluster": "firm"}, {"variance": "~ x"}]
)
@pytest.mark.parametrize("formula", ["y ~ many + g + x", "y ~ 0 + many + g:z + many:x"])
def test_sparse_dummies_equal_dense_ones(sample, formula, options, monkeypatch):
    random = np.random.default_rng(0)
    data = sample.sample(900, replace=True, random_state=0)
    data = data.assign(
        many=random.choice([f"m{i}" for i in range(30)], 900), y=data.y + random.normal(size=900)
    )
    sparse = probreg.fit(formula, data, **options)
    monkeypatch.setattr("probreg.design.coding.design.SPARSE_FROM", 10**6)
    dense = probreg.fit(formula + " ", data, **options)
    assert [fit._estimate.recipe.design.sparse for fit in (sparse, dense)] == [True, False]
    assert_allclose(findings(sparse), findings(dense), 1e-8)
    assert_allclose(
        *(fit.with_cov("robust").predict(data, "mean").astype(float) for fit in (sparse, dense)),
        1e-9,
    )


def test_a_wide_sparse_design_finds_what_is_aliased_without_turning_dense(monkeypatch):
    random = np.random.default_rng(0)
    firm, year = random.integers(60, size=4000), random.integers(1990, 2020, 4000)
    data = pd.DataFrame(
        {"firm": firm, "size": np.sqrt(firm), "year": year, "y": random.normal(size=4000)}
    )
    formula = "y ~ C(firm) + C(firm // 10) + size + year + I(year**2)"
    with pytest.warns(ProbregWarning, match="Aliased"):
        dense = probreg.fit(formula, data, solver="qr")
    monkeypatch.setattr("probreg.numerics.solve.COSTLY", 0)
    with pytest.warns(ProbregWarning, match="Aliased"):
        sparse = probreg.fit(formula, data)
    assert (sparse.solver, len(sparse.aliased)) == ("normal, twice", 6)
    assert_allclose(sparse.table(), dense.table(), 1e-9)


def test_a_dummy_beside_a_huge_column(line):
    data = line.assign(d=line.t % 2, big=1e7 * line.z)
    assert_allclose(
        probreg.fit("y ~ d + big", data).tvalues, probreg.fit("y ~ d + z", data).tvalues
    )


@pytest.mark.parametrize("rows", [60, 60_000])
@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (lambda d: 2 * d.t, "duplicates 't'"),
        (lambda d: 0.1 * d.t + 0.7 * d.z, "combination of 't', 'z'"),
        (lambda d: 1.7e9 + d.z / 3, "combination of 'Intercept', 'z'"),
        (lambda d: (d.t / 3 + d.z).astype("float32"), "combination of"),
        (lambda d: 1.0 * (d.g == "a"), r"combination of 'Intercept', 'g\[T.b\]', 'g\[T.c\]'"),
        (lambda d: 0.1, "duplicates 'Intercept'"),
        (lambda d: 0, "zero in every row"),
    ],
)
def test_the_later_of_dependent_columns_is_aliased(line, extra, cause, rows):
    data = line.sample(rows, replace=True, random_state=0).assign(
        extra=extra, last=lambda d: d.z**2
    )
    with pytest.warns(ProbregWarning, match=f"'extra'.*{cause}"):
        fit = probreg.fit("y ~ g + t + z + extra + last", data, cov_type="HC3")
    without = probreg.fit("y ~ g + t + z + last", data, cov_type="HC3")
    assert fit.aliased == ["extra"]
    assert fit.table().loc["extra"].isna().all()
    assert_allclose(fit.table().drop("extra"), without.table(), 1e-8)
    assert_allclose(
        [fit.aic, fit.fvalue, fit.df_resid], [without.aic, without.fvalue, without.df_resid], 1e-9
    )
    assert_allclose(fit.predict(data), without.fittedvalues)
    assert fit.predict(data.assign(extra=data.extra + 1), "mean")["mean"].isna().all()


def test_an_empty_cell_cannot_be_predicted(sample):
    with pytest.warns(ProbregWarning, match="zero in every row"):
        fit = probreg.fit("y ~ g * h", sample.query("not (g == 'c' and h == 'q')"))
    assert fit.predict({"g": ["c", "c"], "h": ["p", "q"]}).isna().tolist() == [False, True]
    assert fit.effects()["estimate"].isna().tolist() == [False, True, True]


def test_too_few_rows(line):
    with pytest.raises(ProbregError, match=r"3 rows for 5 columns.*ridge"):
        probreg.fit("y ~ t + z + g", line[:3])
    with pytest.raises(ProbregError, match=r"No rows are left.*'z' in 60 rows"):
        probreg.fit("y ~ z", line.assign(z=np.nan))


@pytest.mark.parametrize("rows", [2, 60, 60_000])
@pytest.mark.parametrize(
    ("response", "params", "cause"),
    [("I(0*t + 0.1)", [0.1, 0], "constant"), ("I(0.1*t + 1e6)", [1e6, 0.1], "perfect")],
)
def test_no_p_values_are_made_of_rounding_error(rows, response, params, cause):
    with pytest.warns(ProbregWarning, match=cause):
        fit = probreg.fit(f"{response} ~ t", {"t": np.arange(rows) / 7}, cov_type="HC3")
    assert_allclose(fit.params, params, rtol=1e-7, atol=1e-15)
    assert np.isnan(
        [*fit.pvalues, fit.f_pvalue, *fit.anova()["p_value"], *fit.diagnose().table["p_value"]]
    ).all()
    assert cause in repr(fit)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ bad", "'bad' is infinite in 2 rows"),
        ("y ~ I(bad > 1)", "'bad' is infinite in 2 rows"),
        ("y ~ log(t - 2)", r"log\(t - 2\) is undefined or infinite in 3 rows"),
        ("log(t) ~ z", r"log\(t\) is undefined or infinite in 1 row"),
        ("y ~ center(sqrt(50 - t))", r"sqrt\(50 - t\) is undefined or infinite in 9 rows"),
        ("y ~ I(log(t - 1.5) > 0)", "in 2 rows"),
        ("y ~ I(t * 1e200)", "too large"),
        ("y ~ I(t * 1e-200)", "too small"),
    ],
)
def test_values_that_are_not_finite(line, formula, message, block_rows):
    block_rows(8)
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, line.assign(bad=line.t.replace({5: np.inf, 40: -np.inf})))


def test_integers_do_not_overflow(line):
    data = line.assign(a=60_000 + 1000 * line.t, b=70_000 - line.t**2)
    for formula in ("y ~ I(a**2)", "y ~ a:b", "y ~ I(a**5)"):
        assert_allclose(
            probreg.fit(formula, data.astype({"a": "int32", "b": "int32"})).params,
            probreg.fit(formula, data).params,
        )
