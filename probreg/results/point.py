"""What penalised fits and gradient descent share: coefficients, and no standard errors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.point import PointEstimate
from probreg.inference.design_matrix import new_design
from probreg.inference.prediction.intervals import new_rows, predict_point
from probreg.inference.prediction.original import original_of
from probreg.inference.prediction.smearing import Smearing
from probreg.numerics.arrays import Array
from probreg.report.formats.document import Document, Shown
from probreg.results.evaluation import Request, evaluate_point
from probreg.spec import Data, RowValues, ScaleKind

Kind = TypeVar("Kind", bound=PointEstimate)


@dataclass(frozen=True, eq=False, repr=False)
class PointFit(Shown, Generic[Kind]):
    """Coefficients that predict."""

    _estimate: Kind
    _inputs: tuple[Path, ...]  # the files that the rows came from
    _smearing: Smearing | None  # of a response in logs or square roots
    _rows: Rows | None = field(default=None, kw_only=True)  # which saving loses
    _held_notes: ClassVar[tuple[str, ...]] = ()

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return pd.Series(self._estimate.params, self._estimate.recipe.design.names, copy=True)

    @property
    def nobs(self) -> int:
        """The number of rows used, counting frequencies."""
        return self._estimate.recipe.observations(self._estimate.row_counts)

    def predict(
        self, new: Data, *, weights: RowValues = None, scale: ScaleKind = "model"
    ) -> pd.Series:
        """Predict, with one output row for each row of `new`. The arguments are `Fit.predict`'s.

        Examples
        --------
        >>> import probreg
        >>> logged = probreg.ridge("log(foodexp) ~ income", "examples/data/engel.csv", penalty=0.1)
        >>> logged.predict({"income": [1000]}, scale="original").round().item()
        592.0
        """
        rows = new_rows(new, None, 0.05, weights, scale)
        recipe = self._estimate.recipe
        original = original_of(recipe, self._smearing) if scale == "original" else None
        return predict_point(self._estimate, rows, original)

    def design_matrix(self, new: Data | None = None) -> pd.DataFrame:
        """Give the design of some rows, with a column for each of `params`."""
        if new is None:
            raise ProbregError("This kind of fit keeps no rows. Pass the data to design_matrix().")
        recipe = self._estimate.recipe
        return new_design(recipe, np.arange(recipe.design.width), new)

    def evaluate(
        self,
        new: Data | None = None,
        alpha: float = 0.05,
        *,
        weights: RowValues = None,
        scale: ScaleKind = "model",
    ) -> pd.Series:
        """Score as `Fit.evaluate` does. With no model of the errors, two figures are NaN.

        Without `new`, any penalty is held, with the selected columns and their signs. As those
        were chosen with the same rows, the figures are a little too good.

        Examples
        --------
        >>> import probreg
        >>> shrunk = probreg.ridge("foodexp ~ income", "examples/data/engel.csv", penalty=0.1)
        >>> shrunk.evaluate().dropna().round(1).to_dict()
        {'rmse': 121.6, 'mae': 82.9, 'rsquared': 0.8, 'nobs': 235.0}
        """
        request = Request.checked(new, alpha, weights, scale)
        return evaluate_point(
            self._estimate, self._smearing, self._rows, self._basis, request, self._held_notes
        )

    def _basis(self, rows: Rows) -> Array:
        """Give that of the linear smoother which this fit is, once its choices are held."""
        raise NotImplementedError

    def summary(self) -> Document:
        """Summarise the fit. The result prints, and has `to_html`, `to_markdown` and `to_latex`."""
        return self._document()
