"""`evaluate` against refits that are really made, with dense matrices."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning

FIGURES = ["rmse", "mae", "rsquared", "log_score", "coverage", "nobs"]
ALPHA = 0.3  # so that many rows lie near the limits
pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


def simulated(seed, firms=12, years=10):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    size = len(firm)
    data = pd.DataFrame({"firm": firm, "year": year, "state": firm // 2, "t": np.arange(size)})
    data["x"], data["z"], data["junk"] = random.normal(size=(3, size))
    data["g"] = random.choice(list("abc"), size)
    data["w"], data["f"] = random.uniform(0.5, 3, size), random.integers(1, 4, size)
    noise = random.normal(size=size + 1)
    effects = random.normal(size=(2, firms))[:, firm]
    data["y"] = 20 + data.x + data.z / 2 + effects[0] + effects[1] * data.x + np.sin(2 * year)
    data["y"] += noise[1:] + 0.7 * noise[:-1]
    return data


DATA = simulated(1).sample(frac=1, random_state=0).reset_index(drop=True)
NEW = simulated(2)
EYE = np.eye(len(DATA))
ROWS = np.arange(len(DATA))


class Rows(NamedTuple):
    """Each row's Student-t prediction. The mean is NaN if there is none."""

    mean: np.ndarray
    sd: np.ndarray
    df: np.ndarray


def figures(y, rows, alpha=ALPHA):
    is_scored = np.isfinite(rows.mean)
    y, mean, sd, df = (np.asarray(values)[is_scored] for values in (y, *rows))
    errors = y - mean
    return [
        np.sqrt(np.mean(errors**2)),
        np.mean(np.abs(errors)),
        1 - np.mean(errors**2) / np.var(y),
        stats.t.logpdf(y, df, mean, sd).mean(),
        np.mean(np.abs(errors) <= sd * stats.t.isf(alpha / 2, df)),
        len(y),
    ]


def refitted(terms, folds, errors=EYE, effects=0 * EYE, scale=None, y=DATA.y, is_ml=False):
    """Predict each fold by GLS and BLUP on the others. Covariances are over σ²."""
    x, y = np.asarray(patsy.dmatrix(terms, DATA)), np.asarray(y)
    mean, sd, df = np.empty((3, len(y)))
    for fold in np.unique(folds):
        out, kept = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        precision = np.linalg.inv((errors + effects)[np.ix_(kept, kept)])
        gram = x[kept].T @ precision @ x[kept]
        bread = np.linalg.pinv(gram, 1e-10, hermitian=True)
        coef = bread @ x[kept].T @ precision @ y[kept]
        residuals = y[kept] - x[kept] @ coef
        shared = effects[np.ix_(out, kept)]
        gain = shared @ precision
        left = x[out] - gain @ x[kept]
        covariance = (errors + effects)[np.ix_(out, out)] - gain @ shared.T + left @ bread @ left.T
        df[out] = len(kept) - np.linalg.matrix_rank(x[kept])
        variance = scale or residuals @ precision @ residuals / (len(kept) if is_ml else df[out])
        is_estimable = np.abs(x[out] - x[out] @ bread @ gram).max(axis=1) < 1e-6
        mean[out] = np.where(is_estimable, x[out] @ coef + gain @ residuals, np.nan)
        sd[out] = np.sqrt(variance * covariance.diagonal())
    return Rows(mean, sd, df)


def same(column):
    return 1.0 * np.equal.outer(*[DATA[column].to_numpy()] * 2)


def assert_figures(fit, rows, y=DATA.y, rtol=1e-7):
    scores = fit.evaluate(alpha=ALPHA)
    assert list(scores.index) == FIGURES
    assert_allclose(scores, figures(y, rows), rtol=rtol)


