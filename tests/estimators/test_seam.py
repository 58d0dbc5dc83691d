"""An estimator that is not least squares gets all of inference through `Estimate`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.design.preparing import prepare
from probreg.estimators.estimate import Estimate, Residuals
from probreg.inference.anova import anova
from probreg.inference.covariances.choice import sandwich
from probreg.inference.covariances.covariance import classical
from probreg.inference.tables import coefficients
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates
from probreg.spec import Spec


class Within(Estimate):
    """Slopes within clusters, for rows that come as one batch."""

    def __init__(self, rows):
        [batch] = rows.total(lambda batch: [batch])
        x, y = self.demeaned(batch)
        r = np.linalg.qr(x.T, mode="r")
        zeros = np.zeros(len(r))
        self.recipe = rows.recipe
        self.row_counts = rows.row_counts
        self.coordinates = Coordinates(
            np.arange(len(r)), r, np.linalg.inv(r), zeros, zeros, zeros, False, len(y), zeros
        )
        self.params = self.coef = np.linalg.lstsq(x.T, y)[0]
        self.ssr = np.square(y - self.coef @ x).sum()
        self.shifted_mean = 0.0
        self.firms = len(set(batch.chunk.columns["firm"].values))

    @staticmethod
    def demeaned(batch):
        members = np.equal.outer(*[batch.chunk.columns["firm"].values] * 2)
        centring = np.eye(batch.size) - members / members.sum(axis=0)
        return batch.x.dense @ centring, batch.y[0] @ centring

    @property
    def df_resid(self):
        return self.nobs - self.rank - self.firms

    def residuals(self, batch):
        x, y = self.demeaned(batch)
        return Residuals(self, batch, Block(x), y)

    def df(self, directions):
        return self.df_resid


@pytest.mark.parametrize("kind", ["classical", "HC1"])
def test_a_within_estimator_equals_the_fit_with_dummies(sample, kind):
    rows = prepare(Spec("y ~ 0 + x + z", cluster="firm"), sample).under(clusters=())
    estimate = Within(rows)
    covariance = classical(estimate) if kind == "classical" else sandwich(estimate, rows, kind)
    dummies = probreg.fit("y ~ x + z + C(firm)", sample, cov_type=kind)
    assert_allclose(coefficients(covariance).frame, dummies.table().loc[["x", "z"]])
    assert_allclose(anova(covariance, 2), dummies.anova().loc[["x", "z"]])
