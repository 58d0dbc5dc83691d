"""Predictions in the response's own units."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError
from probreg.results.fit.fit import Fit
from probreg.results.saved import schema, version_2

FIGURES = ["mean", "std_error", "lower", "upper"]


def made(seed=0, n=240, size=6, growth=0.0, group_sd=0.0):
    """Give rows whose mean is `truth`."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, n)
    g = np.arange(n) // size
    sd = 0.6 * np.exp(growth * x)
    centre = 3 + x + group_sd * random.normal(size=n)[g]
    y = np.exp(centre + sd * random.normal(size=n))
    columns = {"y": y, "x": x, "g": g, "w": sd**-2, "k": random.integers(1, 4, n)}
    return pd.DataFrame(columns | {"truth": np.exp(centre + sd**2 / 2)})


def original(fit, new, interval="mean"):
    return fit.predict(new, interval, scale="original")[FIGURES]


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("np.log(y)", np.exp),
        ("np.log10(y)", lambda t: 10**t),
        ("np.log2(y)", np.exp2),
        ("np.log1p(y)", np.expm1),
        ("np.log(y + 5)", lambda t: np.exp(t) - 5),
        ("np.sqrt(y)", np.square),
    ],
)
def test_a_plain_fit_gives_duans_estimate(response, inverse):
    data = made()
    peer = smf.ols(f"{response} ~ x", data).fit()
    fit = probreg.fit(f"{response} ~ x", data)
    expected = inverse(np.add.outer(peer.fittedvalues.to_numpy(), peer.resid.to_numpy())).mean(1)
    found = fit.predict(data, scale="original")
    assert found.name == "y"
    assert_allclose(found, expected)
    limits = peer.get_prediction(data).conf_int(obs=True).clip(0)
    assert_allclose(original(fit, data, "observation")[["lower", "upper"]], inverse(limits))


def test_the_error_is_the_jackknifes_under_clusters():
    data = made(n=900, group_sd=0.7)
    data["y"] *= np.exp(np.random.default_rng(1).exponential(0.3, 150))[data.g]

    def duan(rows):
        slope = np.polyfit(rows.x, np.log(rows.y), 1)[0]
        return np.mean(rows.y * np.exp(-slope * rows.x))

    jackknife = np.std([duan(data[data.g != g]) for g in range(150)]) * np.sqrt(149)
    found = original(probreg.fit("log(y) ~ x", data, cluster="g"), {"x": [0]})
    assert found.std_error[0] == pytest.approx(jackknife, rel=0.03)


@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"weights": "w", "weight_type": "known"}, {"variance": "~ x"}]
)
def test_the_factor_follows_the_variance(options):
    data = made(n=40_000, growth=0.5)
    ends = data.loc[[data.x.idxmin(), data.x.idxmax()]]
    fit = probreg.fit("log(y) ~ x", data, **options)
    assert_allclose(fit.predict(ends, scale="original"), ends.truth, rtol=0.025)


@pytest.mark.parametrize("groups", ["| g", "+ (1 | g)"])
def test_short_and_long_levels_are_both_unbiased(groups):
    data = made(n=60_000, size=10, group_sd=0.5)
    is_short = data.g % 4 > 0
    data = data[~is_short | (data.index % 10 < 2)]
    ratios = probreg.fit(f"log(y) ~ x {groups}", data).predict(data, scale="original")
    for rows in is_short, ~is_short:
        assert ratios[rows].sum() / data.truth[rows].sum() == pytest.approx(1, abs=0.025)


def test_a_new_level_adds_the_groups_variance():
    fit = probreg.fit("log(y) ~ x + (1 | g)", made(n=30_000, group_sd=0.7))
    found = fit.predict({"x": [0], "g": [-1]}, scale="original")
    assert found[0] == pytest.approx(np.exp(3 + (0.36 + 0.49) / 2), rel=0.03)


