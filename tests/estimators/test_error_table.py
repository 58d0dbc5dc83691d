"""The intervals of the errors' parameters, against closed forms and a dense profile likelihood."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg

PANEL = pd.read_csv(Path(__file__).parent.parent / "data/panel.csv")
CUTOFF = stats.chi2.isf(0.05, 1)


def one_way(sd, groups=8, size=5):
    random = np.random.default_rng(3)
    y = sd * random.normal(size=(groups, 1)) + random.normal(size=(groups, size))
    return y, probreg.fit("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(range(groups), size)})


def rise(deviance, start, index, value):
    """Profile the others out, with one parameter at a value."""

    def least(function, start):
        options = {"xatol": 1e-6, "fatol": 1e-8}
        return optimize.minimize(function, start, method="Nelder-Mead", options=options).fun

    held = least(lambda rest: deviance(*np.insert(rest, index, value)), np.delete(start, index))
    return held - deviance(*start)


def test_least_squares_has_the_chi_squared_interval():
    fit = probreg.fit("y ~ x", PANEL)
    expected = np.sqrt(fit.ssr / stats.chi2.isf([0.05, 0.95], fit.df_resid))
    assert_allclose(fit.error_table(0.1).loc["sigma", ["lower", "upper"]], expected)


@pytest.mark.parametrize("sd", [0, 0.3, 3, 100])
def test_random_intercepts_follow_the_two_mean_squares(sd):
    y, fit = one_way(sd)
    between, within = 5 * y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean()

    def deviance(tau, sigma):
        total = sigma**2 + 5 * tau**2
        return 7 * (np.log(total) + between / total) + 32 * (np.log(sigma**2) + within / sigma**2)

    def by_icc(icc, sigma):
        return deviance(sigma * np.sqrt(icc / (1 - icc)), sigma)

    table = fit.error_table()
    tau, sigma, icc = table["estimate"]
    cases = [("sd(g)", deviance, [tau, sigma], 0), ("sigma", deviance, [tau + 1e-9, sigma], 1)]
    for name, function, start, index in [*cases, ("icc", by_icc, [icc, sigma], 0)]:
        for limit in table.loc[name, ["lower", "upper"]]:
            found = rise(function, start, index, limit)
            assert found < CUTOFF if limit == 0 else found == pytest.approx(CUTOFF, abs=2e-3)
    assert (table.loc["sd(g)", "lower"] == 0) == (sd < 1)


def test_rho_beside_random_effects_follows_the_dense_likelihood():
    rows = PANEL.query("site < 4")
    fit = probreg.fit("y ~ x + (1 | site)", rows, correlation="ar1", time="visit", panel="id")
    site, unit, visit = (
        np.subtract.outer(*[rows[c].to_numpy()] * 2) for c in ("site", "id", "visit")
    )
    columns = np.column_stack([np.ones(len(rows)), rows["x"], rows["y"]])

    def deviance(tau, sigma, rho):
        factor = np.linalg.cholesky(
            tau**2 * (site == 0) + sigma**2 * min(rho, 0.999) ** np.abs(visit) * (unit == 0)
        )
        r = np.abs(np.linalg.qr(np.linalg.solve(factor, columns), "r").diagonal())
        return 2 * np.log([*factor.diagonal(), *r[:-1]]).sum() + r[-1] ** 2

    table = fit.error_table().drop(index="icc")
    for index, name in enumerate(table.index):
        found = rise(deviance, table["estimate"].to_numpy(), index, table.loc[name, "upper"])
        assert found == pytest.approx(CUTOFF, abs=2e-3)


def test_a_correlation_of_effects_that_are_seen_exactly_has_the_exact_test():
    random = np.random.default_rng(0)
    effects = random.normal(size=(8, 2)) @ [[1, 1], [0, 0.7]]
    g, x = np.repeat(range(8), 4), np.tile([-1, -1, 1, 1], 8)
    y = effects[g, 0] + effects[g, 1] * x + random.normal(size=32) / 1e3
    fit = probreg.fit("y ~ x + (x | g)", {"y": y, "x": x, "g": g})
    p_value = stats.pearsonr(*effects.T).pvalue
    assert fit.error_table(p_value).loc["cor(g, Intercept, x)", "lower"] == pytest.approx(
        0, abs=0.01
    )


def test_a_saved_fit_keeps_its_95_percent_intervals(tmp_path):
    fit = one_way(0)[1]
    fit.save(tmp_path / "fit.json")
    saved = probreg.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(saved.error_table(), fit.error_table())
    with pytest.raises(probreg.ProbregError, match="saved model"):
        saved.error_table(0.1)
