"""Intervals for new rows from the quantiles of leave-one-out residuals."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError

ENDS = ["lower", "upper"]


def skewed(rows, seed=0):
    random = np.random.default_rng(seed)
    x, w = random.uniform(1, 5, (2, rows))
    data = {"x": x, "w": w, "y": x + random.lognormal(0, 0.8, rows), "g": np.arange(rows) % 8}
    return pd.DataFrame(data | {"f": 1 + np.arange(rows) % 3})


DATA = skewed(200)
NEW = DATA.head(5)


def ends(fit, alpha=0.05, shape=None, new=NEW):
    return fit.predict(new, "observation", alpha, shape=shape)[ENDS]


@pytest.mark.parametrize("alpha", [0.5, 0.2, 0.05, 0.01])
def test_they_are_the_quantiles_of_rows_left_out_in_turn(alpha):
    fit = probreg.fit("y ~ x", DATA, weights="w")
    root = np.sqrt(DATA.w.to_numpy())
    x, y = np.column_stack([root, root * DATA.x]), root * DATA.y.to_numpy()
    errors = []
    for row in range(len(y)):
        others = np.delete(x, row, axis=0)
        inverse = np.linalg.inv(others.T @ others)
        miss = y[row] - x[row] @ inverse @ others.T @ np.delete(y, row)
        errors.append(miss / (fit.sigma * np.sqrt(1 + x[row] @ inverse @ x[row])))
    quantiles = np.quantile(errors, [alpha / 2, 1 - alpha / 2], method="weibull")
    normal = fit.predict(NEW, "observation")
    expected = normal[["mean"]].to_numpy() + np.outer(normal["std_error"], quantiles)
    assert_allclose(ends(fit, alpha, "empirical"), expected, rtol=1e-9)


@pytest.mark.parametrize("options", [{"variance": "~ x"}, {"resistant": True}])
def test_each_tail_has_its_share_of_skewed_rows(options):
    fit, new = probreg.fit("y ~ x", skewed(10_000), **options), skewed(10_000, seed=1)
    for alpha in 0.5, 0.2, 0.05:
        lower, upper = ends(fit, alpha, new=new).T.to_numpy()
        error = np.sqrt(2 * alpha / 2 * (1 - alpha / 2) / 10_000)
        assert_allclose([(new.y < lower).mean(), (new.y > upper).mean()], alpha / 2, atol=3 * error)


@pytest.mark.parametrize(
    ("formula", "options", "alpha", "shape"),
    [
        ("y ~ x", {}, 0.05, "normal"),
        ("y ~ x", {"variance": "~ x"}, 0.05, "empirical"),
        ("y ~ x", {"variance": "~ x"}, 0.049, "normal"),
        ("y ~ x", {"resistant": True}, 0.05, "empirical"),
        ("y ~ x | g", {"variance": "~ x"}, 0.05, "empirical"),
        ("y ~ x + (1 | g)", {"variance": "~ x"}, 0.05, "normal"),
    ],
)
def test_the_default_and_that_it_is_saved(formula, options, alpha, shape, tmp_path):
    fit = probreg.fit(formula, DATA, cov_type="classical", **options)
    fit.save(tmp_path / "fit.json")
    for each in fit, probreg.load(tmp_path / "fit.json"):
        assert_allclose(ends(each, alpha), ends(fit, alpha, shape))


def test_frequencies_are_repeated_rows_and_absorbed_effects_are_dummies():
    pairs = [
        (
            probreg.fit("y ~ x", DATA, weights="f", weight_type="frequency"),
            probreg.fit("y ~ x", DATA.loc[DATA.index.repeat(DATA.f)]),
        ),
        (probreg.fit("y ~ x | g", DATA), probreg.fit("y ~ x + C(g)", DATA)),
    ]
    for first, second in pairs:
        assert_allclose(ends(first, 0.1, "empirical"), ends(second, 0.1, "empirical"))


@pytest.mark.parametrize("alpha", [0.9, 0.05])
def test_they_hold_the_interval_of_the_mean(alpha):
    fit, new = probreg.fit("y ~ x", DATA, variance="~ x"), {"x": [-20, 3, 20]}
    row, mean = ends(fit, alpha, new=new), fit.predict(new, "mean", alpha)
    assert (row["lower"] <= mean["lower"]).all()
    assert (row["upper"] >= mean["upper"]).all()


def test_limits_are_transformed_back_and_each_response_has_its_own():
    fit = probreg.fit("log(y) ~ x", DATA)
    original = fit.predict(NEW, "observation", scale="original", shape="empirical")
    assert_allclose(original[ENDS], np.exp(ends(fit, shape="empirical")))
    both = probreg.fit("w + log(y) ~ x", DATA).predict(NEW, "observation", shape="empirical")
    assert_allclose(both["log(y)"][ENDS], ends(fit, shape="empirical"))


@pytest.mark.parametrize("options", [{"variance": "~ x"}, {"resistant": True}])
def test_the_band_in_a_plot_is_that_of_predict(options):
    fit = probreg.fit("y ~ x", DATA, **options)
    [curve] = fit._curves("x", None).curves
    assert_allclose(curve.new_row[ENDS], ends(fit, new={"x": curve.grid}))


def test_the_finding_on_tails_points_to_them():
    data = DATA.assign(y=DATA.y - DATA.y.mean())
    [advice] = [
        text for text in probreg.fit("y ~ x", data).diagnose().advice if "not normal" in text
    ]
    assert 'shape="empirical"' in advice


def test_an_older_file_has_only_normal_ones(root):
    with pytest.raises(ProbregError, match="saved by a release that did not keep"):
        ends(probreg.load(root / "tests/data/version_3/fit.json"), shape="empirical")


@pytest.mark.parametrize(
    ("arguments", "shape", "message"),
    [
        (["mean"], "empirical", 'belongs to interval="observation"'),
        (["observation"], "skew", "shape"),
        (["observation", 0.005], "empirical", "needs 399 residuals, and there are 200"),
    ],
)
def test_bad_arguments(arguments, shape, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ x", DATA).predict(NEW, *arguments, shape=shape)


def test_the_command_line(run, sample):
    run("fit", "y ~ x", "data.csv", "--save", "fit.json")
    _, text, _ = run(
        "predict", "fit.json", "data.csv", "--interval=observation", "--shape=empirical"
    )
    expected = ends(probreg.fit("y ~ x", sample), shape="empirical", new=sample)
    assert_allclose(pd.read_csv(io.StringIO(text))[ENDS], expected)
