"""Ridge, lasso and elastic net against scikit-learn and their optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge, lars_path
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.estimators.penalised.homotopy import follow
from probreg.sklearn import FormulaRegressor


def simulate(rows, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)) + 1.5 * random.normal(size=(rows, 1))
    y = 5 + x[:, :3] @ [2, -1.5, 1] + 2 * random.normal(size=rows)
    x = (x + 10) * 10.0 ** random.integers(-3, 4, columns)
    return pd.DataFrame(x).add_prefix("x").assign(y=y), random.uniform(0.2, 3, rows)


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(200, 8), (30, 70), (40, 160)])
@pytest.mark.parametrize("weighted", [False, True])
def test_equal_to_scikit_learn_and_optimal_along_the_path(l1_ratio, shape, weighted):
    data, weights = simulate(*shape)
    weights = weights / weights.mean() if weighted else np.ones(len(data))
    fit = probreg.elastic_net("y ~ .", data, l1_ratio=l1_ratio, penalty=0.1, weights=7 * weights)
    scaler = StandardScaler().fit(data.iloc[:, :-1], sample_weight=weights)
    x = scaler.transform(data.iloc[:, :-1])
    theirs = (
        ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
        if l1_ratio
        else Ridge(0.1 * len(x))
    )
    theirs.fit(x, data.y, weights)
    assert_allclose(fit.params[1:] * scaler.scale_, theirs.coef_, atol=1e-8)
    assert_allclose(fit.predict(data), theirs.predict(x), atol=1e-8)
    for penalty, params in fit.path.iterrows():
        beta, residuals = (
            params[1:].to_numpy() * scaler.scale_,
            data.y - params.iloc[0] - data.iloc[:, :-1] @ params[1:],
        )
        pull = (weights * residuals) @ x / len(x) - penalty * (1 - l1_ratio) * beta
        assert abs(weights @ residuals) < 1e-8
        assert_allclose(pull[beta != 0], penalty * l1_ratio * np.sign(beta[beta != 0]), atol=1e-9)
        assert (abs(pull[beta == 0]) <= penalty * l1_ratio + 1e-9).all()


@pytest.mark.parametrize("function", [probreg.ridge, probreg.lasso])
@pytest.mark.parametrize("formula", ["totemp ~ .", "totemp ~ 0 + gnp + year"])
def test_penalty_zero_is_least_squares(root, function, formula):
    path = root / "examples/data/longley.csv"
    expected = probreg.fit(formula, path).params
    assert_allclose(function(formula, path, penalty=0).params, expected, 1e-12)
    assert_allclose(function(formula, path, penalty=1e-13).params, expected, 1e-6)


@pytest.mark.parametrize("function", [probreg.ridge, probreg.lasso, probreg.elastic_net])
def test_units_origin_and_blocks_change_nothing(function, block_rows):
    data, _ = simulate(100, 12)
    fit, moved = function("y ~ .", data), data.assign(y=data.y + 100, x0=1e6 * data.x0 + 1e9)
    block_rows(17)
    other = function("y ~ .", moved)
    assert_allclose(other.penalty, fit.penalty)
    assert_allclose(other.predict(moved), fit.predict(data) + 100)
    assert_allclose(other.cv, fit.cv, 1e-6)
    assert fit.cv.index.min() < fit.penalty < fit.cv.index.max()
    assert not hasattr(fit, "pvalues")


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_each_fold_is_scaled_and_fitted_without_its_own_rows(l1_ratio):
    data, _ = simulate(25, 4)
    fit = probreg.elastic_net("y ~ .", data, l1_ratio=l1_ratio, folds=25)
    for penalty in fit.cv.index[[20, 45]]:
        model = make_pipeline(
            StandardScaler(),
            ElasticNet(penalty, l1_ratio=1, tol=1e-12) if l1_ratio else Ridge(24 * penalty),
        )
        errors = -cross_val_score(
            model, data.iloc[:, :-1], data.y, cv=25, scoring="neg_mean_squared_error"
        )
        assert_allclose(fit.cv.loc[penalty], [errors.mean(), errors.std(ddof=1) / 5], 1e-8)


def test_the_one_standard_error_rule_and_the_seed():
    data, _ = simulate(100, 30)
    best, simple = (probreg.lasso("y ~ .", data, penalty=rule) for rule in ("cv", "1se"))
    assert (
        simple.penalty
        == best.cv.index[best.cv["mse"] <= best.cv.loc[best.penalty].sum()].max()
        > best.penalty
    )
    assert {"x0", "x2"} <= set(simple.selected)
    assert simple.effective_df == pytest.approx(len(simple.selected) + 1)
    assert not probreg.lasso("y ~ .", data, seed=1).cv.equals(best.cv)


def test_a_choice_at_the_edge_is_never_silent(line):
    with pytest.warns(ProbregWarning, match="smallest penalty, at the edge"):
        fit = probreg.ridge("I(2 * t + z) ~ t + z", line)
    assert_allclose(fit.params[1:], [2, 1], 1e-6)


def test_constant_and_repeated_columns(line):
    data = line.assign(one=0.1, twin=line.t)
    assert_allclose(
        probreg.lasso("y ~ t + one + twin", data, penalty=0.1).predict(data),
        probreg.lasso("y ~ t", data, penalty=0.1).predict(data),
    )
    assert probreg.ridge("y ~ t + one", data, penalty=0.1).params["one"] == 0
    with pytest.raises(ProbregError, match="keep the intercept"):
        probreg.ridge("y ~ 0 + one + t", data, penalty=0.1)


@pytest.mark.parametrize(
    "options", [{"penalty": -1}, {"penalty": "aic"}, {"folds": 1}, {"folds": 61}, {"l1_ratio": 2}]
)
def test_bad_arguments(line, options):
    with pytest.raises(ProbregError, match=next(iter(options))):
        probreg.elastic_net("y ~ t", line, **options)


def test_the_regressor_serves_scikit_learn(sample):
    x, y = sample[["x", "z", "g"]], sample.y
    model = FormulaRegressor("y ~ bs(x, df=4) + z + g")
    assert_allclose(
        model.fit(x, y, sample.w).predict(x),
        probreg.fit(model.formula, sample, weights="w").fittedvalues,
    )
    search = GridSearchCV(
        model, {"formula": ["y ~ z", "~ x + z + g"], "penalty": [0.01, 10]}, cv=3
    ).fit(x, y)
    assert search.best_params_ == {"formula": "~ x + z + g", "penalty": 0.01}
    piped = make_pipeline(StandardScaler(), FormulaRegressor("y ~ x0 + x1")).fit(x[["x", "z"]], y)
    assert_allclose(piped.score(x[["x", "z"]], y), probreg.fit("y ~ x + z", sample).rsquared)
    with pytest.raises(ProbregError, match="different scales"):
        FormulaRegressor("log(y) ~ x").fit(x, y)
    with pytest.raises(ProbregError, match="that is not y"):
        FormulaRegressor("y ~ .").fit(sample[["x", "y"]], sample.v)
    assert "y" in FormulaRegressor().fit(sample[["x", "y"]], sample.v).result_.params
    assert_allclose(cross_val_score(model, sample, cv=3), cross_val_score(model, x, y, cv=3))


def test_a_lasso_that_runs_out_of_steps_is_an_error(sample, monkeypatch):
    monkeypatch.setattr("probreg.estimators.penalised.active_set.STEPS_PER_COLUMN", 0)
    with pytest.raises(ProbregError, match="did not converge"):
        probreg.lasso("y ~ x + z", sample, penalty=0.1)


@pytest.mark.parametrize("start", [0, 12])
def test_the_homotopy_needs_no_mending(start):
    """The active-set method would hide its faults, at a cost in time."""
    penalties = np.geomspace(2, 1e-3, 30)
    grams, expected = [], []
    for seed in range(3):
        random = np.random.default_rng(seed)
        x = random.normal(size=(200, 140)) + 2 * random.normal(size=(200, 1))
        both = np.column_stack([x, x @ random.normal(size=140) / 4 + random.normal(size=200)])
        grams.append(both.T @ both / 200)
        kinks, _, path = lars_path(x, both[:, -1], method="lasso", max_iter=2000)
        expected.append([np.interp(-penalties, -kinks, column) for column in path])
    expected = np.array(expected).mT.round(12)
    assert (np.diff(1 * (expected != 0), axis=1) < 0).any()  # some columns leave
    signs = np.sign(expected[:, start]) * bool(start)
    with np.errstate(all="ignore"):
        betas = follow(grams, signs, np.tile(penalties[start + 1 :], (3, 1)))
    assert_allclose(betas, expected[:, start + 1 :], atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*at the edge")
@pytest.mark.parametrize("shape", [(12, 3), (12, 60)])
@pytest.mark.parametrize("trouble", ["none", "a wild value", "a lone dummy", "a twin"])
def test_held_out_errors_on_awkward_columns(shape, trouble):
    data, _ = simulate(*shape)
    first = np.arange(len(data)) == 0
    column = {
        "none": data.x1**2,
        "a wild value": np.where(first, 1e9, data.y + np.sin(data.index)),
        "a lone dummy": first * 1.0,
        "a twin": -3 * data.x0,
    }
    data.insert(0, "awkward", column[trouble])
    fit = probreg.lasso("y ~ .", data, folds=12, penalty="1se")
    for penalty in fit.cv.index[[10, 40]]:
        lasso = ElasticNet(penalty, l1_ratio=1, tol=1e-14, max_iter=10**6)
        model = make_pipeline(StandardScaler(), lasso)
        scores = cross_val_score(
            model, data.iloc[:, :-1], data.y, cv=12, scoring="neg_mean_squared_error"
        )
        assert_allclose(fit.cv.loc[penalty, "mse"], -scores.mean(), 1e-7)
