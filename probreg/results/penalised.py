"""The result of `probreg.ridge`, `probreg.lasso` and `probreg.elastic_net`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from probreg.data.writing import PathLike, check_output
from probreg.design.rows import Rows
from probreg.errors import ProbregError, check_choice
from probreg.estimators.penalised.fitting import Penalised
from probreg.estimators.penalised.held import held_basis
from probreg.numerics.arrays import Array
from probreg.report.formats.document import Document
from probreg.report.penalised import penalised_document, penalised_page, penalised_panels, selected
from probreg.report.words.evaluation import HELD_PENALTY
from probreg.results.plots import figure
from probreg.results.point import PointFit
from probreg.results.reporting import check_bayes, write_page
from probreg.results.saved import container, schema
from probreg.spec import PenaltySpec, Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(PointFit[Penalised]):
    """A ridge, lasso or elastic-net fit, with its whole path.

    Examples
    --------
    >>> import probreg
    >>> shrunk = probreg.lasso("invest ~ .", "examples/data/grunfeld.csv", penalty="1se")
    >>> list(shrunk.cv.columns), shrunk.path.shape[1]
    (['mse', 'std_error'], 14)
    """

    _spec: Spec
    _penalty: PenaltySpec
    _held_notes = (HELD_PENALTY,)

    @property
    def penalty(self) -> float:
        """The penalty in use."""
        return self._estimate.penalty

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each penalty, largest first."""
        names = self._estimate.recipe.design.names
        return pd.DataFrame(self._estimate.path, self._penalties, names, copy=True)

    @property
    def cv(self) -> pd.DataFrame | None:
        """The cross-validated mean squared error by penalty; None if the penalty was given."""
        if not (validation := self._estimate.validation):
            return None
        return pd.DataFrame(
            {"mse": validation.mse, "std_error": validation.std_error}, self._penalties
        )

    @property
    def effective_df(self) -> float:
        """The effective number of parameters, the intercept included."""
        return self._estimate.effective_df

    @property
    def selected(self) -> list[str]:
        """The columns whose slopes are not zero."""
        return selected(self._estimate)

    @property
    def _penalties(self) -> pd.Index:
        return pd.Index(self._estimate.penalties, name="penalty", copy=True)

    def _basis(self, rows: Rows) -> Array:
        return held_basis(self._estimate, rows, self._penalty.l1_ratio)

    def _document(self) -> Document:
        return penalised_document(self._estimate, self._spec, self._penalty)

    def plot(self, kind: str | None = None) -> "Figure":
        """Draw the "path", the "cv" curve, or by default all that there are."""
        panels = penalised_panels(self._estimate)
        check_choice("kind", kind, (None, *panels))
        return figure([panels[kind]] if kind else list(panels.values()))

    def report(self, path: PathLike, *, bayes: bool = False, title: str | None = None) -> None:
        """Write one self-contained HTML file with the coefficients, the path and the validation."""
        check_bayes(bayes)
        if bayes:
            raise ProbregError(
                "A penalised fit has no posterior. For shrinkage, use "
                "probreg.fit(...).bayes(priors=...)."
            )
        check_output(path, self._inputs)
        write_page(path, penalised_page(self._estimate, self._spec, self._penalty, title))

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`."""
        saved = schema.dump_penalised(self._estimate, self._spec, self._penalty)
        saved |= schema.dump_smearing(self._smearing)
        container.write(path, "penalised", saved, self._inputs)
