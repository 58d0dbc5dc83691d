"""The likelihoods behind the findings, against statsmodels, SciPy and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import dmatrix
from scipy import linalg, stats
from statsmodels.stats.anova import anova_lm

import probreg
from probreg.diagnostics.causes.criterion import own_variance_gain, shape_gain
from probreg.diagnostics.causes.dependence import Effect
from probreg.diagnostics.causes.layout import declared_order
from probreg.diagnostics.causes.mean import _splines
from probreg.diagnostics.causes.series import Autoregression

ROWS = 60


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(ROWS, 3)), columns=["x", "e", "u"])
    return data.assign(g=np.arange(ROWS) // 5, y=data.x + data.e)


def model_of(formula, data):
    return probreg.fit(formula, data)._state.diagnosis._examination._model


def reml_gain(data, covariance):
    """Give the restricted log-likelihood of y ~ x under a covariance, less that under none."""

    def llf(matrix):
        fit = smf.gls("y ~ x", data, sigma=matrix).fit()
        information = fit.model.wexog.T @ fit.model.wexog
        log_dets = np.linalg.slogdet(matrix)[1] + np.linalg.slogdet(information)[1]
        return -(fit.df_resid * np.log(fit.ssr) + log_dets) / 2

    return llf(covariance) - llf(np.eye(ROWS))


def test_ar1_errors_gain_the_greatest_restricted_likelihood(data):
    data["y"] = data.x + data.e.ewm(alpha=0.3).mean()
    model = model_of("y ~ x", data)
    found = Autoregression.fitted(model, declared_order(model.sample))
    rhos = np.arange(0.4, 0.7, 0.002)
    gains = [reml_gain(data, linalg.toeplitz(rho ** np.arange(ROWS))) for rho in rhos]
    assert_allclose([found.rho, found.gain], [rhos[np.argmax(gains)], max(gains)], atol=0.01)
    root = found.whiten(np.eye(ROWS))
    precision = np.linalg.inv(linalg.toeplitz(found.rho ** np.arange(ROWS))) * (1 - found.rho**2)
    assert_allclose(root @ root.T, precision, atol=1e-12)


def test_a_random_effect_gains_the_greatest_restricted_likelihood(data):
    data["y"] += 2 * data.u.to_numpy()[data.g]
    model = model_of("y ~ x", data)
    found = Effect.of(model, data.g.to_numpy(), np.ones(ROWS)).fitted(model)
    peer = smf.mixedlm("y ~ x", data, groups="g").fit()
    ratio = peer.cov_re.iloc[0, 0] / peer.scale
    shared = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())
    expected = [ratio, reml_gain(data, np.eye(ROWS) + ratio * shared)]
    assert_allclose([found.ratio, found.gain], expected, rtol=0.01)
    root = found.whiten(np.eye(ROWS))
    assert_allclose(root @ root.T, np.linalg.inv(np.eye(ROWS) + found.ratio * shared), atol=1e-12)


def test_a_row_gains_the_likelihood_of_a_variance_of_its_own(data):
    data.loc[3, "y"] += 10
    model = model_of("y ~ x", data)
    is_row = np.arange(ROWS) == 3
    gains = [reml_gain(data, np.diag(1 + size * is_row)) for size in np.geomspace(20, 500, 60)]
    found = own_variance_gain(model, *model.explained(is_row[None] * 1.0))
    assert found == pytest.approx(max(gains), abs=0.001)


@pytest.mark.parametrize("shape", [stats.norm(), stats.johnsonsu(0, 1), stats.lognorm(0.5)])
def test_a_shape_gains_its_distance_from_the_normal(shape):
    rows = 20_000
    errors = shape.ppf((np.arange(rows) + 0.5) / rows)
    distance = (
        shape.logpdf(errors).mean() - stats.norm(*stats.norm.fit(errors)).logpdf(errors).mean()
    )
    assert shape_gain(errors, rows) / rows == pytest.approx(distance, abs=0.003)


def test_the_splines_that_are_tried_are_those_of_the_fix(data):
    model = model_of("y ~ x", data)
    bases = list(_splines(model, model.predictors["x"]))
    assert [len(basis) for basis in bases] == [3, 5]
    for basis in bases:
        theirs = dmatrix(f"cr(x, df={len(basis)}, constraints='center')", data)
        ours = np.column_stack([np.ones(ROWS), basis.T])
        assert linalg.subspace_angles(np.asarray(theirs), ours).max() < 1e-7


@pytest.mark.parametrize("groups", ["", "| h"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_lack_of_fit_is_the_f_test_against_a_mean_for_each_cell(data, weights, groups):
    data = data.assign(x=data.g % 6, h=data.g // 6, w=np.exp(data.u))
    given = data.w if weights else 1
    extra, cells = ("+ C(h)", "C(g)") if groups else ("", "C(x)")
    line, means = (smf.wls(f"y ~ {f}", data, weights=given).fit() for f in (f"x {extra}", cells))
    expected = anova_lm(line, means).loc[1, ["F", "df_diff", "df_resid", "Pr(>F)"]]
    table = probreg.fit(f"y ~ x {groups}", data, weights=weights).diagnose().table
    found = table.loc["lack_of_fit", ["statistic", "df", "df_denom", "p_value"]]
    assert_allclose(found.astype(float), expected)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("y ~ x", "no rows have the same predictors"),
        ("y ~ C(g)", "the model has a mean for each"),
        ("y ~ 1 + (1 | g)", "the rows are not independent"),
    ],
)
def test_lack_of_fit_says_why_it_was_not_run(data, formula, reason):
    assert reason in probreg.fit(formula, data).diagnose().table.note["lack_of_fit"]
