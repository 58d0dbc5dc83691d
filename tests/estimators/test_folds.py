"""Folds of whole clusters, and of stretches of time."""

import html

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probreg
from probreg.design.preparing.prepare import prepare
from probreg.estimators.penalised.folds import fold_rule
from probreg.spec import Spec

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")
JUNK = [f"junk{number}" for number in range(20)]
WITH_JUNK = f"y ~ x + {' + '.join(JUNK)}"


def clustered(rng, clusters=30, rows=20):
    """Each cluster has its own level, of the response and of every junk predictor."""
    g = np.repeat(np.arange(clusters), rows)
    data = pd.DataFrame(rng.normal(size=(clusters, len(JUNK)))[g], columns=JUNK)
    x = rng.normal(size=len(g))
    return data.assign(g=g, x=x, y=x + rng.normal(size=clusters)[g] + rng.normal(size=len(g)))


def trending(rng, rho=0.95, rows=300):
    """Let the errors and the junk predictors wander independently."""
    drifts = signal.lfilter([0.3], [1, -rho], rng.normal(size=(1 + len(JUNK), rows)))
    x = rng.normal(size=rows)
    y = x + drifts[0] + rng.normal(size=rows)
    return pd.DataFrame(drifts[1:].T, columns=JUNK).assign(t=np.arange(rows), x=x, y=y)


def folds_of(data, folds=5, seed=0, **options):
    rows = prepare(Spec("y ~ x", **options), data)
    return rows.gather(fold_rule(rows, folds, seed))


@pytest.fixture
def data():
    frame = clustered(np.random.default_rng(0), rows=10).sample(frac=0.7, random_state=0)
    return frame.assign(name="c" + frame["g"].astype(str), t=frame.index // 3)


@pytest.mark.parametrize(
    ("options", "splitter", "count"),
    [({"cluster": "g"}, LeaveOneGroupOut(), 6), ({"time": "t", "folds": 4}, KFold(4), 4)],
)
def test_the_errors_are_those_of_scikit_learn(options, splitter, count):
    data = clustered(np.random.default_rng(0), clusters=6).assign(t=range(120))
    shrunk = probreg.ridge("y ~ x + junk0", data.sample(frac=1, random_state=0), **options)
    alpha = shrunk.penalty * len(data) * (1 - 1 / count)
    model = make_pipeline(StandardScaler(), Ridge(alpha))
    splits = list(splitter.split(data, groups=data["g"] if "cluster" in options else None))
    predicted = cross_val_predict(model, data[["x", "junk0"]], data["y"], cv=splits)
    assert_allclose(shrunk.cv.loc[shrunk.penalty, "mse"], np.mean((data["y"] - predicted) ** 2))
    assert f"{count}-fold" in str(shrunk.summary())


def test_clusters_are_whole_balanced_and_seeded_and_outrank_time(data):
    folds = folds_of(data, cluster="name", time="t")
    assert (pd.Series(folds, data.index).groupby(data["g"]).nunique() == 1).all()
    assert np.ptp(np.bincount(folds)) <= data["g"].value_counts().max()
    assert (folds != folds_of(data, seed=1, cluster="name", time="t")).any()


def test_stretches_are_unbroken_and_keep_a_time_together(data):
    by_time = pd.Series(folds_of(data, time="t"), data.index).groupby(data["t"])
    assert (by_time.nunique() == 1).all()
    assert by_time.first().is_monotonic_increasing
    assert_allclose(by_time.size().groupby(by_time.first()).sum(), [len(data) / 5] * 5, atol=3)


@pytest.mark.parametrize("options", [{"cluster": "g"}, {"cluster": "name"}, {"time": "t"}])
def test_source_order_and_blocks_change_nothing(data, options, block_rows, tmp_path, monkeypatch):
    expected = probreg.ridge("y ~ x + junk0", data, **options).cv
    block_rows(16)
    monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    data.to_csv(tmp_path / "data.csv", index=False)
    restless = dd.from_map(lambda part: data[part::3].sample(frac=1), range(3), meta=data[:0])
    for source in (data[::-1], tmp_path / "data.csv", restless):
        assert_allclose(probreg.ridge("y ~ x + junk0", source, **options).cv, expected)


@pytest.mark.parametrize(
    ("simulate", "options"),
    [
        (clustered, {"cluster": "g"}),
        (trending, {"time": "t"}),
        (lambda rng: trending(rng, rho=1), {"time": "t"}),
    ],
)
def test_junk_gets_less_weight_than_under_folds_of_rows(simulate, options):
    def junk(sample, **options):
        shrunk = probreg.lasso(WITH_JUNK, sample, **options)
        return shrunk.params[JUNK].abs() @ sample[JUNK].std()

    rng = np.random.default_rng(0)
    samples = [simulate(rng) for _ in range(40)]
    wins = sum(bool(junk(sample, **options) < junk(sample)) for sample in samples)
    assert stats.binomtest(wins, len(samples), alternative="greater").pvalue < 0.01


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(
    ("name", "column", "words"),
    [("cluster", "g", "whole clusters of g"), ("time", "t", "unbroken stretches of t")],
)
def test_the_summary_and_the_code_say_so(data, name, column, words, tmp_path, run):
    shrunk = probreg.lasso("y ~ x", data, **{name: column})
    shrunk.save(tmp_path / "fit.json")
    loaded = probreg.load(tmp_path / "fit.json")
    assert words in str(loaded.summary())
    loaded.report(tmp_path / "report.html")
    assert f'{name}="{column}"' in html.unescape((tmp_path / "report.html").read_text())
    data.to_csv(tmp_path / "rows.csv", index=False)
    assert words in str(run("fit", "y ~ x", "rows.csv", "--method", "lasso", f"--{name}", column))


def test_penalised_fits_take_lags(data):
    shrunk = probreg.ridge(
        "y ~ lag(x)", clustered(np.random.default_rng(0)).assign(t=range(600)), time="t", panel="g"
    )
    assert shrunk.nobs == 600 - 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": ["g", "t"]}, "only one column"),
        ({"cluster": "g", "subset": "g == 3"}, "'g' has one value"),
        ({"time": "0 * t"}, "has one value"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(probreg.ProbregError, match=message):
        probreg.ridge("y ~ x", data, **options)
