"""Designs of hundreds of columns, which take routes of their own, against plain algebra."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg
from probreg import ProbregError

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    store = random.permutation(np.arange(2400) % 320)
    a, b = random.integers(12, size=(2, 2400))
    x = random.normal(size=2400) + store / 100
    columns = {
        "x": x,
        "store": store,
        "region": store // 16,
        "size": np.sqrt(store),
        "a": a,
        "b": np.where((5 * a + b) % 7 == 0, (b + 1) % 12, b),
        "y": x + np.sin(store) + random.normal(size=2400) * np.exp(x / 3),
    }
    return pd.DataFrame(columns)


def first_independent(matrix):
    """Mark the columns that earlier ones do not explain, by Gram and Schmidt's method, twice."""
    basis = np.empty((len(matrix), 0))
    is_new = []
    for column in matrix.T:
        left = column - basis @ (column @ basis)
        left -= basis @ (left @ basis)
        is_new.append(np.linalg.norm(left) > 1e-9 * np.linalg.norm(column))
        if is_new[-1]:
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
    return np.array(is_new)


@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize(
    "formula", ["y ~ x + C(region) + C(store) + size", "y ~ x + C(a) * C(b) + x:C(a)"]
)
def test_many_aliased_columns(data, formula, solver):
    x = patsy.dmatrices(formula, data, return_type="dataframe")[1]
    is_kept = first_independent(x.to_numpy())
    fit = probreg.fit(formula, data, solver=solver)
    assert (~is_kept).sum() > 15
    assert_array_equal(fit.params[x.columns].notna(), is_kept)
    kept = x.loc[:, is_kept]
    expected = np.linalg.lstsq(kept, data.y, rcond=None)[0]
    assert_allclose(fit.params[kept.columns], expected, atol=1e-10)


@pytest.mark.parametrize(
    "formula", ["y ~ x + C(store)", "y ~ 0 + C(store) + x", "y ~ 0 + x:C(store) + size"]
)
def test_the_condition_number(data, formula):
    x = np.asarray(patsy.dmatrices(formula, data)[1])
    has_constant = "x:" not in formula
    x = x - has_constant * x.mean(axis=0)
    rank = x.shape[1] - has_constant
    x = x[:, x.any(axis=0)]
    values = np.linalg.svd(x / np.linalg.norm(x, axis=0), compute_uv=False)
    found = probreg.fit(formula, data)._state.estimate.coordinates.condition_number
    assert_allclose(found, values[0] / values[rank - 1], 3e-3)


@pytest.mark.parametrize("held_rows", [0, 50_000])
def test_robust_errors_and_the_bound_on_their_df(data, held_rows, monkeypatch):
    monkeypatch.setattr("probreg.inference.covariances.heteroskedastic.STORED_ROWS", held_rows)
    y, x = map(np.asarray, patsy.dmatrices("y ~ x + C(store)", data))
    pulls = np.linalg.pinv(x)
    room = 1 - np.einsum("ij,ji->i", x, pulls)
    squares = np.square(y - x @ pulls @ y)[:, 0] / room
    table = probreg.fit("y ~ x + C(store)", data, cov_type="robust").table()
    assert_allclose(table["std_error"], np.sqrt(pulls**2 @ squares), 1e-9)
    assert_allclose(table["df"], (pulls**2).sum(axis=1) ** 2 / (pulls**4 @ (1 / room)), 1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + C(store)", "y ~ x + C(region) + C(store)"])
def test_a_saved_model_holds_two_triangles_and_loses_nothing(data, formula, tmp_path):
    fit = probreg.fit(formula, data)
    fit.save(tmp_path / "model.json")
    loaded = probreg.load(tmp_path / "model.json")
    one_square = len(fit.params) ** 2 * 8 * 4 / 3
    assert (tmp_path / "model.json").stat().st_size < 1.15 * one_square
    for live, other in [(fit, loaded), (fit.with_cov("robust"), loaded.with_cov("robust"))]:
        assert_array_equal(live.cov_params(), other.cov_params())
    assert_array_equal(fit.predict(data[:9], "mean"), loaded.predict(data[:9], "mean"))


def test_a_model_too_wide_to_save_is_refused(data, tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.results.saved.schema.MOST_COLUMNS", 10)
    with pytest.raises(ProbregError, match="Absorb the large factors"):
        probreg.fit("y ~ C(a)", data).save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_the_search_for_a_variance_model_on_a_wide_design():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.uniform(1, 9, size=(4000, 170))).add_prefix("x")
    noise = random.normal(size=4000)
    sds = data.x7**1.5 * np.exp(data.x50 / 8)
    chosen = probreg.fit("y ~ .", data.assign(y=data.x0 + sds * noise), variance="auto")
    assert chosen.variance_model.formula == "~ log(x7) + x50"
    assert not probreg.fit("y ~ .", data.assign(y=data.x0 + noise), variance="auto").variance_model


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_a_column_that_is_barely_new_outlives_an_aliased_one():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 40))
    data = {"a": a, "twin": 2 * a, "b": b, "near": b + 3e-12 * c, "y": a + c + noise}
    fit = probreg.fit("y ~ a + twin + b + near", data)
    assert list(fit.aliased) == ["twin"]
    assert_allclose(fit.ssr, np.linalg.lstsq(np.c_[a, b, c, np.ones(40)], data["y"])[1], 1e-4)
