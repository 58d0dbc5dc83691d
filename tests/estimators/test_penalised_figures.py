"""Effective df and cross-validation of penalised fits, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import ElasticNet
from sklearn.preprocessing import StandardScaler

import probreg

COLUMNS = list("abcde")
FORMULA = "y ~ a + b + c + d + e"


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x = random.normal(size=(24, 5)) + random.normal(size=(24, 1))
    data = pd.DataFrame(x * [1, 10, 0.1, 5, 2], columns=COLUMNS)
    data["w"] = random.uniform(0.5, 2, 24)
    return data.assign(y=2 * x[:, 0] - x[:, 1] + 1.5 * random.normal(size=24))


def ridge_path(data, penalties, new):
    """Predict one new row at each penalty, by the normal equations on scaled columns."""
    scaler = StandardScaler().fit(data[COLUMNS].to_numpy(), sample_weight=data.w)
    x = scaler.transform(data[COLUMNS].to_numpy())
    shares = (data.w / data.w.sum()).to_numpy()
    systems = (x.T * shares) @ x + np.multiply.outer(penalties, np.eye(5))
    slopes = np.linalg.solve(systems, (x.T * shares) @ data.y.to_numpy())
    return shares @ data.y + slopes @ scaler.transform([new[COLUMNS]])[0]


def held_out_losses(data, penalties):
    """Give each row's squared error when it is left out, as rows by penalties."""
    predictions = [
        ridge_path(data.drop(index=label), penalties, row) for label, row in data.iterrows()
    ]
    return np.square(data[["y"]].to_numpy() - predictions)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_effective_df_is_how_much_the_fit_follows_its_own_response(data, l1_ratio, weights):
    fit = probreg.elastic_net(FORMULA, data, l1_ratio=l1_ratio, penalty=0.3, weights=weights)
    w = data.w.to_numpy() if weights else np.ones(24)
    x = StandardScaler().fit_transform(data[COLUMNS], sample_weight=w)
    kept = np.ones(5, bool)
    if l1_ratio:
        kept = ElasticNet(0.3, l1_ratio=l1_ratio, tol=1e-12).fit(x, data.y, w).coef_ != 0
    design = np.c_[np.ones(24), x[:, kept]]
    ridge = w.sum() * 0.3 * (1 - l1_ratio) * np.diag([0, *np.ones(kept.sum())])
    hat = design @ np.linalg.solve((design.T * w) @ design + ridge, design.T * w)
    assert fit.selected == list(np.compress(kept, COLUMNS))
    assert_allclose(fit.effective_df, hat.trace())


def test_the_whole_validation_curve_and_both_rules(data):
    data["w"] = 1.0
    best = probreg.ridge(FORMULA, data, folds=24)
    simple = probreg.ridge(FORMULA, data, folds=24, penalty="1se")
    penalties = best.cv.index.to_numpy()
    losses = held_out_losses(data, penalties)
    mse = losses.mean(axis=0)
    errors = stats.sem(losses)
    assert_allclose(best.cv["mse"], mse)
    assert_allclose(best.cv["std_error"], errors)
    assert best.penalty == penalties[mse.argmin()]
    assert simple.penalty == penalties[mse <= mse.min() + errors[mse.argmin()]].max()
    assert_allclose(simple.predict(data[:1]), ridge_path(data, [simple.penalty], data.loc[0]))


def test_weights_count_in_the_validation_error_as_in_glmnet(data):
    cv = probreg.ridge(FORMULA, data, folds=24, weights="w").cv
    losses = held_out_losses(data, cv.index.to_numpy())
    mse = np.average(losses, axis=0, weights=data.w)
    variance = np.average((losses - mse) ** 2, axis=0, weights=data.w)
    assert_allclose(cv["mse"], mse)
    assert_allclose(cv["std_error"], np.sqrt(variance / 23))


def test_the_lasso_path_starts_where_the_first_slope_enters(data):
    path = probreg.lasso(FORMULA, data, penalty=0.1).path
    covariances = stats.zscore(data[COLUMNS].to_numpy()).T @ data.y / 24
    assert_allclose(path.index[0], np.abs(covariances).max())
    assert_allclose(path.iloc[0], [data.y.mean(), 0, 0, 0, 0, 0], atol=1e-9)
