"""An estimator that is defined here, and nowhere else, is an ordinary `Fit`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.design.preparing.prepare import prepare
from probreg.estimators.description import Feature, Kind
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates
from probreg.results.state.fit import FitState
from probreg.spec import Spec


def demeaned(batch):
    is_same = np.equal.outer(*[batch.chunk.columns["firm"].values] * 2)
    centring = np.eye(batch.size) - is_same / is_same.sum(axis=0)
    return batch.x.dense @ centring, batch.y[0] @ centring


@dataclass(frozen=True, eq=False, kw_only=True)
class Within(Estimate):
    """Slopes within firms, for rows that come as one batch."""

    kind = Kind("within", "demeaning", frozenset({Feature.ROBUST_ERRORS, Feature.ROW_SANDWICHES}))
    saved_fields: ClassVar = {"firms": "firms"}

    firms: int

    @property
    def parameters(self):
        return self.rank + self.firms

    def residuals(self, batch):
        x, y = demeaned(batch)
        return Residuals(self, batch, Block(x), y)


def fit_within(data, cov_type=None):
    rows = prepare(Spec("y ~ 0 + x + z", cluster="firm"), data).under(clusters=())
    [batch] = rows.total(lambda batch: [batch])
    x, y = demeaned(batch)
    r = np.linalg.qr(x.T, mode="r")
    zeros = np.zeros(len(r))
    coef = np.linalg.lstsq(x.T, y)[0]
    estimate = Within(
        recipe=rows.recipe,
        row_counts=rows.row_counts,
        coordinates=Coordinates(
            np.arange(len(r)), r, np.linalg.inv(r), zeros, zeros, zeros, False, len(y), zeros
        ),
        params=coef,
        coef=coef,
        ssr=np.square(y - coef @ x).sum(),
        shifted_mean=0.0,
        solver="qr",
        firms=data.firm.nunique(),
    )
    return probreg.Fit(FitState.of(Spec(rows.recipe.formula, cov_type=cov_type), estimate, rows))


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_it_equals_the_fit_with_dummies_and_saves(sample, cov_type, tmp_path):
    dummies = probreg.fit("y ~ x + z + C(firm)", sample, cov_type=cov_type)
    live = fit_within(sample, cov_type)
    live.save(tmp_path / "fit.json")
    for fit in (live, probreg.load(tmp_path / "fit.json")):
        assert_allclose(fit.table(), dummies.table().loc[["x", "z"]])
        assert_allclose(fit.anova(), dummies.anova().loc[["x", "z"]])
        assert str(fit) == str(live)


def test_it_has_a_summary_a_comparison_and_a_report(sample, tmp_path):
    fit = fit_within(sample)
    absorbed = probreg.fit("y ~ x + z | firm", sample)
    assert str(fit).startswith("demeaning: y ~ 0 + x + z")
    assert f"R2 {absorbed.rsquared_within:.4f}" in str(fit)
    comparison = probreg.compare(fit, absorbed)
    assert_allclose(*comparison.bse.to_numpy().T)
    assert "demeaning has no test" in comparison.tests[0].reason
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"{fit.params['x']:.4f}"[:-1] in page
    assert "has no posterior" in page
    assert "has no diagnosis" in page


@pytest.mark.parametrize(
    "member", ["diagnose", "influence", "plot", "bayes", "pymc_model", "refit", "to_statsmodels"]
)
def test_no_other_model_stands_in_for_it(sample, member):
    with pytest.raises(probreg.ProbregError, match="demeaning does not support"):
        getattr(fit_within(sample), member)()