@pytest.mark.parametrize("formula", ["log(y) ~ x", "sqrt(y) ~ x", "log(y) ~ x | g"])
def test_frequencies_are_repeated_rows(formula):
    data = made(group_sd=0.5)
    counted = probreg.fit(formula, data, weights="k", weight_type="frequency")
    repeated = probreg.fit(formula, data.loc[data.index.repeat(data.k)])
    assert_allclose(original(counted, data), original(repeated, data))


def test_units_order_and_the_weights_scale_change_nothing():
    data = made(growth=0.5)
    other = data.assign(y=data.y * 1e6, w=data.w * 1e4)
    expected = original(probreg.fit("log(y) ~ x", data, weights="w"), data)
    found = original(probreg.fit("log10(y) ~ x", other[::-1], weights="w"), other)
    assert_allclose(found, expected * 1e6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(y) ~ x + C(g)", {}),
        ("log(y) ~ x", {"variance": "~ x", "cluster": "g", "cov_type": "cluster"}),
        ("log(y) ~ x | g", {"weights": "w"}),
        ("sqrt(y) ~ x + (1 | g)", {}),
    ],
)
def test_files_dask_and_saved_models_agree(formula, options, tmp_path):
    data = made(growth=0.3, group_sd=0.5)
    fit = probreg.fit(formula, data, **options)
    expected = original(fit, data)
    fit.save(tmp_path / "model.json")
    assert_allclose(original(probreg.load(tmp_path / "model.json"), data), expected)
    data.to_csv(tmp_path / "data.csv", index=False)
    for source in tmp_path / "data.csv", dd.from_pandas(data, npartitions=3):
        assert_allclose(original(probreg.fit(formula, source, **options), source), expected, 1e-6)


def test_each_response_gets_its_own_scale():
    data = made()
    both = probreg.fit("log(y) + w ~ x", data.assign(w=data.k)).predict(
        data, "mean", scale="original"
    )
    assert_allclose(both["log(y)"][FIGURES], original(probreg.fit("log(y) ~ x", data), data))
    assert_allclose(both["w"][FIGURES], probreg.fit("k ~ x", data).predict(data, "mean")[FIGURES])


def test_a_missing_value_gives_a_missing_row():
    fit = probreg.fit("log(y) ~ x", made(growth=0.5), weights="w")
    found = original(fit, {"x": [0, np.nan, 0], "w": [1, 1, np.nan]})
    assert found.isna().sum(axis=1).tolist() == [0, 4, 4]


def test_a_variance_that_the_model_lacks_is_noted():
    data = made(growth=0.8)
    assert (
        "too low" in probreg.fit("log(y) ~ x", data).predict(data, scale="original").attrs["note"]
    )


def test_what_cannot_be_undone_says_why():
    data = made()
    with pytest.raises(ProbregError, match="needs a response in log"):
        probreg.fit("I(1 / y) ~ x", data).predict(data, scale="original")
    with pytest.raises(ProbregError, match="'dollars' is not known"):
        probreg.fit("log(y) ~ x", data).predict(data, scale="dollars")
    with pytest.raises(ProbregError, match="Pass weights="):
        probreg.fit("log(y) ~ x", data, weights="w").predict({"x": [0]}, scale="original")


def test_a_model_saved_without_the_factor_says_so():

    saved = schema.dump_fit(probreg.fit("log(y) ~ x", made())._state)
    del saved["facts"]["smearing"]
    old = Fit(schema.read_fit(version_2.migrated("fit", saved), None))
    with pytest.raises(ProbregError, match="did not keep it"):
        old.predict({"x": [0]}, scale="original")


@pytest.mark.parametrize("interval", ["mean", "observation"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("log(y) ~ x", {"weights": "w"}), ("sqrt(y) ~ x", {}), ("log10(y) ~ x | g", {})],
)
def test_a_posterior_with_weak_priors_agrees(formula, options, interval, tmp_path):
    data = made(n=1200, growth=0.2)
    fit = probreg.fit(formula, data, **options)
    posterior = fit.bayes(sampler="exact", seed=1)
    new = data[data.x > 0][:5]
    found = original(posterior, new, interval)
    limits = ["mean", "lower", "upper"]
    assert_allclose(found[limits], original(fit, new, interval)[limits], rtol=0.04, atol=0.1)
    posterior.save(tmp_path / "model.json")
    loaded = probreg.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(new, scale="original"), found["mean"])


