"""What penalised fits and gradient descent share: coefficients, and no standard errors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import pandas as pd

from probreg.estimators.point import PointEstimate
from probreg.inference.prediction import predict_point
from probreg.report.document import Document, Shown
from probreg.spec import Data

Kind = TypeVar("Kind", bound=PointEstimate)


@dataclass(frozen=True, eq=False, repr=False)
class PointFit(Shown, Generic[Kind]):
    """Coefficients that predict."""

    _estimate: Kind
    _inputs: tuple[Path, ...]  # the files that the rows came from

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return pd.Series(self._estimate.params, self._estimate.recipe.design.names, copy=True)

    @property
    def nobs(self) -> int:
        """The number of rows used, counting frequencies."""
        return self._estimate.recipe.observations(self._estimate.row_counts)

    def predict(self, new: Data) -> pd.Series:
        """Predict, with one output row for each row of `new`."""
        return predict_point(self._estimate, new)

    def summary(self) -> Document:
        """Summarise the fit. The result prints, and has `to_html`, `to_markdown` and `to_latex`."""
        return self._document()
