"""LOO by whole clusters and by stretches of time, against refits by hand."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.priors import Flat, Jeffreys, Laplace, Normal

pytestmark = pytest.mark.xdist_group("pymc")
EXACT = {"sampler": "exact", "seed": 1}
FLAT = {"priors": Flat(), "sigma_prior": Jeffreys()}


def points(result):
    return np.asarray(result.elpd_i if hasattr(result, "elpd_i") else result.loo_i)


def by_hand(data, units, weights=None):
    """Give each unit's elpd under flat priors, where a new row has a Student t."""
    x = np.column_stack([np.ones(len(data)), data.x])
    y = data.y.to_numpy()
    w = np.ones(len(data)) if weights is None else np.asarray(weights)
    sums = []
    for unit in np.unique(units):
        out = np.asarray(units == unit)
        bread = np.linalg.inv(x[~out].T * w[~out] @ x[~out])
        errors = y - x @ bread @ (x[~out].T * w[~out]) @ y[~out]
        df = (~out).sum() - 2
        variance = w[~out] @ errors[~out] ** 2 / df
        scales = np.sqrt(variance * (1 / w + np.einsum("ij,jk,ik->i", x, bread, x)))
        sums.append(stats.t.logpdf(errors, df, scale=scales)[out].sum())
    return np.array(sums)


@pytest.mark.parametrize("cluster", ["g", ["t % 20", "g"]])
def test_clusters_are_left_out_whole(clustered, cluster, block_rows):
    block_rows(32)
    data = clustered(0).sample(frac=1, random_state=0)
    data["w"] = 1 + data.t % 3
    fit = probreg.fit("y ~ x", data, cluster=cluster, weights="w")
    result = fit.bayes(**FLAT, **EXACT).loo()
    assert_allclose(points(result), by_hand(data, data.g, data.w), rtol=1e-7)
    assert "whole clusters of g (9, one at a time)" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize(
    "options", [{"time": "t"}, {"time": "t", "cov_type": "HAC"}, {"cov_type": "HAC"}]
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_time_is_left_out_in_stretches(clustered, options):
    data = clustered(0)
    if "time" in options:
        data = data.sample(frac=1, random_state=0)
    result = probreg.fit("y ~ x", data, **options).bayes(**FLAT, **EXACT).loo()
    assert_allclose(points(result), by_hand(data, data.t // 15), rtol=1e-7)
    assert "unbroken stretches" in str(result)


def test_frequencies_are_repeated_rows(clustered):
    data = clustered(0).assign(f=lambda rows: 1 + rows.t % 3)
    fit = probreg.fit("y ~ x", data, cluster="g", weights="f", weight_type="frequency")
    repeated = data.loc[data.index.repeat(data.f)]
    assert_allclose(
        points(fit.bayes(**FLAT, **EXACT).loo()), by_hand(repeated, repeated.g), rtol=1e-7
    )


def test_a_prior_counts(clustered):
    data = clustered(0)
    fit = probreg.fit("y ~ 0 + x", data, cluster="g", weights="1 + 0 * t", weight_type="known")
    expected = []
    for cluster, held in data.groupby("g"):
        rest = data[data.g != cluster]
        precision = rest.x @ rest.x + 1 / 0.1**2
        mean = (rest.x @ rest.y + 0.5 / 0.1**2) / precision
        sds = np.sqrt(1 + held.x**2 / precision)
        expected.append(stats.norm.logpdf(held.y, mean * held.x, sds).sum())
    assert_allclose(points(fit.bayes(priors=Normal(0.5, 0.1), **EXACT).loo()), expected)


@pytest.mark.slow
def test_refits_by_nuts_match_the_closed_form(clustered):
    data = clustered(0)
    fit = probreg.fit("y ~ x", data, cluster="g")
    wide = fit.bayes(priors=Laplace(0, 1000), sigma_prior=Jeffreys(), seed=1)
    assert_allclose(points(wide.loo()), by_hand(data, data.g), rtol=0.01)


@pytest.mark.slow
def test_a_student_t_fold_is_the_posterior_of_the_rest(clustered):
    data = clustered(0, [30] * 4)
    options = {"likelihood": "student", "seed": 1} | FLAT
    with pytest.warns(ProbregWarning, match="ignores"):
        posterior = probreg.fit("y ~ x", data, cluster="g").bayes(**options)
    rest = probreg.fit("y ~ x", data[data.g != 0]).bayes(**options).idata.posterior
    held = data[data.g == 0]
    coef = rest["coef"].to_numpy().reshape(-1, 2)
    nu, sigma = (rest[name].to_numpy().reshape(-1, 1) for name in ("nu", "sigma"))
    densities = stats.t.pdf(held.y, nu, coef[:, :1] + coef[:, 1:] * held.x.to_numpy(), sigma)
    assert_allclose(points(posterior.loo())[0], np.log(densities.mean(axis=0)).sum(), rtol=0.01)


@pytest.mark.filterwarnings("ignore:LOO is unreliable for . rows? with Pareto")
def test_junk_that_is_constant_in_clusters_is_not_preferred(clustered):
    runs = 40
    wins = {None: 0, "g": 0}
    for seed in range(runs):
        data = clustered(seed, [20] * 12)
        for cluster in wins:
            small, large = (
                probreg.fit(formula, data, cluster=cluster).bayes(**EXACT, draws=250, chains=1)
                for formula in ("y ~ x", "y ~ x + junk + more_junk")
            )
            wins[cluster] += points(large.loo()).sum() > points(small.loo()).sum()
    assert wins[None] / runs > 0.7
    assert wins["g"] / runs < 0.3


def test_a_comparison_pairs_the_clusters(clustered):
    data = clustered(0, [15] * 8)
    small = probreg.fit("y ~ x", data, cluster="g").bayes(**EXACT)
    large = probreg.fit("y ~ x + junk", data[::-1], cluster="g").bayes(**EXACT)
    comparison = probreg.compare(small, large)
    differences = points(small.loo()) - points(large.loo())
    expected = [abs(differences.sum()), differences.std(ddof=1) * np.sqrt(8)]
    assert_allclose(comparison.table.iloc[1][["elpd_diff", "diff_se"]], expected)
    assert "whole clusters of g" in str(comparison)


@pytest.mark.parametrize("options", [{}, {"time": "t"}, {"cluster": "t % 9"}])
def test_different_units_are_not_ranked(clustered, options):
    data = clustered(0)
    one = probreg.fit("y ~ x", data, cluster="g").bayes(**EXACT)
    other = probreg.fit("y ~ x", data, **options).bayes(**EXACT)
    with pytest.raises(ProbregError, match=r"cannot be ranked.*same cluster= or time="):
        _ = probreg.compare(one, other).table


def test_many_clusters_go_in_folds(clustered):
    posterior = probreg.fit("y ~ x", clustered(0, [2] * 300), cluster="g").bayes(**EXACT)
    assert "(300, in 200 folds)" in str(posterior.loo())


def test_a_term_that_rests_on_one_cluster_is_named(clustered):
    with pytest.warns(ProbregWarning):
        fit = probreg.fit("y ~ x + I(g == 3)", clustered(0), cluster="g")
        posterior = fit.bayes(likelihood="normal", **EXACT)
    with pytest.warns(ProbregWarning, match="priors' width for 1 fold"):
        assert np.isfinite(points(posterior.loo())).all()