@pytest.mark.parametrize(
    ("scaled", "plain"),
    [
        ("log(y / 100)", "log(y)"),
        ("log10(3 * (y + 2))", "log(y + 2)"),
        ("log1p(y / 4)", "log(y + 4)"),
        ("sqrt(y * 0.01)", "sqrt(y)"),
        ("sqrt(y / 5 + 1)", "sqrt(y + 5)"),
    ],
)
def test_a_change_of_units_within_the_transform_is_undone(scaled, plain):
    x, noise = np.random.default_rng(6).normal(size=(2, 60))
    data = {"x": x, "y": np.exp(2 + x / 2 + noise / 2)}
    fits = [probreg.fit(f"{response} ~ x", data) for response in (scaled, plain)]
    assert fits[0].predict(data, scale="original").name == "y"
    for interval in None, "mean", "observation":
        found, expected = (fit.predict(data, interval, scale="original") for fit in fits)
        assert_allclose(found.astype(float), expected.astype(float), 1e-8)


@pytest.mark.parametrize("factor", [1e-4, 1e2, 1e6])
def test_known_variances_far_from_the_residuals_give_the_same_means(sample, factor):
    options = {"weights": sample.u / factor}
    relative = probreg.fit("log(u) ~ x | g", sample, **options)
    known = probreg.fit("log(u) ~ x | g", sample, weight_type="known", **options)
    means = [
        fit.predict(sample, weights=sample.u / factor, scale="original")
        for fit in (known, relative)
    ]
    assert_allclose(*means, 1e-9, equal_nan=False)


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_the_note_on_the_variance_follows_the_verdict_that_allows_for_clusters(tmp_path):
    verdicts = set()
    for seed in range(8):
        random = np.random.default_rng(seed)
        g = np.repeat(range(12), 40)
        x, effects = random.normal(size=(2, 12))[:, g]
        data = {"x": x, "g": g, "y": np.exp(effects + 0.3 * random.normal(size=480))}
        fit = probreg.fit("log(y) ~ x", data, cluster="g")
        changes = fit.diagnose().heteroskedastic
        verdicts.add((changes, probreg.fit("log(y) ~ x", data).diagnose().heteroskedastic))
        fit.save(tmp_path / "fit.json")
        for result in (fit, probreg.load(tmp_path / "fit.json")):
            assert ("note" in result.predict({"x": [0]}, scale="original").attrs) == changes
    assert (False, True) in verdicts


@pytest.mark.parametrize("method", [probreg.lasso, probreg.ridge, probreg.gradient_descent])
def test_point_estimates_are_smeared_by_their_own_residuals(sample, method, tmp_path):
    fit = method(
        "log(u) ~ x + z", sample, **({} if "descent" in method.__name__ else {"penalty": 0.01})
    )
    logs = fit.predict(sample)
    expected = np.exp(logs) * np.exp(np.log(sample.u) - logs).mean()
    fit.save(tmp_path / "fit.json")
    for result in (fit, probreg.load(tmp_path / "fit.json")):
        predicted = result.predict(sample, scale="original")
        assert predicted.name == "u"
        assert_allclose(predicted, expected, 1e-7)


@pytest.mark.parametrize("response", ["log(u)", "sqrt(u)", "u"])
def test_a_penalty_of_zero_gives_the_means_of_least_squares(sample, response):
    fit = probreg.fit(f"{response} ~ z", sample, weights="x")
    shrunk = probreg.ridge(f"{response} ~ z", sample, weights="x", penalty=0)
    assert_allclose(*(result.predict(sample, scale="original") for result in (shrunk, fit)), 1e-4)
