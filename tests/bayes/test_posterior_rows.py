"""How a posterior reads, pairs and keeps the rows of its fit."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.bayes.containers import tail_length
from probreg.numerics.psis import smoothed

pytestmark = pytest.mark.xdist_group("pymc")


@pytest.fixture
def scores():
    """Give rows whose responses are mostly tied, so that those alone cannot pair them."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 90))
    frame = pd.DataFrame({"x": x, "z": z, "g": random.choice(list("abc"), 90)})
    return frame.assign(y=np.round(x + z / 2 + random.normal(size=90)), f=np.arange(90) % 3 + 1)


def restless(frame):
    """Give a Dask frame with a new order, and new labels, each time that it is computed."""

    def part(number):
        return frame[number::3].sample(frac=1).reset_index(drop=True)

    return dd.from_map(part, range(3), meta=frame[:0])


def posterior(formula, data, **options):
    return probreg.fit(formula, data, **options).bayes(sampler="exact", draws=250, seed=1)


def pointwise(result, formula, frame):
    """Give each row's elpd in the frame's own order, from the draws."""
    draws = result.idata.posterior
    y, x = patsy.dmatrices(formula, frame, return_type="dataframe")
    means = draws["coef"].sel(term=list(x)).to_numpy() @ x.to_numpy().T
    log = stats.norm.logpdf(y["y"], means, draws["sigma"].to_numpy()[..., None])
    count = draws["sigma"].size
    length = tail_length(count, min(result.table()["ess_bulk"].mean() / count, 1))
    return smoothed(log.reshape(count, -1), length).elpd


def assert_paired(scores, first, second, **options):
    small, large = posterior("y ~ x", first, **options), posterior("y ~ z + g", second, **options)
    gaps = pointwise(small, "y ~ x", scores) - pointwise(large, "y ~ z + g", scores)
    gaps = np.repeat(gaps, scores["f"] if options else 1)
    last = probreg.compare(small, large).table.iloc[-1]
    assert_allclose(last[["elpd_diff", "diff_se"]], [gaps.sum(), gaps.std() * len(gaps) ** 0.5])


@pytest.mark.parametrize("options", [{}, {"weights": "f", "weight_type": "frequency"}])
def test_loo_pairs_rows_that_come_in_any_order(scores, options):
    assert_paired(scores, restless(scores), restless(scores), **options)
    assert_paired(scores, scores, restless(scores), **options)


@pytest.mark.parametrize("labels", [1, 4, 90])
def test_loo_pairs_rows_whose_labels_repeat(scores, labels):
    labelled = scores.set_axis(np.arange(90) % labels)
    assert_paired(scores, labelled, labelled)
    assert_paired(scores, labelled, labelled.sample(frac=1, random_state=1))


def test_loo_pairs_by_no_column_that_differs_between_the_tables(scores):
    other = scores.assign(x=scores["x"].to_numpy()[::-1])
    assert_paired(scores, restless(scores), restless(other))


def test_loo_refuses_rows_that_nothing_can_pair(scores):
    models = [posterior(f"y ~ {name}", restless(scores[["y", name]])) for name in ("x", "z")]
    with pytest.raises(ProbregError, match="neither labels nor values"):
        _ = probreg.compare(*models).table


def test_ties_are_named_whatever_the_order_of_the_rows(scores):
    tied = scores.assign(y=np.where(np.arange(90) < 60, 0.1, scores["z"]))
    counted = probreg.fit("y ~ x", restless(tied), weights="f", weight_type="frequency")
    for _ in range(5):
        with pytest.raises(ProbregError, match=r"120 of 180 rows are tied at y = 0\.1\."):
            counted.bayes(likelihood="student")


def test_pymc_model_refuses_frequencies_too_large_to_repeat(scores):
    fit = probreg.fit("y ~ x", scores, weights="f * 1e9", weight_type="frequency")
    with pytest.raises(ProbregError, match="PyMC needs each observation as a row"):
        fit.pymc_model()


def test_a_pickle_holds_nothing_of_the_rows_that_are_not_in_use(scores):
    names = ["left out", *(f"row {number}" for number in range(1, 90))]
    scores.index = pd.MultiIndex.from_arrays([names, scores["g"]])
    scores.iloc[0, scores.columns.get_indexer(["x", "y"])] = [np.nan, 1234.5678]
    original = posterior("y ~ x", scores)
    pareto_k = original.loo().pareto_k
    checks = original.check()
    pickled = pickle.dumps(original)
    assert b"left out" not in pickled
    assert np.float64(1234.5678).tobytes() not in pickled
    restored = pickle.loads(pickled)
    assert_allclose(restored.loo().pareto_k, pareto_k)
    assert_frame_equal(restored.check(), checks)
