"""What must not change a fit with groups: units, origins, order, blocks, labels and the source."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import probreg

MODELS = [
    ("y ~ x + z | g + h", {"cluster": "top"}),
    ("y ~ x + z | top:h + g", {"cov_type": "robust"}),
    ("y ~ x + z | g", {"variance": "~ z"}),
    ("y ~ x + z + (1 + x | g) + (1 | h)", {}),
    ("y ~ x + z + (1 | top/g)", {"cluster": "top"}),
    ("y ~ x + z + (1 | g)", {"variance": "~ z"}),
]
COLUMNS = ["estimate", "std_error", "df"]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(5)
    g = np.r_[random.integers(48, size=397), 48:51]  # the last are alone
    h = random.integers(4, size=400)
    x, z, noise = random.normal(size=(3, 400))
    effects = random.normal(size=(4, 51))
    y = (
        x
        + effects[0, g]
        + effects[1, g] * x
        + effects[2, g // 6]
        + effects[3, h]
        + noise * np.exp(z / 3)
    )
    x[::57] = np.nan
    w = random.uniform(0.5, 2, 400)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "top": g // 6, "h": h, "w": w})


@pytest.fixture(params=MODELS, ids=[formula for formula, _ in MODELS], scope="module")
def fitted(request):
    formula, options = request.param
    return lambda data, weights="w": probreg.fit(formula, data, weights=weights, **options)


@pytest.fixture(scope="module")
def plain(fitted, data):
    return fitted(data)


def slopes(fit):
    return fit.table().loc[["x", "z"], COLUMNS].to_numpy()


def assert_same(fit, plain):
    assert_allclose(slopes(fit), slopes(plain), 2e-5)
    assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    assert fit.llf == pytest.approx(plain.llf, rel=1e-8)


@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_units_and_origins(fitted, plain, data, scale):
    moved = fitted(data.assign(y=(data.y + 1e4) / scale, x=(data.x - 1e5) * scale))
    expected = slopes(plain) * [[scale**-2, scale**-2, 1], [1 / scale, 1 / scale, 1]]
    assert_allclose(slopes(moved), expected, 2e-5)


def test_the_scale_of_the_weights(fitted, plain, data):
    assert_same(fitted(data, "w * 1e9"), plain)


def test_row_order(fitted, plain, data):
    shuffled = fitted(data.sample(frac=1, random_state=0))
    assert_same(shuffled, plain)
    assert_allclose(shuffled.resid.sort_index(), plain.resid, atol=1e-5)


def test_block_size(fitted, plain, data, block_rows):
    block_rows(37)
    assert_same(fitted(data), plain)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda g: "é" + g.astype(str),
        lambda g: (g * 10**15 - 7).astype("Int64"),
        lambda g: g + 0.5,
        lambda g: pd.Timestamp("2020-01-01") + pd.to_timedelta(g, unit="D"),
        lambda g: pd.Categorical(g, categories=range(60, -1, -1)),
    ],
    ids=["text", "long", "float", "date", "category"],
)
def test_the_kind_of_label(fitted, plain, data, relabel):
    relabelled = data.assign(g=relabel(data.g), h=relabel(data.h))
    fit = fitted(relabelled)
    assert_same(fit, plain)
    assert_allclose(fit.predict(relabelled.loc[plain.resid.index]), plain.fittedvalues, atol=1e-5)


@pytest.mark.parametrize("source", ["polars", "csv", "parquet", "dask"])
def test_the_source(fitted, plain, data, source, tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    data = data.assign(g="g" + data.g.astype(str).str.zfill(2))
    if source == "polars":
        given = pl.from_pandas(data)
    elif source == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    else:
        given = str(tmp_path / f"*.{source}")
        for part in range(2):
            getattr(data[part::2], f"to_{source}")(tmp_path / f"{part}.{source}", index=False)
    fit = fitted(given)
    assert_same(fit, plain)
    for grouping in plain._estimate.recipe.groupings:
        ours, theirs = (fitted.group_effects(grouping.name) for fitted in (fit, plain))
        assert_allclose(ours, theirs, atol=1e-5)
    assert_allclose(fit.predict(data.loc[plain.resid.index]), plain.fittedvalues, atol=1e-5)
