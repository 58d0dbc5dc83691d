"""What follows from having estimated the weights: a moved coefficient, and a new row's interval."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg

MOVED = "OLS and WLS then estimate different things"


def says_moved(data, **options):
    return MOVED in " ".join(repr(probreg.fit("y ~ x", data, variance="~ x", **options)).split())


def lognormal(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=500)
    return {"x": x, "y": np.exp(1 + 0.7 * x + 0.4 * random.normal(size=500))}


def linear(seed, clusters=500):
    random = np.random.default_rng(seed)
    g = np.arange(500) % clusters
    x = random.normal(size=clusters)[g] + random.normal(size=500) / 2
    noise = random.normal(size=clusters)[g] + random.normal(size=500)
    return {"x": x, "g": g, "y": x + np.exp(x / 2) * noise}


def test_a_wrong_mean_is_said_to_move_the_slope():
    assert sum(says_moved(lognormal(seed)) for seed in range(40)) >= 38


@pytest.mark.parametrize(("clusters", "cluster"), [(500, None), (20, "g")])
@pytest.mark.slow
def test_a_right_mean_seldom_is(clusters, cluster):
    assert sum(says_moved(linear(seed, clusters), cluster=cluster) for seed in range(150)) <= 5


def test_the_widening_may_take_several_passes(monkeypatch):
    options = {"formula": "y ~ x", "data": linear(0, 5), "variance": "~ x + C(g)"}
    expected = probreg.fit(**options).bse
    monkeypatch.setattr("probreg.inference.covariances.estimated_weights.SUMMED_CELLS", 8)
    assert_allclose(probreg.fit(**options).bse, expected, 1e-12)


def test_the_move_is_saved(tmp_path):
    fit = probreg.fit("y ~ x", lognormal(0), variance="~ x")
    fit.save(tmp_path / "model.json")
    assert MOVED in " ".join(repr(probreg.load(tmp_path / "model.json")).split())


@pytest.mark.parametrize("options", [{"variance": "~ x"}, {"cluster": "g"}])
def test_new_rows_are_covered_and_no_more(options):
    """With the mean's few df alone, clustered intervals would cover 99%."""
    inside = []
    for seed in range(300):
        random = np.random.default_rng(seed)
        x = random.normal(size=130)
        sd = np.exp(x / 2) if "variance" in options else 1
        data = pd.DataFrame(
            {"x": x, "g": np.arange(130) % 5, "y": x + sd * random.normal(size=130)}
        )
        limits = probreg.fit("y ~ x", data[:30], **options).predict(data[30:], "observation")
        inside.append(data.y[30:].between(limits["lower"], limits["upper"]).mean())
    assert 0.935 < np.mean(inside) < 0.965


@pytest.mark.parametrize("variance", ["~ x", "auto"])
def test_units_origin_order_blocks_and_weight_scale_change_nothing(variance, block_rows):
    data = pd.DataFrame(linear(1)).assign(w=np.linspace(1, 2, 500))
    fit = probreg.fit("y ~ x", data, weights="w", variance=variance)
    if variance != "auto":  # the search holds its sample as one block
        block_rows(64)
    changed = data.assign(x=data.x * 1e4, y=(data.y + 1e3) * 1e-3, w=data.w * 1e5)[::-1]
    again = probreg.fit("y ~ x", changed, weights="w", variance=variance)
    columns = ["statistic", "df", "p_value"]
    assert_allclose(again.table().loc["x", columns], fit.table().loc["x", columns], 1e-6)
