"""Several responses on one design."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from probreg.data.writing import PathLike
from probreg.errors import NoSuchKey, ProbregError, nearest
from probreg.inference.testing.anova import manova
from probreg.inference.topics.reading import Focus
from probreg.numerics.arrays import Array
from probreg.report.formats.document import Document, Shown
from probreg.report.summaries.fit import responses_document
from probreg.results.fit.fit import Fit
from probreg.results.fit.predicting import predict
from probreg.results.state.fit import FitState, warn_of_covariances
from probreg.spec import Data, IntervalKind, RowValues, ScaleKind, ShapeKind
from probreg.spelling import as_given


@dataclass(frozen=True, eq=False, repr=False)
class MultiFit(Shown):
    """The fits of several responses, from one pass over the same rows. Index it by response.

    Examples
    --------
    >>> import probreg
    >>> multi = probreg.fit("invest + value ~ capital", "examples/data/grunfeld.csv")
    >>> multi.params.shape, multi["invest"].nobs
    ((2, 2), 220)
    >>> multi.manova()["pillai"].round(3).to_dict()
    {'capital': 0.476}
    """

    _formula: str
    _states: list[FitState]
    _products: Array  # the weighted sums of products of the residuals

    def __getitem__(self, response: str) -> Fit:
        for state in self._states:
            if state.estimate.recipe.response == response:
                return Fit(state)
        raise NoSuchKey(f"There is no response {response!r}. {nearest(response, self)}")

    def __iter__(self) -> Iterator[str]:
        return (state.estimate.recipe.response for state in self._states)

    def __len__(self) -> int:
        return len(self._states)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a column for each response."""
        return pd.DataFrame({name: self[name].params for name in self})

    @property
    def bse(self) -> pd.DataFrame:
        """Their standard errors."""
        return pd.DataFrame({name: self[name].bse for name in self})

    @property
    def nobs(self) -> int:
        """The number of rows, which have every response."""
        return self._states[0].estimate.nobs

    @property
    def resid_cov(self) -> pd.DataFrame:
        """The covariance of the weighted residuals, on `df_resid` degrees of freedom."""
        df = self._states[0].estimate.df_resid
        return pd.DataFrame(self._products / (df or np.nan), list(self), list(self))

    def manova(self, type: int = 2) -> pd.DataFrame:
        """Test each term on all responses together. `type` is as for `Fit.anova`.

        The columns are Pillai's, Wilks', Hotelling and Lawley's and Roy's statistics, then the
        F test of Pillai's. They assume a constant covariance of independent rows.
        """
        if self._states[0].spec.is_survey:
            raise ProbregError("MANOVA has no form for a survey. Test each response with anova().")
        if (cov_type := self._states[0].covariance.kind) != "classical":
            raise ProbregError(
                f"MANOVA has no form for {as_given('cov_type', cov_type)}. Use "
                'with_cov("classical"), or test each response with anova().'
            )
        return manova([state.estimate for state in self._states], self._products, type)

    def design_matrix(self, new: Data | None = None) -> pd.DataFrame:
        """Give the design that the responses share, as `Fit.design_matrix` does."""
        return Fit(self._states[0]).design_matrix(new)

    def with_cov(
        self,
        cov_type: str | None = None,
        cluster: RowValues = None,
        lags: int | None = None,
        *,
        time: str | None = None,
    ) -> Self:
        """Give the same fits under another covariance, as `Fit.with_cov` does."""
        states = [state.with_cov(cov_type, cluster, lags, time) for state in self._states]
        warn_of_covariances(states)
        return replace(self, _states=states)

    def predict(
        self,
        new: Data,
        interval: IntervalKind | None = None,
        alpha: float = 0.05,
        weights: RowValues = None,
        *,
        scale: ScaleKind = "model",
        shape: ShapeKind | None = None,
    ) -> pd.DataFrame:
        """Predict as `Fit.predict` does, with the response as the first level of the columns."""
        parts = predict(self._states, new, interval, alpha, weights, scale, shape)
        return pd.concat(parts, axis=1, keys=list(self))

    def evaluate(
        self,
        new: Data | None = None,
        alpha: float = 0.05,
        *,
        weights: RowValues = None,
        scale: ScaleKind = "model",
    ) -> pd.DataFrame:
        """Score as `Fit.evaluate` does, with a column for each response.

        Each entry of ``.attrs`` is a dict by response.
        """
        parts = {
            name: self[name].evaluate(new, alpha, weights=weights, scale=scale) for name in self
        }
        table = pd.DataFrame(parts)
        keys = next(iter(parts.values())).attrs
        table.attrs = {key: {name: part.attrs[key] for name, part in parts.items()} for key in keys}
        return table

    def summary(self, alpha: float = 0.05) -> Document:
        """Summarise each response in turn."""
        return responses_document(self._formula, [state.record() for state in self._states], alpha)

    def _document(self) -> Document:
        return self.summary()

    def report(
        self,
        path: PathLike,
        *,
        focus: Focus = None,
        labels: Mapping[str, str] | None = None,
        bayes: bool = True,
        title: str | None = None,
        seed: int | None = 0,
    ) -> None:
        """Write one HTML file with a part for each response, as `Fit.report` does."""
        from probreg.report.page.sections import Together
        from probreg.results.reporting import Request, write_report

        try:
            tests = self.manova()
        except ProbregError as error:
            tests = str(error)
        together = Together(self._formula, self.resid_cov, tests)
        write_report(self._states, path, Request(focus, labels, bayes, seed, title), together)

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`."""
        from probreg.results.saved import container, schema

        saved = schema.dump_multi(self._formula, self._states, self._products)
        container.write(path, "multi", saved, self._states[0].facts.inputs)
