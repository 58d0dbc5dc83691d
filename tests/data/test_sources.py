"""Streamed files and Dask give the fit of the same rows in memory."""

import os
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import probreg
from probreg.data import streams

FORMULA = "y ~ g + center(z) + poly(u, 2) + bs(x, df=4)"
pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def parts(sample):
    """Give partitions, of which one is empty, one has no usable row, and one has its own level."""
    data = sample.drop(columns="gap").assign(firm="firm " + sample.firm.astype(str))
    data.loc[100:, "g"] = data.g[100:].replace("a", "late")
    data.loc[:9, "y"] = np.nan
    return [data[:10], data[10:50], data[:0], data[50:100], data[100:]]


@pytest.fixture(params=["parquet", "csv", "threads", "cluster"])
def source(request, parts, tmp_path, monkeypatch):
    if request.param in ("parquet", "csv"):
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
        for number, part in enumerate(parts):
            getattr(part, f"to_{request.param}")(
                tmp_path / f"{number}.{request.param}", index=False
            )
        yield str(tmp_path / f"*.{request.param}")
    else:
        with dask.config.set(
            scheduler=request.getfixturevalue("client") if request.param == "cluster" else "threads"
        ):
            yield dd.from_map(lambda number: parts[number], range(len(parts)), meta=parts[0][:0])


def same(ask, source, parts, rtol=1e-10):
    assert_allclose(*(np.asarray(ask(data), float) for data in (source, pd.concat(parts))), rtol)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w", "cov_type": "robust"},
        {"cluster": ["firm", "w"]},
        {"cluster": "firm", "cov_type": "robust"},
        {"cov_type": "HAC", "lags": 3},
        {"variance": "~ log(x)"},
    ],
)
def test_fits(source, parts, options):
    same(
        lambda data: probreg.fit(FORMULA, data, **options).table()[["estimate", "std_error", "df"]],
        source,
        parts,
    )


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(
    "source",
    ["parquet", "csv", "threads", pytest.param("cluster", marks=pytest.mark.slow)],
    indirect=True,
)
def test_what_follows_a_fit(source, parts, tmp_path):
    fit, expected = (probreg.fit("y ~ g + z + x", data) for data in (source, pd.concat(parts)))
    assert fit.dropped.to_dict() == {"y": 10}
    assert fit.resid.index.equals(expected.resid.index)
    checks = fit.diagnose()
    assert_allclose(checks.table["statistic"], expected.diagnose().table["statistic"], 1e-10)
    assert checks.advice[0] == expected.diagnose().advice[0]
    assert_allclose(fit.effects(by="h"), expected.effects(by="h"), 1e-9)
    assert_allclose(fit.predict(source), expected.predict(pd.concat(parts)), 1e-10)
    means = [f.bayes(sampler="exact", seed=1).table()["estimate"] for f in (fit, expected)]
    assert (abs(means[0] - means[1])[:-1] < 0.1 * fit.bse).all()
    same(lambda data: probreg.ridge("y ~ g + z + x + u", data).cv, source, parts)
    fit.report(tmp_path / "report.html", bayes=False)
    assert "Before weighting" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_worker_may_die_mid_fit(client, parts, tmp_path):
    marks = str(tmp_path)

    def load(number):
        """Kill the worker on the third reading of one partition, which is within the passes."""
        if number == 3:
            os.mkdir(f"{marks}/{len(os.listdir(marks))}")  # noqa: PTH102, PTH208
            if len(os.listdir(marks)) == 3:  # noqa: PTH208
                os._exit(1)
        return parts[number]

    with dask.config.set(scheduler=client):
        same(
            lambda data: probreg.fit(FORMULA, data, cov_type="HC3").bse,
            dd.from_map(load, range(5), meta=parts[0][:0]),
            parts,
        )
    assert len(list(tmp_path.iterdir())) > 3


