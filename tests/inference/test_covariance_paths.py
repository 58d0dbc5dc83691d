"""Each way of computing a sandwich gives the same one, and so does each form of the same data."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.design.coding import design
from probreg.inference.covariances import cr2, heteroskedastic, leverage, satterthwaite

pytestmark = pytest.mark.filterwarnings("ignore:These 40 times are")

FORMULA = "y ~ x + z + g"
DUMMIES = "y ~ x + z + g + shop"  # enough of them to be held sparse
WEIGHTS = [{}, {"weights": "w"}, {"weights": "f", "weight_type": "frequency"}]
COVARIANCES = [
    {"cov_type": "robust"},
    {"cluster": "firm"},
    {"cluster": ["firm", "year"]},
    {"cluster": ["firm", "year"], "cov_type": "cluster"},
    {"cov_type": "HAC", "time": "year"},
    {"variance": "~ x"},
    {"variance": "~ x", "cluster": "firm"},
]


def panel(rows, firms):
    """Give uneven firms, of which the first holds a tenth of the rows."""
    random = np.random.default_rng(0)
    firm = random.integers(1, firms, rows) * (random.random(rows) > 0.1)
    x, z, noise = random.normal(size=(3, rows)) + random.normal(size=(3, firms))[:, firm] / 2
    columns = {
        "x": x,
        "z": z,
        "y": x + noise * np.exp(x / 4),
        "g": random.choice(list("abc"), rows),
        "shop": random.choice([f"shop {number}" for number in range(26)], rows),
        "w": random.uniform(0.5, 2, rows),
        "f": random.integers(1, 4, rows),
        "firm": firm,
        "year": random.integers(1980, 2020, rows),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def data():
    return panel(600, 40)


def errors(fit, new):
    tables = [fit.table(), fit.effects(), fit.predict(new[:20], "mean")]
    return np.concatenate([table["std_error"] for table in tables])


def degrees(fit, new):
    """Give the df of coefficients, effects and joint tests."""
    joint = [fit.test("x, z").df_denom, *fit.anova().attrs["df_denom"].values()]
    return np.concatenate([fit.table()["df"], fit.effects()["df"], joint])


def margins(fit, new):
    table = fit.predict(new[:20], "mean")
    return (table["upper"] - table["mean"]).to_numpy()


def answers(fit, new):
    return [ask(fit, new) for ask in (errors, degrees, margins)]


def same(actual, expected):
    assert np.isfinite(np.concatenate(expected)).all()
    assert_allclose(np.concatenate(actual), np.concatenate(expected), 1e-8)


def same_but_for_fewer_df(actual, expected, least):
    assert_allclose(actual[0], expected[0], 1e-9)
    ratios = actual[1] / expected[1]
    assert least < ratios.min() < 1 - 1e-6
    assert ratios.max() < 1 + 1e-9
    widening = actual[2] / expected[2]
    assert 1 - 1e-9 < widening.min() <= widening.max() < 1.1


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("formula", "firms"), [(FORMULA, 300), (DUMMIES, 1500)])
@pytest.mark.parametrize("has_heavy", [True, False])
def test_the_series_for_light_clusters_is_cr2(formula, firms, has_heavy, weights, monkeypatch):
    data = panel(4000, firms)
    if not has_heavy:
        data = data.assign(firm=data.index // (1 if formula == DUMMIES else 4))
    exact = answers(probreg.fit(formula, data, cluster="firm", **weights), data)
    monkeypatch.setattr(cr2, "DECOMPOSED_CELLS", 0)
    monkeypatch.setattr("probreg.inference.covariances.low_leverage.SUMMED_CELLS", 3 * firms)
    fit = probreg.fit(formula, data, cluster="firm", **weights)
    assert fit._state.covariance.degrees.undecomposed
    assert "approximate" in repr(fit)
    same_but_for_fewer_df(answers(fit, data), exact, least=0.5)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("formula", [FORMULA, DUMMIES])
def test_rows_that_are_not_held(data, formula, weights, monkeypatch, block_rows):
    exact = answers(probreg.fit(formula, data, cov_type="robust", **weights), data)
    monkeypatch.setattr(heteroskedastic, "STORED_ROWS", 0)
    block_rows(170)
    fit = probreg.fit(formula, data, cov_type="robust", **weights)
    assert "approximate" in repr(fit)
    same_but_for_fewer_df(answers(fit, data), exact, least=0.85)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("cluster", [None, "firm"])
def test_the_bound_on_df_is_a_little_below_them(data, cluster, weights, monkeypatch):
    options = {"cov_type": "robust", "cluster": cluster, **weights}
    exact = answers(probreg.fit(FORMULA, data, **options), data)
    monkeypatch.setattr(satterthwaite, "EXACT_COST", 0)
    same_but_for_fewer_df(answers(probreg.fit(FORMULA, data, **options), data), exact, least=0.7)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("options", COVARIANCES)
@pytest.mark.parametrize("is_wide", [True, False])
def test_sparse_dummies_equal_dense_ones(data, is_wide, options, weights, monkeypatch):
    def ask():
        fit = probreg.fit(DUMMIES, data, **options, **weights)
        table = fit.table()
        return fit, [errors(fit, data), table["df"], margins(fit, data), [fit.test("g").p_value]]

    with monkeypatch.context() as patch:
        patch.setattr(design, "SPARSE_FROM", 10**6)
        patch.setattr(design, "_cached_design", design._cached_design.__wrapped__)
        dense, expected = ask()
    assert not dense._state.estimate.whitener.is_deferred
    if is_wide:
        monkeypatch.setattr(leverage, "WIDE", 0)
    fit, actual = ask()
    assert fit._state.estimate.whitener.is_deferred
    assert leverage.stays_sparse(fit._state.estimate) == is_wide
    same(actual, expected)


@pytest.mark.parametrize("cov_type", ["robust", "cluster"])
def test_hundreds_of_dummies_for_the_clusters_leave_the_within_slope(cov_type):
    data = panel(3000, 330)
    with pytest.warns(probreg.ProbregWarning, match="rests on one cluster"):
        fit = probreg.fit("y ~ x + C(firm)", data, cluster="firm", cov_type=cov_type)
    assert leverage.stays_sparse(fit._state.estimate)
    within = data[["x", "y"]] - data.groupby("firm")[["x", "y"]].transform("mean")
    expected = probreg.fit("y ~ 0 + x", within, cluster=data.firm, cov_type=cov_type)
    factor = np.sqrt(expected.df_resid / fit.df_resid) if cov_type == "cluster" else 1
    assert_allclose(fit.bse["x"], factor * expected.bse["x"], 1e-9)
    assert 0.9 < fit.table()["df"]["x"] / expected.table()["df"]["x"] < 1 + 1e-9


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("is_wide", [True, False])
def test_long_clusters_may_be_packed_as_they_come(data, is_wide, weights, monkeypatch, block_rows):
    data = data.assign(firm=data.firm % 8)
    formula = "y ~ x + z + shop"
    expected = probreg.fit(formula, data, cluster="firm", **weights).table()
    monkeypatch.setattr(leverage, "WIDE", 0 if is_wide else 300)
    monkeypatch.setattr(leverage, "UNPACKED_CELLS", 0)
    monkeypatch.setattr(leverage, "STACKED_CELLS", 1)
    monkeypatch.setattr(satterthwaite, "PROJECTED_CELLS", 1)
    block_rows(50)
    assert_allclose(probreg.fit(formula, data, cluster="firm", **weights).table(), expected, 1e-8)


@pytest.fixture(params=["csv", "parquet", "dask"])
def source_of(request, tmp_path, monkeypatch, block_rows):
    """Give a function that turns a frame into a source, which is then read in small blocks."""

    def source_of(data):
        block_rows(len(data) // 7)
        if request.param == "dask":
            return dd.from_pandas(data, npartitions=3)
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
        path = tmp_path / f"data.{request.param}"
        getattr(data, f"to_{request.param}")(path, index=False)
        return path

    with dask.config.set(scheduler="synchronous"):
        yield source_of


@pytest.mark.parametrize("options", COVARIANCES)
def test_sources_equal_memory(data, options, source_of):
    data = data.assign(firm="firm " + data.firm.astype(str))
    expected = answers(probreg.fit(FORMULA, data, weights="w", **options), data)
    same(answers(probreg.fit(FORMULA, source_of(data), weights="w", **options), data), expected)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_sources_equal_memory_where_leverages_are_not_held(cluster, source_of, monkeypatch):
    data = panel(3000, 500)
    data["firm"] = "firm " + data.firm.astype(str)
    monkeypatch.setattr(cr2, "DECOMPOSED_CELLS", 0)
    monkeypatch.setattr(heteroskedastic, "STORED_ROWS", 0)
    options = {"cov_type": "robust", "cluster": cluster}
    expected = answers(probreg.fit(FORMULA, data, **options), data)
    same(answers(probreg.fit(FORMULA, source_of(data), **options), data), expected)


def test_a_multiple_of_a_coefficient_has_its_df_without_a_pass(data, monkeypatch):
    monkeypatch.setattr(heteroskedastic, "STORED_ROWS", 0)
    fit = probreg.fit(FORMULA, data, cov_type="robust")
    asked = {"multiple": "-3 * z", "near": "z + 1e-4 * x", "apart": "z + x"}
    df = fit.estimate(asked)["df"]
    assert_allclose(df["multiple"], df["near"], rtol=1e-3)
    assert df["multiple"] != df["near"]
    assert abs(df["apart"] / df["multiple"] - 1) > 1e-3
    monkeypatch.setattr(heteroskedastic._StreamedRows, "total_variances", None)
    assert fit.estimate("-3 * z")["df"].item() == fit.table()["df"]["z"]


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_one_wild_row_does_not_sink_the_bound_on_df(data, cluster, monkeypatch):
    wild = data.assign(x=data.x.where(data.index > 0, 9999))
    new = data.assign(x=5 * data.x)
    options = {"cov_type": "robust", "cluster": cluster}
    fit = probreg.fit(FORMULA, wild, **options)
    exact = margins(fit, new), fit.table()["df"], fit.test("x, z").df_denom
    monkeypatch.setattr(satterthwaite, "EXACT_COST", 0)
    monkeypatch.setattr(heteroskedastic, "STORED_ROWS", 0)
    fit = probreg.fit(FORMULA, wild, **options)
    assert pd.Series(margins(fit, new) / exact[0]).between(1, 1.2).all()
    assert (fit.table()["df"] / exact[1]).between(0.7, 1).all()
    if not cluster:
        assert 0.9 * exact[2] < fit.test("x, z").df_denom <= exact[2]


@pytest.mark.parametrize("options", COVARIANCES)
def test_a_constant_alone_has_no_effects(data, options):
    assert probreg.fit("y ~ 1", data, **options).effects().empty


CHANGES = {
    "units": lambda data: data.assign(x=data.x * 1e-7, z=data.z * 1e9, y=data.y * 1e5),
    "origin": lambda data: data.assign(x=data.x + 1e4, z=data.z - 1e5, y=data.y + 1e5),
    "order": lambda data: data.sample(frac=1, random_state=0),
    "labels": lambda data: data.assign(firm=(data.firm * 7 % 41).map("firm {}".format)),
    "fractional labels": lambda data: data.assign(firm=-data.firm / 3, year=data.year * 5),
    "weight scale": lambda data: data.assign(w=data.w * 1e8),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("options", COVARIANCES)
def test_what_changes_nothing(data, options, change):
    def ask(rows):
        fit = probreg.fit(FORMULA, rows, weights="w", **options)
        slopes = fit.table()[1:]
        widths = margins(fit, rows.sort_index()) / rows.y.std()
        return [slopes["statistic"], slopes["df"], fit.anova()["statistic"], [fit.fvalue], widths]

    same(ask(CHANGES[change](data)), ask(data))


@pytest.mark.parametrize("options", COVARIANCES)
def test_frequency_weights_are_repeated_rows(data, options):
    fit = probreg.fit(FORMULA, data, weights="f", weight_type="frequency", **options)
    expected = probreg.fit(FORMULA, data.loc[data.index.repeat(data.f)], **options)
    same(answers(fit, data), answers(expected, data))


def test_a_cluster_for_each_row_is_no_clustering(data):
    fit = probreg.fit(FORMULA, data, cluster=np.arange(len(data)))
    same(answers(fit, data), answers(probreg.fit(FORMULA, data, cov_type="robust"), data))


def test_two_ways_are_the_sum_of_each_with_the_smaller_df(data):
    data = data.assign(year=data.year % 38)
    both, *each = (
        probreg.fit(FORMULA, data, cluster=c) for c in (["firm", "year"], "firm", "year")
    )
    assert_allclose(both.cov_params(), sum(fit.cov_params() for fit in each), 1e-10)
    by_firm, by_year = (degrees(fit, data) for fit in each)
    assert (by_firm < by_year).any()
    assert (by_firm > by_year).any()
    assert_allclose(degrees(both, data), np.minimum(by_firm, by_year), 1e-10)
    assert "conservative" in repr(both)


def test_with_cov_keeps_the_clusters_until_told_to_drop_them(data):
    clustered = probreg.fit(FORMULA, data, cluster="firm", cov_type="cluster")
    for arguments, cluster in (({}, "firm"), ({"cluster": []}, None)):
        expected = probreg.fit(FORMULA, data, cov_type="robust", cluster=cluster)
        same(answers(clustered.with_cov("robust", **arguments), data), answers(expected, data))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("cluster", [None, "firm"])
def test_costly_predictions_get_df_that_barely_widen_them(data, cluster, weights, monkeypatch):
    fit = probreg.fit(DUMMIES, data, cov_type="robust", cluster=cluster, **weights)
    monkeypatch.setattr(satterthwaite, "QUICK_COST", np.inf)
    exact = margins(fit, data)
    monkeypatch.setattr(satterthwaite, "QUICK_COST", 0)
    fit = probreg.fit(DUMMIES, data, cov_type="robust", cluster=cluster, **weights)
    widening = margins(fit, data) / exact
    assert 1 - 1e-12 < widening.min() <= widening.max() < 1.0015
