"""What penalised fits and gradient descent share: coefficients, and no errors."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from probreg.inference.estimate import count_of
from probreg.inference.linear import Linear
from probreg.present.document import Document, Shown


@dataclass(frozen=True, eq=False, repr=False)
class PointFit(Shown):
    """Coefficients that predict."""

    _linear: Linear

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return pd.Series(self._linear.params, self._linear.recipe.design.names, copy=True)

    @property
    def nobs(self) -> int:
        """The number of rows used, counting frequencies."""
        return count_of(self._linear.recipe, self._linear.census)

    def predict(self, new: Any) -> pd.Series:
        """Predict, with one output row for each row of `new`."""
        return self._linear.predict(new)

    def summary(self) -> Document:
        """Summarise the fit. The result prints, and has `to_html`, `to_markdown` and `to_latex`."""
        return self._document()