def test_a_file_that_changes_between_passes_is_an_error(sample, tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    sample.to_csv(path := tmp_path / "data.csv", index=False)
    fit = probreg.fit("y ~ x", path)
    sample[1:].to_csv(path, index=False)
    with pytest.raises(probreg.ProbregError, match="changed"):
        fit.influence()


@pytest.mark.parametrize("rows", [99, 101])
def test_a_dask_table_that_loses_or_gains_rows_between_passes_is_an_error(sample, tmp_path, rows):
    sample[:100].to_csv(path := tmp_path / "data.csv", index=False)
    with dask.config.set(scheduler="synchronous"):
        fit = probreg.fit("y ~ x", dd.from_map(pd.read_csv, [path], meta=sample[:0]))
        sample[:rows].to_csv(path, index=False)
        with pytest.raises(probreg.ProbregError, match="changed between two passes"):
            fit.diagnose()


def test_a_small_file_is_read_once_under_the_formulas_spelling(sample, tmp_path):
    sample.rename(columns=str.upper).to_csv(path := tmp_path / "data.csv", index=False)
    fit = probreg.fit("y ~ g + x", path, weights="w")
    assert_allclose(
        fit.with_cov(cluster="firm").bse,
        probreg.fit("y ~ g + x", sample, weights="w", cluster="firm").bse,
    )
    path.unlink()
    assert_allclose(fit.resid, probreg.fit("y ~ g + x", sample, weights="w").resid)


def test_text_levels_that_look_like_numbers_stay_text_in_new_files(sample, tmp_path):
    data = sample.assign(g=sample.g.map({"a": "01", "b": "02", "c": "X"}))
    fit = probreg.fit("y ~ C(g)", data)
    data[data.g != "X"].to_csv(path := tmp_path / "new.csv", index=False)
    assert_allclose(fit.predict(path), fit.fittedvalues[data.g != "X"])


def test_a_part_in_which_a_column_is_all_missing(sample, tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    parts = [sample[:40].assign(x=np.nan), sample[40:]]
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    same(lambda data: probreg.fit("y ~ x", data).table(), tmp_path, parts)


def test_splines_on_a_frame_that_is_sent_to_the_workers(client, sample):
    with dask.config.set(scheduler=client):
        same(
            lambda data: probreg.fit("y ~ bs(x, df=4)", data).bse,
            dd.from_pandas(sample, 2),
            [sample],
        )


def test_serial_dates_are_not_taken_silently(line, tmp_path):
    line.assign(date=45_000 + line.t).to_csv(tmp_path / "data.csv", index=False)
    with pytest.warns(probreg.ProbregWarning, match="serial dates"):
        assert_allclose(
            probreg.fit("y ~ date", tmp_path / "data.csv").params["date"],
            probreg.fit("y ~ t", line).params["t"],
        )


@pytest.mark.parametrize(
    "labels", [["Total", "Average"], ["Total", "Mean", "Count"], ["Mean", "Total"]]
)
def test_totals_above_other_statistics_are_left_out(line, tmp_path, labels):
    table = line[["g", "t", "y"]]
    summaries = table[["t", "y"]].agg(
        [{"Total": "sum", "Count": "count"}.get(label, "mean") for label in labels]
    )
    pd.concat([table, summaries.assign(g=labels)]).to_csv(tmp_path / "data.csv", index=False)
    with pytest.warns(probreg.ProbregWarning, match="left out"):
        same(lambda data: probreg.fit("y ~ t", data).table(), tmp_path / "data.csv", [table])


def test_totals_in_a_parquet_file_are_refused(line, tmp_path):
    pd.concat([line, line[["t", "y"]].agg(["sum"])]).to_parquet(
        path := tmp_path / "data.parquet", index=False
    )
    with pytest.raises(probreg.ProbregError, match="looks like totals"):
        probreg.fit("y ~ t", path)
    assert probreg.fit("y ~ t", probreg.read(path, keep_totals=True)).nobs == 61


def test_dates_without_separators(line, tmp_path):
    data = line.assign(day=pd.date_range("2020-01-01", periods=60, freq="5D"))
    data.to_csv(tmp_path / "data.csv", index=False, date_format="%Y%m%d")
    same(lambda data: probreg.fit("y ~ day", data).table(), tmp_path / "data.csv", [data])


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_text_of_many_levels_is_coded_once(parts, form, tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    monkeypatch.setattr("probreg.data.streams.MANY_LEVELS", 2)
    monkeypatch.setattr("probreg.data.streams.CODED_TOGETHER", 45)
    parts[1] = parts[1].assign(firm=parts[1].firm.mask(parts[1].index == 20))
    for number, part in enumerate(parts):
        getattr(part, f"to_{form}")(tmp_path / f"{number}.{form}", index=False)

    def ask(data):
        fit = probreg.fit("y ~ x + z | firm", data, cluster="firm")
        return np.r_[fit.params, fit.bse, fit.resid, fit.predict(data).dropna()]

    with mock.patch.object(streams, "_joined", side_effect=streams._joined) as joined:
        same(ask, tmp_path, parts, 1e-9)
    assert 1 <= joined.call_count <= 2  # for the fit, and perhaps for the predictions