UNITS = {
    "rows": ({}, ROWS),
    "clusters": ({"cluster": "state"}, DATA.state),
    "stretches": ({"time": "t"}, DATA.t // 12),
}
by_unit = pytest.mark.parametrize(("options", "folds"), UNITS.values(), ids=UNITS)


@pytest.mark.parametrize(
    ("options", "folds", "left_out"),
    [
        ({}, ROWS, "row"),
        ({"cov_type": "robust"}, ROWS, "row"),
        ({"cluster": "firm"}, DATA.firm, "cluster"),
        ({"cluster": ["firm", "year"], "cov_type": "cluster"}, DATA.year, "cluster"),
        ({"cov_type": "HAC"}, ROWS // 12, "stretch"),
        ({"cov_type": "HAC", "time": "t"}, DATA.t // 12, "stretch"),
        ({"time": "year", "panel": "firm"}, DATA.year, "stretch"),
    ],
)
def test_the_errors_say_what_is_left_out(options, folds, left_out):
    fit = probreg.fit("y ~ x + g", DATA, **options)
    assert_figures(fit, refitted("x + g", folds))
    assert fit.evaluate().attrs["left_out"] == left_out


def test_with_cov_changes_what_is_left_out():
    fit = probreg.fit("y ~ x", DATA, cluster="firm")
    assert_figures(fit.with_cov("classical"), refitted("x", ROWS))
    assert_figures(fit.with_cov("HAC", time="t"), refitted("x", DATA.t // 12))
    assert_figures(fit.with_cov(cluster="year"), refitted("x", DATA.year))


@by_unit
def test_precision_weights_enter_each_variance_and_no_average(options, folds):
    relative = probreg.fit("y ~ x + g", DATA, weights="w", **options)
    assert_figures(relative, refitted("x + g", folds, np.diag(1 / DATA.w)))
    known = probreg.fit("y ~ x + g", DATA, weights="w", weight_type="known", **options)
    rows = refitted("x + g", folds, np.diag(1 / DATA.w), scale=1)
    assert_figures(known, rows._replace(df=rows.df * np.inf))


@by_unit
def test_a_variance_model_is_held(options, folds):
    fit = probreg.fit("y ~ x + g", DATA, variance="~ z", **options)
    variances = np.exp(fit.variance_model.params["z"] * DATA.z)
    rows = refitted("x + g", folds, np.diag(variances))
    assert_allclose(fit.evaluate(), figures(DATA.y, rows, 0.05), rtol=1e-7)


def test_empirical_limits_are_held_and_said_to_flatter():
    data = DATA.assign(y=np.exp(DATA.y / 2))
    fit = probreg.fit("y ~ x", data, variance="~ z")
    scores = fit.evaluate(alpha=ALPHA)
    assert scores["coverage"] == pytest.approx(1 - ALPHA, abs=0.02)
    assert probreg.fit("y ~ x", data).evaluate(alpha=ALPHA)["coverage"] > 0.8
    assert "flatters the coverage" in scores.attrs["note"]


@by_unit
def test_a_resistant_fit_holds_its_weights_and_scale(options, folds):
    y = DATA.y + 30 * (ROWS % 25 == 0)
    fit = probreg.fit("y ~ x + g", DATA.assign(y=y), resistant=True, **options)
    assert (fit.row_weights == 0).sum() >= 5
    variances = 1 / fit.row_weights.to_numpy().clip(1e-14)
    rows = refitted("x + g", folds, np.diag(variances), scale=fit.sigma**2, y=y)
    x = np.asarray(patsy.dmatrix("x + g", DATA))
    of_mean = [
        row @ np.linalg.solve((x.T * np.asarray(folds != fold) / variances) @ x, row)
        for row, fold in zip(x, folds, strict=True)
    ]
    rows = rows._replace(sd=fit.sigma * np.sqrt(1 + np.array(of_mean)))
    assert_allclose(fit.evaluate(), figures(y, rows, 0.05), rtol=1e-6)


@pytest.mark.parametrize(
    ("absorbed", "options", "folds"),
    [
        ("firm", {}, ROWS),
        ("firm + year", {}, ROWS),
        ("year", {"cluster": "firm"}, DATA.firm),
        ("firm", {"time": "year"}, DATA.year),
        ("firm + year", {"time": "t"}, DATA.t // 12),  # which loses some firms whole
    ],
)
def test_absorbed_effects_are_refitted(absorbed, options, folds):
    fit = probreg.fit(f"y ~ x + g | {absorbed}", DATA, weights="w", **options)
    dummies = " + ".join(f"C({name})" for name in absorbed.split(" + "))
    rows = refitted(f"x + g + {dummies}", folds, np.diag(1 / DATA.w))
    assert_figures(fit, rows)
    assert_figures(fit.refit(formula=f"y ~ x + g + {dummies}"), rows)
    assert fit.evaluate().attrs["unpredicted"] == np.isnan(rows.mean).sum()


def test_clusters_that_hold_their_absorbed_levels_are_refused():
    with pytest.raises(ProbregError, match=r"whole clusters of state.*absorbed level.*random"):
        probreg.fit("y ~ x | firm", DATA, cluster="state").evaluate()


def of_effects(fit, *names):
    total = 0
    for name in names:
        covariance = fit.group_cov(name)
        z = DATA.assign(Intercept=1)[covariance.index].to_numpy()
        total += same(name) * (z @ covariance.to_numpy() @ z.T)
    return total / fit.sigma**2


@pytest.mark.parametrize(
    ("groups", "options", "folds"),
    [
        ("(1 + x | firm)", {}, ROWS),
        ("(1 + x | firm)", {"cov_type": "robust"}, ROWS),
        ("(1 + x | firm)", {"cluster": "firm"}, DATA.firm),
        ("(1 | firm)", {"cluster": "state", "reml": False}, DATA.state),
        ("(1 | firm) + (1 | year)", {}, ROWS),
        ("(1 + x | firm) + (1 | year)", {"time": "t"}, DATA.t // 12),
    ],
)
def test_random_effects_are_predicted_from_the_rest(groups, options, folds):
    fit = probreg.fit(f"y ~ x + g + {groups}", DATA, weights="w", **options)
    effects = of_effects(fit, *(name for name in ("firm", "year") if name in groups))
    rows = refitted("x + g", folds, np.diag(1 / DATA.w), effects, is_ml="reml" in options)
    assert_figures(fit, rows)


def test_a_study_is_predicted_from_the_other_studies():
    fit = probreg.fit("y ~ x + (1 | t)", DATA, weights="w", weight_type="known")
    effects = fit.group_cov().iloc[0, 0] * EYE
    rows = refitted("x", ROWS, np.diag(1 / DATA.w), effects, scale=1)
    assert_figures(fit, rows._replace(df=rows.df * np.inf))


@by_unit
def test_aliased_columns_and_sparse_dummies(options, folds):
    terms = "x + I(2 * x) + C(t % 40)"
    fit = probreg.fit(f"y ~ {terms}", DATA, **options)
    assert fit._estimate.whitener.is_deferred
    assert_figures(fit, refitted(terms, folds))


def gaps(column):
    return np.abs(np.subtract.outer(*[DATA[column].to_numpy()] * 2))


@pytest.mark.parametrize("groups", ["", "+ (1 | firm)", "+ (1 | state)"])
def test_a_panel_of_correlated_errors_leaves_out_its_units(groups):
    fit = probreg.fit(
        f"y ~ x {groups}", DATA, correlation="ar1", time="year", panel="firm", weights="w"
    )
    rho = fit.error_table().loc["rho", "estimate"]
    errors = same("firm") * rho ** gaps("year") / np.sqrt(np.outer(DATA.w, DATA.w))
    effects = of_effects(fit, groups[7:-1]) if groups else 0 * EYE
    assert_figures(fit, refitted("x", DATA.firm, errors, effects))


def test_one_series_closes_up_around_each_stretch():
    fit = probreg.fit("y ~ x", DATA, correlation="ar1", time="t")
    rho = fit.error_table().loc["rho", "estimate"]
    assert_figures(fit, refitted("x", DATA.t // 12, rho ** gaps("t")))


def test_an_unstructured_covariance_is_held():
    unit, visit = np.divmod(DATA.t.to_numpy(), 3)
    data = DATA.assign(unit=unit, visit=visit)
    fit = probreg.fit("y ~ x", data, correlation="unstructured", time="visit", panel="unit")
    errors = np.equal.outer(unit, unit) * fit.error_cov().to_numpy()[np.ix_(visit, visit)]
    assert_figures(fit, refitted("x", unit, errors))


@by_unit
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("intercept", [1, 0])
def test_a_penalty_is_held_with_its_active_set(options, folds, l1_ratio, intercept):
    data = DATA.assign(y=DATA.y - 19)
    formula = f"y ~ {intercept} + x + z + junk"
    fit = probreg.elastic_net(formula, data, l1_ratio=l1_ratio, penalty=0.3, weights="w", **options)
    params = fit.params[fit.params != 0]
    assert l1_ratio < 1 or "junk" not in params
    x, y, w = data.assign(Intercept=1)[params.index].to_numpy(), data.y, data.w.to_numpy()
    sds = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    ridge = np.diag(w.sum() * 0.3 * (1 - l1_ratio) * sds**2)
    pull = w.sum() * 0.3 * l1_ratio * sds * np.sign(params.to_numpy())

    def solved(weights):
        return np.linalg.solve((x.T * weights) @ x + ridge, (x.T * weights) @ y - pull)

    assert_allclose(solved(w), params)
    mean = [row @ solved(w * np.asarray(folds != fold)) for row, fold in zip(x, folds, strict=True)]
    unknown = np.full(len(y), np.nan)
    scores = fit.evaluate()
    expected = pd.Series(figures(y, Rows(np.array(mean), unknown, unknown)), FIGURES)
    assert_allclose(scores.dropna(), expected.drop(["log_score", "coverage"]), rtol=1e-8)
    assert list(scores.attrs["reasons"]) == ["log_score", "coverage"]
    assert "flatters" in scores.attrs["note"]


def test_ridge_with_more_columns_than_rows():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(15, 40)), random.normal(size=15)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    x = np.column_stack([np.ones(15), x / x.std(axis=0)])
    ridge = 15 * 0.2 * np.diag(np.arange(41) > 0)
    errors = [
        y[i] - x[i] @ np.linalg.solve(x.T @ x - np.outer(x[i], x[i]) + ridge, y @ x - y[i] * x[i])
        for i in range(15)
    ]
    scores = probreg.ridge("y ~ .", data, penalty=0.2).evaluate()
    assert_allclose(scores["mae"], np.abs(errors).mean())


def test_a_descent_is_least_squares_once_it_has_converged():
    scores = probreg.gradient_descent("y ~ x + g", DATA).evaluate()
    assert_allclose(scores[:3], figures(DATA.y, refitted("x + g", ROWS))[:3], rtol=1e-6)
    short = probreg.gradient_descent("y ~ x + g", DATA, learning_rate=0.01, epochs=3)
    with pytest.raises(ProbregError, match="stopped short"):
        short.evaluate()
    assert_allclose(short.evaluate(NEW)["mae"], np.abs(NEW.y - short.predict(NEW)).mean())


def test_several_responses_have_a_column_each():
    table = probreg.fit("y + z ~ x", DATA, cluster="firm").evaluate(alpha=ALPHA)
    for name in "yz":
        assert_allclose(table[name], figures(DATA[name], refitted("x", DATA.firm, y=DATA[name])))
    assert table.attrs["left_out"] == {"y": "cluster", "z": "cluster"}


def test_a_row_of_leverage_one_is_counted_and_not_scored():
    fit = probreg.fit("y ~ x + I(t == 7)", DATA)
    with pytest.warns(ProbregWarning, match="omit 1 row .* leverage of 1"):
        assert fit.evaluate()["nobs"] == len(DATA) - 1
    assert_figures(fit, refitted("x + I(t == 7)", ROWS))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("y ~ x + g", {"cluster": "firm"}),
        ("y ~ x", {"variance": "~ z"}),
        ("y ~ x | firm", {}),
        ("y ~ x | year", {"cluster": "firm"}),
        ("y ~ x + (1 | firm)", {}),
        ("y ~ x + (1 | firm)", {"cluster": "firm"}),
    ],
)
def test_frequencies_give_the_figures_of_the_repeated_rows(formula, options):
    counted = probreg.fit(formula, DATA, weights="f", weight_type="frequency", **options)
    repeated = probreg.fit(formula, DATA.loc[DATA.index.repeat(DATA.f)], **options)
    assert_allclose(counted.evaluate(), repeated.evaluate(), rtol=1e-6)
    expected = repeated.evaluate(NEW.loc[NEW.index.repeat(NEW.f)])
    assert_allclose(counted.evaluate(NEW), expected, rtol=1e-6)
    assert_allclose(counted.evaluate(NEW.drop(columns="f"), weights=NEW.f), expected, rtol=1e-6)
    assert_allclose(counted.evaluate(NEW.drop(columns="f")), repeated.evaluate(NEW), rtol=1e-6)


def test_new_rows_against_statsmodels():
    results = smf.wls("y ~ x + g", DATA, weights=DATA.w).fit()
    predicted = results.get_prediction(NEW, weights=NEW.w)
    rows = Rows(predicted.predicted_mean, predicted.se_obs, np.full(len(NEW), results.df_resid))
    fit = probreg.fit("y ~ x + g", DATA, weights="w")
    assert_allclose(fit.evaluate(NEW, ALPHA), figures(NEW.y, rows))
    assert_allclose(fit.evaluate(NEW.drop(columns="w"), ALPHA, weights=NEW.w), figures(NEW.y, rows))


@pytest.mark.parametrize("scale", ["model", "original"])
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x", {"cluster": "firm"}),
        ("x", {"variance": "~ z"}),
        ("x", {"resistant": True}),
        ("x | firm", {}),
        ("x + (1 | t:firm)", {"weights": "w", "weight_type": "known"}),
        ("x + (1 + x | firm)", {}),
        ("x + lag(y)", {"time": "year", "panel": "firm", "correlation": "ar1"}),
    ],
)
def test_new_rows_are_scored_as_predict_gives_them(terms, options, scale):
    fit = probreg.fit(f"log(y) ~ {terms}", DATA, **options)
    table = fit.predict(NEW, "observation", ALPHA, scale=scale).dropna()
    y = (NEW.y if scale == "original" else np.log(NEW.y))[table.index]
    scores = fit.evaluate(NEW, ALPHA, scale=scale)
    assert_allclose(scores["rmse"], np.sqrt(np.mean((y - table["mean"]) ** 2)))
    assert_allclose(scores["coverage"], y.between(table["lower"], table["upper"]).mean())
    assert (scores["nobs"], scores.attrs["missing"]) == (len(y), len(NEW) - len(y))


def test_new_rows_that_lack_something_are_dropped_and_counted():
    fit = probreg.fit("y ~ x", DATA, weights="w", variance="~ z")
    new = NEW.copy()
    for row, column in enumerate("yxwz"):
        new.loc[row, column] = np.nan
    new.loc[4, "w"] = 0
    scores = fit.evaluate(new)
    assert_allclose(scores, fit.evaluate(NEW[5:]))
    assert scores.attrs["missing"] == 5


@pytest.mark.parametrize("new", [None, NEW], ids=["own", "new"])
@pytest.mark.parametrize(
    ("response", "slope"),
    [
        ("log(y)", lambda y: 1 / y),
        ("log10(y / 3 + 2)", lambda y: 1 / (y + 6) / np.log(10)),
        ("log1p(y)", lambda y: 1 / (1 + y)),
        ("sqrt(2 * y)", lambda y: 1 / np.sqrt(2 * y)),
    ],
)
def test_the_original_scale_adds_the_jacobian(response, slope, new):
    fit = probreg.fit(f"{response} ~ x", DATA)
    modelled, original = fit.evaluate(new), fit.evaluate(new, scale="original")
    jacobian = np.log(slope((DATA if new is None else new).y)).mean()
    assert_allclose(original["log_score"], modelled["log_score"] + jacobian)
    assert (original["coverage"], original.name) == (modelled["coverage"], "y")


@pytest.mark.parametrize(
    ("terms", "options", "column"),
    [("x", {}, "t"), ("x | firm", {}, "t"), ("x + (1 | firm)", {"cluster": "firm"}, "firm")],
)
def test_the_original_scale_is_near_whole_refits(terms, options, column):
    data = DATA.assign(y=np.exp(DATA.y / 4))
    fit = probreg.fit(f"log(y) ~ {terms}", data, **options)
    parts = [
        fit.refit(subset=f"{column} != {key}", cluster=None).predict(held, scale="original")
        for key, held in data.groupby(column)
    ]
    errors = data.y - pd.concat(parts)
    assert_allclose(fit.evaluate(scale="original")["mae"], errors.abs().mean(), rtol=0.01)


def test_each_nan_has_its_reason():
    def reasons(formula, data, new=None, **options):
        scores = probreg.fit(formula, data).evaluate(new, **options)
        assert list(scores.attrs["reasons"]) == list(scores.index[scores.isna()])
        return scores.attrs["reasons"]

    assert "the same" in reasons("y ~ x", DATA, NEW[:1])["rsquared"]
    assert "no residual variance" in reasons("y ~ x", DATA[:3])["coverage"]
    assert "no residual variance" in reasons("y ~ x", DATA.assign(y=2))["log_score"]
    assert "zero" in reasons("sqrt(year) ~ x", DATA, scale="original")["log_score"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": 2}, "between 0 and 1"),
        ({"scale": "raw"}, "original"),
        ({"weights": "w"}, "belongs to new rows"),
        ({"new": NEW.drop(columns="y")}, "no column 'y'"),
        ({"new": NEW[:0]}, "No new row"),
        ({"new": NEW.assign(y=np.nan)}, "No new row"),
        ({"new": NEW.assign(y=np.inf)}, "infinite"),
        ({"new": NEW.assign(y=-1)}, "undefined"),
        ({"new": NEW.assign(y="high")}, "needs numbers"),
        ({"new": NEW.assign(f=0.5)}, "whole numbers"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("log(y) ~ x", DATA, weights="f", weight_type="frequency").evaluate(**arguments)


@pytest.mark.parametrize("method", [probreg.fit, probreg.lasso, probreg.gradient_descent])
def test_a_saved_model_scores_new_rows_alone(method, tmp_path):
    live = method("log(y) ~ x + g", DATA)
    live.save(tmp_path / "model.json")
    saved = probreg.load(tmp_path / "model.json")
    assert_allclose(saved.evaluate(NEW, scale="original"), live.evaluate(NEW, scale="original"))
    assert_allclose(pickle.loads(pickle.dumps(live)).evaluate(), live.evaluate())
    with pytest.raises(ProbregError, match="saved model holds none"):
        saved.evaluate()


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + g", {}),
        ("x + g", {"cluster": "firm"}),
        ("x + g", {"cov_type": "HAC", "lags": 2}),
        ("x + (1 | firm)", {"time": "year"}),
    ],
)
def test_blocks_files_and_dask_change_nothing(terms, options, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    data = DATA.assign(x=DATA.x.mask(ROWS % 17 == 0))
    whole = probreg.fit(f"y ~ {terms}", data, **options)
    data.to_parquet(tmp_path / "rows.parquet")
    for source in tmp_path / "rows.parquet", dd.from_pandas(data, npartitions=3):
        assert_allclose(probreg.fit(f"y ~ {terms}", source, **options).evaluate(), whole.evaluate())
        assert_allclose(whole.evaluate(source), whole.evaluate(data))


@by_unit
def test_units_origin_order_and_the_weights_scale(options, folds):
    scores = probreg.fit("y ~ x + g", DATA, weights="w", **options).evaluate()
    moved = DATA.assign(y=1e6 + 100 * DATA.y, x=1e7 - DATA.x, w=DATA.w * 1e5)[::-1]
    expected = scores * [100, 100, 1, 1, 1, 1] - np.log([1, 1, 1, 100, 1, 1])
    assert_allclose(probreg.fit("y ~ x + g", moved, weights="w", **options).evaluate(), expected)


def test_past_the_limit_clusters_share_folds(monkeypatch):
    monkeypatch.setattr("probreg.inference.evaluation.deletion.MOST_FOLDS", 4)
    scores = probreg.fit("y ~ x", DATA, cluster="firm").evaluate()
    assert "whole clusters of firm, in 4 folds" in scores.attrs["note"]
    assert scores["nobs"] == len(DATA)
