"""Rows that depend on each other."""

import numpy as np
import pandas as pd
import pytest

SIZES = [4, 6, 8, 10, 12, 15, 20, 30, 45]


@pytest.fixture
def clustered():
    """Give a function from a seed to nine uneven clusters, where y = 1 + x + errors."""

    def make(seed, sizes=SIZES):
        random = np.random.default_rng(seed)
        g = np.repeat(np.arange(len(sizes)), sizes)
        shared_x, shared_error, junk, more_junk = random.normal(size=(4, len(sizes)))[:, g]
        own_x, own_error, z = random.normal(size=(3, len(g)))
        x = shared_x + own_x / 2
        y = 1 + x + shared_error + own_error
        columns = {"y": y, "x": x, "z": z, "junk": junk, "more_junk": more_junk}
        return pd.DataFrame(columns | {"g": g, "t": np.arange(len(g))})

    return make
