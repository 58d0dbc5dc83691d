"""`probreg.ridge`, `probreg.lasso` and `probreg.elastic_net`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from probreg.data.writing import PathLike
from probreg.design.preparing import prepare
from probreg.errors import ProbregError, check_choice, is_number, warn
from probreg.inference import storage
from probreg.inference.call import Call
from probreg.inference.linear import Linear, checked
from probreg.inference.shrinkage import Path, shrink
from probreg.models.point import PointFit
from probreg.models.summary import data_facts, named, shortened
from probreg.present.document import Document, Facts, Table
from probreg.present.numbers import significant
from probreg.present.panels import Band, Line, Panel, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_TESTS = (
    "Shrunken coefficients are biased by design, so they have no standard errors or p-values."
)
NAMED_LINES, MOST_LINES = 6, 100


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(PointFit):
    """A ridge, lasso or elastic-net fit, with its whole path.

    Examples
    --------
    >>> import probreg
    >>> shrunk = probreg.lasso("invest ~ .", "examples/data/grunfeld.csv", penalty="1se")
    >>> list(shrunk.cv.columns), shrunk.path.shape[1]
    (['mse', 'std_error'], 14)
    """

    _path: Path
    _call: Call

    @property
    def penalty(self) -> float:
        """The penalty in use."""
        return self._path.penalty

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each penalty, largest first."""
        return pd.DataFrame(
            self._path.params, self._penalties, self._linear.recipe.design.names, copy=True
        )

    @property
    def cv(self) -> pd.DataFrame | None:
        """The cross-validated mean squared error by penalty; None if the penalty was given."""
        return (
            None
            if self._path.cv is None
            else pd.DataFrame(self._path.cv.T, self._penalties, ["mse", "std_error"], copy=True)
        )

    @property
    def effective_df(self) -> float:
        """The effective number of parameters, the intercept included."""
        return self._path.effective_df

    @property
    def selected(self) -> list[str]:
        """The columns whose slopes are not zero."""
        return list(self._slopes().query("estimate != 0").index)

    @property
    def _penalties(self) -> pd.Index:
        return pd.Index(self._path.penalties, name="penalty", copy=True)

    def _slopes(self) -> pd.DataFrame:
        params = self.params.iloc[len(self.params) - len(self._path.sds) :]
        return pd.DataFrame({"estimate": params, "per sd": params * self._path.sds})

    def _facts(self) -> Facts:
        path, cv = self._path, self.cv
        rules = {
            "given": "as given",
            "cv": f"by {path.folds}-fold cross-validation",
            "1se": f"the largest within one standard error of the best, in {path.folds} folds",
        }
        facts = data_facts(self._linear.recipe, self._linear.census)
        facts["Penalty"] = (
            f"{significant(path.penalty)}, {rules[path.rule]}; l1_ratio {path.l1_ratio:g}"
        )
        facts["Fit"] = f"R2 {path.rsquared:.4f}, effective df {path.effective_df:.1f}"
        if cv is not None:
            facts["Fit"] += (
                f", cross-validated RMSE {significant(np.sqrt(cv['mse'][path.penalty]))}"
            )
        if path.l1_ratio:
            facts["Selected"] = (
                f"{len(self.selected):,} of {len(path.sds):,}: {named(self.selected) or 'none'}"
            )
        return facts

    def _table(self) -> Table:
        table = (
            self._slopes()
            .reindex(self.params.index)
            .assign(estimate=self.params)
            .rename_axis("term")
        )
        return Table(table[table["estimate"] != 0] if len(table) > 30 else table)

    def _document(self) -> Document:
        title = (
            f"{self._call.function.replace('_', ' ').capitalize()}: {shortened(self._call.formula)}"
        )
        return Document(
            title, [self._facts(), self._table(), *filter(None, [self._path.edge, NO_TESTS])]
        )

    def _panels(self) -> dict[str, Panel]:
        path, cv, marks = self._path, self.cv, {"chosen": self.penalty} if self.penalty else {}
        scaled = self.path[self._slopes().index] * path.sds
        order = (
            self._slopes()["per sd"]
            .abs()
            .sort_values(ascending=False, kind="stable")
            .index[:MOST_LINES]
        )
        lines = [
            Line(
                path.penalties,
                scaled[name].to_numpy(),
                *(("series", name) if at < NAMED_LINES else ("faint",)),
            )
            for at, name in enumerate(order)
        ]
        reading = (
            "Each line is a slope, for one sd of its column. The penalty grows to the right, and "
            "shrinks them to zero."
        )
        panels = {
            "path": Panel(
                "Coefficient path",
                "penalty",
                "slope per sd",
                lines,
                reading,
                level=0,
                marks=marks,
                log_x=True,
            )
        }
        if cv is not None:
            mse, error = cv.to_numpy().T
            layers = [
                Band(path.penalties, mse - error, mse + error, "± standard error"),
                Line(path.penalties, mse, "series"),
            ]
            reading = (
                "The error on rows that were held out. Where the curve is flat, the choice "
                "matters little."
            )
            panels["cv"] = Panel(
                "Cross-validation",
                "penalty",
                "mean squared error",
                layers,
                reading,
                marks=marks,
                log_x=True,
                log_y=bool(mse.max() > 20 * mse.min() > 0),
            )
        return panels

    def plot(self, kind: str | None = None) -> "Figure":
        """Draw the "path", the "cv" curve, or by default all that there are."""
        panels = self._panels()
        check_choice("kind", kind, (None, *panels))
        return figure([panels[kind]] if kind else list(panels.values()))

    def report(self, path: PathLike, *, bayes: bool = False, title: str | None = None) -> None:
        """Write one self-contained HTML file with the coefficients, the path and the validation."""
        from probreg.models.report import write_penalised_report

        if bayes:
            raise ProbregError(
                "A penalised fit has no posterior. For shrinkage, use "
                "probreg.fit(...).bayes(priors=...)."
            )
        write_penalised_report(self, path, title)

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`."""
        call = {"function": self._call.function, "options": self._call.options}
        storage.write(
            path,
            "penalised",
            self._linear.record() | {"path": storage.plain(self._path), "call": call},
            self._linear.inputs,
        )

    @classmethod
    def _from_record(cls, record: storage.Record, context: storage.Context) -> Self:
        linear = Linear.from_record(record, context)
        return cls(
            linear, Path(**record["path"]), Call(formula=linear.recipe.formula, **record["call"])
        )


def elastic_net(
    formula: str,
    data: Any,
    *,
    l1_ratio: float = 0.5,
    penalty: float | str = "cv",
    folds: int = 10,
    seed: int = 0,
    weights: Any = None,
    weight_type: str = "relative",
    subset: str | None = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> PenalisedFit:
    """Minimise (1/2n)·RSS + penalty·(l1_ratio·‖β‖₁ + (1 - l1_ratio)/2·‖β‖²).

    Columns are scaled to unit population sd, the intercept is free, and coefficients come back
    in the data's own units. There may be more columns than rows.

    Parameters
    ----------
    formula, data, weights, weight_type, subset, missing, context
        As for `probreg.fit`.
    l1_ratio : float
        From 0, which is ridge, to 1, which is the lasso.
    penalty : float, "cv" or "1se"
        A number; or that with the least cross-validated error; or the largest whose error is
        within one standard error of the least.
    folds, seed : int
        The number of folds, and the seed that deals the rows to them. A row's copies under
        frequency weights stay in one fold.

    Examples
    --------
    >>> import probreg
    >>> shrunk = probreg.elastic_net("foodexp ~ income", "examples/data/engel.csv", penalty=0.1)
    >>> shrunk.params.round(3)["income"].item()
    0.462
    """
    if not is_number(l1_ratio) or not 0 <= l1_ratio <= 1:
        raise ProbregError(
            f"l1_ratio={l1_ratio!r} must be from 0, which is ridge, to 1, which is the lasso."
        )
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
    if rows.recipe.design.terms == ((),):
        raise ProbregError("There is only an intercept, which is never penalised. Add a term.")
    linear, path = shrink(rows, float(l1_ratio), penalty, folds, seed)
    if path.edge:
        warn(path.edge)
    function = {0.0: "ridge", 1.0: "lasso"}.get(l1_ratio, "elastic_net")
    options = {
        "l1_ratio": l1_ratio if 0 < l1_ratio < 1 else None,
        "penalty": penalty,
        "weights": weights,
        "subset": subset,
        "context": context,
    }
    options |= {"weight_type": weight_type} if weight_type != "relative" else {}
    options |= {"folds": folds, "seed": seed} if path.cv is not None else {}
    return PenalisedFit(linear, path, Call.of(function, formula, data, **options))


def ridge(
    formula: str,
    data: Any,
    *,
    penalty: float | str = "cv",
    folds: int = 10,
    seed: int = 0,
    weights: Any = None,
    weight_type: str = "relative",
    subset: str | None = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> PenalisedFit:
    """Minimise (1/2n)·RSS + penalty/2·‖β‖². This is `elastic_net` with ``l1_ratio=0``.

    Examples
    --------
    >>> import probreg
    >>> shrunk = probreg.ridge("foodexp ~ income", "examples/data/engel.csv", penalty=1)
    >>> shrunk.params.round(3).tolist()
    [385.813, 0.243]
    """
    return elastic_net(**locals(), l1_ratio=0)


def lasso(
    formula: str,
    data: Any,
    *,
    penalty: float | str = "cv",
    folds: int = 10,
    seed: int = 0,
    weights: Any = None,
    weight_type: str = "relative",
    subset: str | None = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> PenalisedFit:
    """Minimise (1/2n)·RSS + penalty·‖β‖₁. This is `elastic_net` with ``l1_ratio=1``.

    Examples
    --------
    >>> import probreg
    >>> formula = "invest ~ value + capital + year"
    >>> probreg.lasso(formula, "examples/data/grunfeld.csv", penalty=10).selected
    ['value', 'capital']
    """
    return elastic_net(**locals(), l1_ratio=1)
