"""Several responses on one design."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from probreg.data.writing import PathLike
from probreg.errors import ProbregError, nearest
from probreg.inference import storage, wald
from probreg.inference.estimate import Estimate
from probreg.inference.prediction import predict
from probreg.models.fit import Fit
from probreg.models.summary import coefficient_table, method, model_facts, shortened
from probreg.present.document import Document, Part, Shown


class _NoSuchResponse(ProbregError, KeyError):
    __str__ = ProbregError.__str__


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

    _estimate: Estimate
    _fits: dict[str, Fit]

    def __getitem__(self, response: str) -> Fit:
        if response not in self._fits:
            raise _NoSuchResponse(
                f"There is no response {response!r}. {nearest(response, self._fits)}"
            )
        return self._fits[response]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a column for each response."""
        return pd.DataFrame({name: fit.params for name, fit in self._fits.items()})

    @property
    def bse(self) -> pd.DataFrame:
        """Their standard errors."""
        return pd.DataFrame({name: fit.bse for name, fit in self._fits.items()})

    @property
    def nobs(self) -> int:
        """The number of rows, which have every response."""
        return self._estimate.nobs

    @property
    def resid_cov(self) -> pd.DataFrame:
        """The covariance of the weighted residuals, on `df_resid` degrees of freedom."""
        products = self._estimate.solution.products / (self._estimate.df_resid or np.nan)
        return pd.DataFrame(products, list(self), list(self))

    def manova(self, type: int = 2) -> pd.DataFrame:
        """Test each term on all responses together. `type` is as for `Fit.anova`.

        The columns are Pillai's, Wilks', Hotelling and Lawley's and Roy's statistics, then the
        F test of Pillai's. They assume a constant covariance of independent rows.
        """
        if (cov_type := next(iter(self._fits.values())).cov_type) != "classical":
            raise ProbregError(
                f'MANOVA has no form for cov_type={cov_type!r}. Use with_cov("classical"), or test '
                "each response with anova()."
            )
        return wald.manova(self._estimate, type)

    def with_cov(
        self, cov_type: str | None = None, cluster: Any = None, lags: int | None = None
    ) -> Self:
        """Give the same fits under another covariance, as `Fit.with_cov` does."""
        return replace(
            self,
            _fits={name: fit.with_cov(cov_type, cluster, lags) for name, fit in self._fits.items()},
        )

    def predict(
        self, new: Any, interval: str | None = None, alpha: float = 0.05, weights: Any = None
    ) -> pd.DataFrame:
        """Predict as `Fit.predict` does, with the response as the first level of the columns."""
        fits = {name: (fit._estimate, fit._covariance) for name, fit in self._fits.items()}
        ranges = next(iter(self._fits.values()))._evidence.ranges
        return pd.concat(predict(fits, ranges, new, interval, alpha, weights), axis=1)

    def summary(self, alpha: float = 0.05) -> Document:
        """Summarise each response in turn."""
        first, recipe = next(iter(self._fits.values())), self._estimate.recipe
        parts: list[Part] = [model_facts(first, first._call, None)]
        for name, fit in self._fits.items():
            parts += [
                f"Response {name}: R2 {fit.rsquared:.4f}",
                coefficient_table(fit, alpha),
                fit._evidence.sentence,
            ]
        return Document(f"{method(recipe)}: {shortened(recipe.formula)}", parts)

    def _document(self) -> Document:
        return self.summary()

    def report(
        self, path: PathLike, *, bayes: bool = True, title: str | None = None, seed: int | None = 0
    ) -> None:
        """Write one HTML file with a part for each response, as `Fit.report` does."""
        from probreg.models.report import write_report

        write_report(list(self._fits.values()), path, bayes, title, seed, self)

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`."""
        fits = [[name, fit._record()] for name, fit in self._fits.items()]
        record = storage.estimate_record(self._estimate) | {"fits": fits}
        storage.write(path, "multi", record, next(iter(self._fits.values()))._evidence.inputs)

    @classmethod
    def _from_record(cls, record: storage.Record, context: storage.Context) -> Self:
        fits = {name: Fit._from_record(saved, context) for name, saved in record["fits"]}
        return cls(storage.estimate_from(record, context), fits)
