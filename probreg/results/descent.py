"""The result of `probreg.gradient_descent`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from probreg.data.writing import PathLike
from probreg.design.rows import Rows
from probreg.estimators.descent import Descent
from probreg.numerics.arrays import Array
from probreg.report.descent import descent_document, descent_panels
from probreg.report.formats.document import Document
from probreg.results.plots import figure
from probreg.results.point import PointFit
from probreg.results.saved import container, schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class DescentFit(PointFit[Descent]):
    """The result of `probreg.gradient_descent`. An aliased column's coefficient is NaN."""

    @property
    def converged(self) -> bool:
        """Whether `distance` is at most 1e-6 for full batches, or 0.1 for smaller ones."""
        return self._estimate.converged

    @property
    def distance(self) -> float:
        """The greatest distance of a coefficient from the exact solution, in standard errors."""
        return self._estimate.distance

    @property
    def learning_rate(self) -> float:
        """The rate in use, on the scaled columns."""
        return self._estimate.learning_rate

    @property
    def history(self) -> pd.DataFrame:
        """The mean squared error after each epoch."""
        mse = self._estimate.mse
        return pd.DataFrame({"mse": mse}, pd.RangeIndex(1, len(mse) + 1, name="epoch"))

    def _basis(self, rows: Rows) -> Array:
        return self._estimate.basis(rows)

    def _document(self) -> Document:
        return descent_document(self._estimate)

    def plot(self) -> "Figure":
        """Draw the loss by epoch, and how far it is above the least possible."""
        return figure(descent_panels(self._estimate))

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`."""
        saved = schema.dump_descent(self._estimate) | schema.dump_smearing(self._smearing)
        container.write(path, "descent", saved, self._inputs)
