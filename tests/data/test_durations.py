"""A duration is a number of days, and not a date."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import probreg


def test_a_fit_on_durations_is_in_days_and_predicts_from_plain_days(line):
    slope, intercept = np.polyfit(line.t / 24, line.y, 1)
    fit = probreg.fit("y ~ wait", line.assign(wait=pd.to_timedelta(line.t, unit="h")))
    assert_allclose(fit.params, [intercept, slope], 1e-10)
    for wait in ([1.5], pd.to_timedelta(["36h"])):
        assert_allclose(fit.predict(pd.DataFrame({"wait": wait})), intercept + 1.5 * slope, 1e-10)
