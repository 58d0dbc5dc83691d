"""`probreg.gradient_descent`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.data.writing import PathLike
from probreg.design.preparing import prepare
from probreg.errors import counted, warn
from probreg.inference import storage
from probreg.inference.estimate import aliasing, least_squares
from probreg.inference.linear import Linear, checked
from probreg.inference.training import Run, train
from probreg.models.point import PointFit
from probreg.models.summary import data_facts, shortened
from probreg.present.document import Document, Table
from probreg.present.numbers import significant
from probreg.present.panels import Line, Panel, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class DescentFit(PointFit):
    """The result of `probreg.gradient_descent`."""

    _run: Run
    _exact: Array

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units. An aliased column has NaN."""
        return super().params.mask(np.isnan(self._exact))

    @property
    def converged(self) -> bool:
        """Whether `distance` is at most 1e-6 for full batches, or 0.1 for smaller ones."""
        return self._run.converged

    @property
    def distance(self) -> float:
        """The greatest distance of a coefficient from the exact solution, in standard errors."""
        return self._run.distance

    @property
    def learning_rate(self) -> float:
        """The rate in use, on the scaled columns."""
        return self._run.learning_rate

    @property
    def history(self) -> pd.DataFrame:
        """The mean squared error after each epoch."""
        return pd.DataFrame(
            {"mse": self._run.mse}, pd.RangeIndex(1, len(self._run.mse) + 1, name="epoch")
        )

    def _document(self) -> Document:
        run, recipe = self._run, self._linear.recipe
        outcome = "converged" if run.converged else "NOT CONVERGED"
        facts = data_facts(recipe, self._linear.census) | {
            "Method": f"{run.method}; learning rate {run.learning_rate:.3g}",
            "Outcome": (
                f"{outcome} after {counted(len(run.mse), 'epoch')}, {run.distance:.2g} standard "
                "errors from the exact solution"
            ),
            "MSE": (
                f"{significant(run.mse[-1], 7)}; the least possible is "
                f"{significant(run.least_mse, 7)}"
            ),
        }
        table = pd.DataFrame({"estimate": self.params, "exact": self._exact}).rename_axis("term")
        return Document(f"Gradient descent: {shortened(recipe.formula)}", [facts, Table(table)])

    def plot(self) -> "Figure":
        """Draw the loss by epoch, and how far it is above the least possible."""
        run = self._run
        at = np.unique(np.linspace(0, len(run.mse) - 1, 1000).astype(int))
        excess = np.maximum(run.mse[at] - run.least_mse, np.spacing(run.least_mse or run.mse[0]))
        reading = (
            "A straight fall is steady convergence. A level floor is noise from the batches, or "
            "rounding."
        )
        curves = {
            "Loss": ("mean squared error", run.mse[at]),
            "Loss above the least possible": ("excess", excess),
        }
        role = "series" if len(at) > 1 else "marks"
        return figure(
            [
                Panel(
                    title,
                    "epoch",
                    label,
                    [Line(at + 1, values, role)],
                    reading,
                    log_y=label == "excess",
                )
                for title, (label, values) in curves.items()
            ]
        )

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`."""
        storage.write(
            path,
            "descent",
            self._linear.record() | {"run": storage.plain(self._run), "exact": self._exact},
            self._linear.inputs,
        )

    @classmethod
    def _from_record(cls, record: storage.Record, context: storage.Context) -> Self:
        return cls(Linear.from_record(record, context), Run(**record["run"]), record["exact"])


def gradient_descent(
    formula: str,
    data: Any,
    *,
    learning_rate: float | str = "auto",
    batch_size: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    weights: Any = None,
    weight_type: str = "relative",
    subset: str | None = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> DescentFit:
    """Minimise the mean squared error by w ← w - η·(2/m)·X'(Xw + b - y), and likewise for b.

    Columns are centred and scaled inside, and coefficients come back in the data's own units.

    Parameters
    ----------
    formula, data, weights, weight_type, subset, missing, context
        As for `probreg.fit`.
    learning_rate : float or "auto"
        A number is η in the plain rule, from zero; one that diverges is an error. "auto" takes
        its step from the curvature, and adds momentum and, for batches, variance reduction.
    batch_size : int, optional
        The m rows of a step. By default, all of them.
    epochs : int, optional
        Passes over the rows. By default, as many as convergence takes.
    seed : int
        For shuffling the rows in each epoch.

    Examples
    --------
    >>> import probreg
    >>> descended = probreg.gradient_descent("foodexp ~ income", "examples/data/engel.csv")
    >>> descended.converged, descended.params.round(4).tolist()
    (True, [147.4754, 0.4852])
    """
    rows = checked(
        prepare(
            formula,
            data,
            weights=weights,
            weight_type=weight_type,
            subset=subset,
            missing=missing,
            context=context,
        )
    )
    estimate = least_squares(rows)
    if note := aliasing(estimate):
        warn(note)
    linear, run = train(estimate, rows, learning_rate, batch_size, epochs, seed)
    if epochs is None and not run.converged:
        advice = (
            'Use learning_rate="auto".'
            if learning_rate != "auto"
            else "The columns are too collinear for it: use probreg.fit."
        )
        warn(
            f"Gradient descent stopped {run.distance:.2g} standard errors from the exact "
            f"solution. {advice}"
        )
    return DescentFit(linear, run, estimate.params)
