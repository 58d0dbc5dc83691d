"""The first finding on famous data and on planted causes, its fix, and `refit`."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.formula.editing import (
    with_absorbed,
    with_factor,
    with_random_slope,
    with_response,
    without_factor,
)

# Anscombe (1973), Graphs in Statistical Analysis, The American Statistician 27(1).
X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
ANSCOMBE = [
    (X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]),
    (X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74]),
    (X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]),
    ([*[8] * 7, 19, 8, 8, 8], [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89]),
]


def kinds(fit):
    return fit.diagnose().findings["kind"].tolist()


def world(rows=300, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 2)), columns=["z", "e"])
    data["x"] = random.uniform(1, 9, rows)
    data["f"] = random.choice(list("abc"), rows)
    data["g"] = np.arange(rows) // 10
    data["t"] = np.arange(rows)
    data["u"] = random.normal(size=rows)[data.g]
    data["ar"] = 3 * data.e.ewm(alpha=0.25).mean()
    return data.assign(y=20 + data.x + data.z + data.e)


@pytest.mark.parametrize(
    ("number", "expected", "words"),
    [(0, [], ""), (1, ["curve"], "bends"), (2, ["outlier"], "Row 2 "), (3, ["leverage"], "Row 7 ")],
)
def test_anscombes_four_sets(number, expected, words):
    fit = probreg.fit("y ~ x", dict(zip("xy", ANSCOMBE[number], strict=True)))
    assert kinds(fit) == expected
    assert words in fit.diagnose().advice[0]


@pytest.mark.parametrize(
    ("name", "formula", "kind", "words"),
    [
        ("engel", "foodexp ~ income", "variance", "grows with income"),
        ("longley", "totemp ~ .", "collinearity", "'gnp'"),
        ("grunfeld", "invest ~ value + capital", "dependence", "the same firm"),
    ],
)
def test_textbook_data(name, formula, kind, words):
    fit = probreg.fit(formula, f"examples/data/{name}.csv")
    first = fit.diagnose().findings.iloc[0]
    assert first["kind"] == kind
    assert words in first["message"]
    assert " ".join(repr(fit).split()).endswith(first["message"])


PLANTED = {
    "code in y": (lambda d: {"y": d.y.mask(d.t % 7 == 0, -200)}, "response", "y"),
    "code in x": (lambda d: {"x": d.x.mask(d.t % 7 == 0, 999)}, "response", "x"),
    "binary": (lambda d: {"y": 1 * (d.y > 25)}, "response", "y"),
    "count": (lambda d: {"y": np.floor(np.exp(0.5 * d.z + 0.7 * d.e))}, "response", "y"),
    "limit": (lambda d: {"y": d.y.clip(23)}, "response", "y"),
    "typing error": (lambda d: {"y": d.y + 20 * (d.t == 5)}, "outlier", "y"),
    "one in x": (lambda d: {"x": d.x + 70 * (d.t == 5)}, "leverage", "x"),
    "lognormal": (lambda d: {"y": np.exp(d.y / 2 - 10)}, "scale", "y"),
    "parabola": (lambda d: {"y": d.y + d.z**2}, "curve", "z"),
    "wave": (lambda d: {"y": d.y + 2 * np.sin(1.5 * d.x)}, "curve", "x"),
    "product": (lambda d: {"y": d.y + d.x * (d.f == "a")}, "interaction", "x:f"),
    "clusters": (lambda d: {"y": d.y + d.u}, "dependence", "g"),
    "persistence": (lambda d: {"y": d.y - d.e + d.ar}, "dependence", "t"),
    "fan": (lambda d: {"y": d.y + d.e * (d.x / 2 - 1)}, "variance", "x"),
    "skew": (lambda d: {"y": d.y - d.e + np.exp(d.e / 2)}, "tails", "y"),
    "twin": (lambda d: {"z": d.x + d.z / 10, "y": d.y - d.z}, "collinearity", "z"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_cause_is_the_only_finding_and_its_fix_clears_it(name):
    plant, kind, variable = PLANTED[name]
    data = world()
    fit = probreg.fit("y ~ x + z + f", data.assign(**plant(data)))
    [finding] = fit.diagnose().findings.itertuples()
    assert (finding.kind, finding.variable) == (kind, variable)
    assert "fit." not in finding.message
    if finding.fix:
        assert kinds(fit.refit(**finding.fix)) == []


@pytest.mark.parametrize("name", ["typing error", "lognormal", "parabola", "clusters", "fan"])
def test_units_and_the_order_of_the_rows_change_nothing(name):
    data = world()
    data = data.assign(**PLANTED[name][0](data))
    other = data.sample(frac=1, random_state=0).assign(y=1e6 * data.y, z=1e4 + data.z / 50)
    first, second = (probreg.fit("y ~ x + z + f", d).diagnose().findings for d in (data, other))
    assert first[["kind", "variable"]].equals(second[["kind", "variable"]])


@pytest.mark.parametrize("name", ["code in x", "lognormal", "product", "clusters", "persistence"])
def test_a_sample_of_large_data_finds_the_same(name):
    plant, kind, _ = PLANTED[name]
    data = world(60_000)
    assert kinds(probreg.fit("y ~ x + z + f", data.assign(**plant(data)))) == [kind]


def test_a_sample_keeps_one_gross_row():
    data = world(60_000)
    data.loc[41_234, "y"] += 300
    assert probreg.fit("y ~ x + z", data).diagnose().advice[0].startswith("Row 41234 is")


def test_a_power_law_wants_logs_on_both_sides():
    data = world().assign(x=lambda d: np.exp(d.x / 2), y=lambda d: d.x**0.7 * np.exp(d.e / 4))
    assert probreg.fit("y ~ x", data).diagnose().findings.fix[0] == {"formula": "log(y) ~ log(x)"}


@pytest.mark.parametrize("rows", [11, 16])
def test_a_short_calibration_line_bends(rows):
    x = np.linspace(0, 10, rows)
    y = x - 0.03 * x**2 + 0.1 * np.random.default_rng(0).normal(size=rows)
    assert kinds(probreg.fit("y ~ x", {"x": x, "y": y})) == ["curve"]


def test_a_lagged_response_gets_ar1_errors_and_not_hac():
    data = world(600).assign(y=lambda d: (d.z + d.ar).ewm(alpha=0.5).mean())
    fit = probreg.fit("y ~ z + lag(y)", data, time="t", cov_type="HAC")
    [finding] = fit.diagnose().findings.itertuples()
    assert finding.fix == {"correlation": "ar1", "cov_type": None}
    assert kinds(fit.refit(**finding.fix)) == []


def test_the_gap_is_that_of_clustered_errors():
    data = world(1000).assign(w=lambda d: np.sin(d.g), y=lambda d: d.y + d.u)
    model = smf.ols("y ~ x + z + w", data)
    ratio = model.fit(cov_type="cluster", cov_kwds={"groups": data.g}).bse.w / model.fit().bse.w
    [cause] = probreg.fit("y ~ x + z + w", data)._state.diagnosis.with_tests().causes
    assert cause.gap == ("w", pytest.approx(ratio, rel=0.1))


def test_studies_that_differ_get_a_random_effect():
    data = world(60).assign(study=lambda d: d.t.astype(str), se=lambda d: d.x / 12)
    data = data[["y", "x", "z", "study", "se"]]
    fit = probreg.fit("y ~ x + z", data, weights="1 / se**2", weight_type="known")
    [finding] = fit.diagnose().findings.itertuples()
    assert (finding.kind, finding.fix) == ("heterogeneity", {"formula": "y ~ x + z + (1 | study)"})
    assert kinds(fit.refit(**finding.fix)) == []


@pytest.mark.parametrize(
    ("groups", "fix"),
    [("+ (1 | g)", {"formula": "y ~ x + z + (1 + z | g)"}), ("| g", {"cluster": "g"})],
)
def test_slopes_that_differ(groups, fix):
    fit = probreg.fit(f"y ~ x + z {groups}", world().assign(y=lambda d: d.y + d.u * d.z))
    first = fit.diagnose().findings.iloc[0]
    assert (first["kind"], first["fix"]) == ("heterogeneity", fix)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}], ids=["independent", "clustered"])
def test_sound_models_are_left_alone(options):
    alarms = 0
    for seed in range(100):
        data = world(200, seed).assign(x=lambda d: np.exp(d.z), w=lambda d: np.sin(d.g))
        data["y"] = data.x + data.w + data.e + data.u * bool(options)
        alarms += bool(probreg.fit("y ~ x + w", data, **options)._state.advised())
    assert alarms <= stats.binom.ppf(0.95, 100, 0.05)


def test_a_formula_is_edited_where_it_was_written():
    assert with_response("`a~b` ~ x | g", "log(`a~b`)") == "log(`a~b`) ~ x | g"
    assert with_factor("y ~ xx + x + (1 | g)", "x", "log(x)") == "y ~ xx + log(x) + (1 | g)"
    assert with_factor("y ~ . | g", "x", "log(x)") == "y ~ . - x + log(x) | g"
    assert without_factor("y ~ x + t + z | g", "t") == "y ~ x + z | g"
    assert without_factor("y ~ x + t * z", "t") == "y ~ x + t * z - t"
    assert with_absorbed("y ~ (1 | g) + x + (0 + x | h)", "g") == "y ~ 1 + x | g"
    assert with_absorbed("y ~ x | t", "a b") == "y ~ x | t + `a b`"
    assert with_random_slope("y ~ x + (1 | a/b)", ["a"], "x") == "y ~ x + (1 | a/b) + (0 + x | a)"


@pytest.mark.parametrize("source", ["frame", "file", "dask"])
def test_refit_brings_in_other_columns(source, tmp_path):
    data = world()
    data.to_csv(tmp_path / "rows.csv", index=False)
    given = {"frame": data, "file": tmp_path / "rows.csv", "dask": dd.from_pandas(data, 3)}[source]
    fit = probreg.fit("y ~ x", given, subset="t > 9").refit(formula="y ~ x + z")
    assert_allclose(fit.params, smf.ols("y ~ x + z", data[10:]).fit().params)


def test_refit_keeps_arrays_functions_and_a_later_covariance():
    data = world()
    weights = data.x.to_numpy().copy()
    fit = probreg.fit("y ~ half(x)", data, weights=weights, context={"half": lambda x: x / 2})
    reference = smf.wls("y ~ I(x / 2) + z", data, weights=data.x).fit(cov_type="HC1")
    weights[:] = 1
    data["z"] = 0.0
    assert_allclose(fit.with_cov("HC1").refit(formula="y ~ half(x) + z").bse, reference.bse)


def test_refit_says_why_it_cannot(tmp_path):
    fit = probreg.fit("y ~ x", world().assign(y=lambda d: d.y + d.x**2))
    fit.save(tmp_path / "model.json")
    for kept in (probreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert repr(kept) == repr(fit)
        with pytest.raises(ProbregError, match="saved or pickled"):
            kept.refit(cluster="g")
    with pytest.raises(ProbregError, match="Did you mean 'cluster'"):
        fit.refit(clusters="g")
