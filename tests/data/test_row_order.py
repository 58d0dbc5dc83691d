"""Two passes over a shuffled or merged Dask frame need not share an order."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg


def restless(frame, relabel=False):
    """Give a Dask frame whose rows come in a new order each time that it is computed."""

    def part(number):
        rows = frame[number::3].sample(frac=1)
        return rows.reset_index(drop=True) if relabel else rows

    return dd.from_map(part, range(3), meta=frame[:0])


@pytest.fixture(params=["restless", "shuffle"])
def shuffled(request, sample):
    sample.loc[::7, "x"] = np.nan
    return (
        restless(sample) if request.param == "restless" else dd.from_pandas(sample, 4).shuffle("g")
    )


def test_values_stand_under_their_own_labels(shuffled, sample, block_rows):
    block_rows(16)
    options = {"weights": "f", "weight_type": "frequency"}
    fit, expected = (probreg.fit("y ~ x + g", data, **options) for data in (shuffled, sample))
    for member in ("resid", "wresid", "fittedvalues"):
        assert_allclose(getattr(fit, member).sort_index(), getattr(expected, member))
    assert_allclose(fit.influence().sort_index(), expected.influence())
    assert_allclose(fit.to_statsmodels().resid.sort_index(), expected.to_statsmodels().resid)
    assert_allclose(fit.predict(shuffled).sort_index(), expected.predict(sample))


def test_several_responses_are_predicted_in_one_pass(sample):
    multi = probreg.fit("y + I(2 * y) ~ x", sample)
    predicted = multi.predict(restless(sample, relabel=True)).to_numpy()
    assert_allclose(predicted[:, 1], 2 * predicted[:, 0])


def test_models_on_the_same_rows_compare(sample):
    def compared(data):
        return probreg.compare(*(probreg.fit(f, data) for f in ("y ~ x", "y ~ x + z"))).tests[0]

    assert_allclose(compared(restless(sample, relabel=True)).statistic, compared(sample).statistic)
