"""Covariances that no other software gives, against their formulas in dense matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal, stats

import probreg
from probreg.numerics.distributions import t_critical


def series(periods, persistence, rows_each=1):
    random = np.random.default_rng(0)
    shared = signal.lfilter([1], [1, -persistence], random.normal(size=(3, periods)))
    own = random.normal(size=(3, periods * rows_each))
    x, z, noise = np.repeat(shared, rows_each, axis=1) + own / 3
    time = np.repeat(np.arange(periods), rows_each)
    return pd.DataFrame({"x": x, "z": z, "y": x + noise, "time": time})


@pytest.mark.parametrize("size", [1, 2, 5, 6, 7, 64])
@pytest.mark.parametrize("options", [{}, {"lags": 4}, {"time": "time"}])
def test_hac_does_not_depend_on_the_size_of_blocks(size, options, block_rows):
    data = series(130, 0.6)
    expected = probreg.fit("y ~ x + z", data, cov_type="HAC", **options).table()
    block_rows(size)
    fit = probreg.fit("y ~ x + z", data, cov_type="HAC", **options)
    assert_allclose(fit.table(), expected, 1e-9)


@pytest.mark.parametrize("lags", [None, 3])
def test_hac_on_rows_that_a_date_shows_to_be_shuffled_asks_for_time(lags):
    data = series(100, 0.5).assign(day=pd.date_range("2020-01-01", periods=100))
    shuffled = data.sample(frac=1, random_state=0)
    options = {"cov_type": "HAC", "lags": lags}
    with pytest.raises(probreg.ProbregError, match='time="day"'):
        probreg.fit("y ~ x + day", shuffled, **options)
    assert_allclose(
        probreg.fit("y ~ x + day", shuffled, time="day", **options).table(),
        probreg.fit("y ~ x + day", data, **options).table(),
        1e-8,
    )


@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_errors_are_widened_for_estimated_weights(sample, weights, cluster):
    fit = probreg.fit(
        "y ~ x + z", sample, variance="~ log(x) + u", weights=weights, cluster=cluster
    )
    ones = np.ones(len(sample))
    z = np.c_[ones, np.log(sample.x), sample.u]
    given = sample.w.to_numpy() if weights else ones
    roots = np.sqrt(given / np.exp(z @ fit.variance_model.params.to_numpy()))
    q, r = np.linalg.qr(np.c_[ones, sample.x, sample.z] * roots[:, None])
    room = np.eye(len(q)) - q @ q.T
    e = room @ (sample.y.to_numpy() * roots)
    if cluster:
        members = [np.flatnonzero(sample.firm == firm) for firm in sample.firm.unique()]
        scores = np.array(
            [q[g].T @ np.linalg.solve(linalg.sqrtm(room[np.ix_(g, g)]), e[g]) for g in members]
        )
    else:
        scores = q * (e / room.diagonal())[:, None]
    noise = 2 * sum((q.T * u) @ room @ (q.T * u).T for u in np.linalg.qr(z)[0].T)
    bread = np.linalg.solve(r, linalg.sqrtm(np.eye(3) + 2 * noise))
    assert_allclose(fit.cov_params(), bread @ scores.T @ scores @ bread.T, 1e-9)

    as_if_given = probreg.fit("y ~ x + z", sample, weights=roots**2, cluster=cluster)
    assert_allclose(fit.table()["df"], as_if_given.with_cov("robust").table()["df"], 1e-9)
    assert_allclose(fit.with_cov("HC3", cluster=[]).bse, as_if_given.with_cov("HC3", []).bse, 1e-9)


def wishart_df(x, clusters, forms):
    """Give Tipton and Pustejovsky's η, from each cluster's weights on all the errors."""
    q, r = np.linalg.qr(x)
    room = np.eye(len(q)) - q @ q.T
    pulls = q @ np.linalg.qr(np.linalg.solve(r.T, forms.T))[0]
    members = [np.flatnonzero(clusters == cluster) for cluster in np.unique(clusters)]
    spread = [
        room[:, g] @ np.linalg.solve(linalg.sqrtm(room[np.ix_(g, g)]), pulls[g]) for g in members
    ]
    omega = np.einsum("gna,hnb->ghab", spread, spread)
    noise = np.einsum("ghab,ghba", omega, omega) + np.square(np.einsum("ghaa->gh", omega)).sum()
    return len(forms) * (len(forms) + 1) / noise


@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("wild", [1e2, 1e3, 3e4])
def test_df_beside_leverages_that_are_nearly_one(sample, wild, cluster):
    sample.loc[0, "x"] = sample.loc[1, "z"] = wild
    fit = probreg.fit("y ~ x + z + u", sample, cov_type="robust", cluster=cluster)
    x = np.c_[np.ones(len(sample)), sample.x, sample.z, sample.u]
    clusters = sample[cluster] if cluster else sample.index
    assert_allclose(fit.test("x, z, u").df_denom, wishart_df(x, clusters, np.eye(4)[1:]) - 2, 1e-6)
    table = fit.predict(sample[:5], "mean")
    df = [wishart_df(x, clusters, row[None]) for row in x[:5]]
    assert_allclose(
        (table["upper"] - table["mean"]) / table["std_error"], stats.t.isf(0.025, df), 1e-6
    )


@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-3, 1e-8])
@pytest.mark.parametrize(
    "df",
    [
        np.geomspace(1, 1e9, 1000),
        np.geomspace(1, 3, 1000),
        np.geomspace(100, 1e7, 1000),
        np.r_[np.linspace(2, 50, 500), np.inf, np.nan],
        np.r_[np.full(500, 7.0), np.nan],
        np.full(500, np.inf),
        np.full(500, np.nan),
    ],
)
def test_critical_values_for_many_df(df, alpha):
    assert_allclose(t_critical(alpha, df), stats.t.isf(alpha / 2, df), 1e-10)
