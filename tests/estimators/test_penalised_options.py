"""Ridge and the lasso are the elastic net's two ends, whatever else is asked for."""

import pytest
from pandas.testing import assert_frame_equal

import probreg

FORMULA = "y ~ x + z + u + w + year"


@pytest.mark.parametrize(("shorthand", "l1_ratio"), [(probreg.ridge, 0), (probreg.lasso, 1)])
def test_the_seed_deals_the_folds(sample, shorthand, l1_ratio):
    seeded = shorthand(FORMULA, sample, folds=4, seed=7)
    general = probreg.elastic_net(FORMULA, sample, l1_ratio=l1_ratio, folds=4, seed=7)
    assert_frame_equal(seeded.cv, general.cv)
    assert not seeded.cv.equals(shorthand(FORMULA, sample, folds=4, seed=8).cv)
