"""A new row's interval contains its mean's, on every kind of model."""

import numpy as np
import pandas as pd
import pytest

import probreg

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
KINDS = {
    "classical": ("y ~ x", {}),
    "robust": ("y ~ x", {"cov_type": "robust"}),
    "HC3": ("y ~ x", {"cov_type": "HC3"}),
    "CR1": ("y ~ x", {"cov_type": "cluster", "cluster": "g"}),
    "CR2": ("y ~ x", {"cluster": "g"}),
    "two-way": ("y ~ x", {"cluster": ["g", "h"]}),
    "HAC": ("y ~ x", {"cov_type": "HAC"}),
    "weighted": ("y ~ x", {"weights": "1 / x", "cov_type": "robust"}),
    "known": ("y ~ x", {"weights": "1 / x", "weight_type": "known", "cov_type": "robust"}),
    "variance": ("y ~ x", {"variance": "~ log(x)"}),
    "absorbed": ("y ~ x | g", {"cov_type": "robust"}),
    "absorbed, clustered": ("y ~ x | g", {"cluster": "g"}),
    "mixed": ("y ~ x + (1 | g)", {}),
    "mixed, robust": ("y ~ x + (1 | g)", {"cov_type": "robust"}),
}
NEW = {"x": [1, 2, 6, 12, 25, 100, 1000], "g": [0, 1, 2, 3, 4, 0, 1]}


def skewed(seed):
    random = np.random.default_rng(seed)
    x = np.r_[random.uniform(1, 3, 29), 12]
    g = np.arange(30) // 6
    y = x * (1 + 0.5 * random.normal(size=30)) + random.normal(size=5)[g]
    return pd.DataFrame({"x": x, "y": y, "g": g, "h": np.arange(30) % 6})


def assert_contains(result):
    mean, new = (result.predict(NEW, kind) for kind in ("mean", "observation"))
    assert mean["lower"].notna().any()
    assert not (new["lower"] > mean["lower"]).any()
    assert not (new["upper"] < mean["upper"]).any()


@pytest.mark.parametrize("kind", KINDS)
def test_in_predictions(kind, tmp_path):
    formula, options = KINDS[kind]
    for seed in range(4):
        fit = probreg.fit(formula, skewed(seed), **options)
        assert_contains(fit)
    fit.save(tmp_path / "fit.json")
    assert_contains(probreg.load(tmp_path / "fit.json"))


@pytest.mark.parametrize("kind", ["classical", "robust", "CR2", "absorbed"])
def test_in_a_posterior(kind):
    formula, options = KINDS[kind]
    for seed in range(3):
        assert_contains(
            probreg.fit(formula, skewed(seed), **options).bayes(sampler="exact", seed=1)
        )


@pytest.mark.parametrize("kind", ["robust", "CR2", "weighted", "mixed"])
def test_in_the_bands_of_a_plot(kind):
    formula, options = KINDS[kind]
    for seed in range(3):
        [curve] = probreg.fit(formula, skewed(seed), **options)._curves("x", None).curves
        assert not (curve.new_row["upper"] < curve.mean["upper"]).any()
