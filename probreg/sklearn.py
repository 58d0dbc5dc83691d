"""A scikit-learn estimator, for pipelines, grid search and cross-validation."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from probreg.design.formula import parse
from probreg.design.words import quoted
from probreg.errors import ProbregError, check_choice
from probreg.models.fitting import fit
from probreg.models.penalised import elastic_net

_L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elastic_net": 0.5}
_IGNORED = {
    "ols": ("penalty", "l1_ratio"),
    "ridge": ("variance", "l1_ratio"),
    "lasso": ("variance", "l1_ratio"),
    "elastic_net": ("variance",),
}


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """A formula as a scikit-learn regressor. Transforms and levels are learned in `fit`.

    Parameters
    ----------
    formula : str
        Its response is the `y` given to `fit`, or if there is none, a column of `X`. The columns
        of an array are named x0, x1, and so on.
    method : {"ols", "ridge", "lasso", "elastic_net"}
        By default "ols"; with a penalty, "ridge"; with `l1_ratio`, "elastic_net".
    penalty, l1_ratio, folds, seed
        As for `probreg.elastic_net`.
    weights, variance, context
        As for `probreg.fit`.

    Attributes
    ----------
    result_ : Fit or PenalisedFit
        The whole result.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.model_selection import cross_val_score
    >>> from probreg.sklearn import FormulaRegressor
    >>> engel = pd.read_csv("examples/data/engel.csv")
    >>> model = FormulaRegressor("foodexp ~ log(income)")
    >>> cross_val_score(model, engel[["income"]], engel["foodexp"], cv=3).shape
    (3,)
    """

    def __init__(
        self,
        formula: str = "~ .",
        *,
        method: str | None = None,
        penalty: float | str | None = None,
        l1_ratio: float | None = None,
        folds: int = 10,
        seed: int = 0,
        weights: str | None = None,
        variance: str | None = None,
        context: dict[str, Any] | None = None,
    ) -> None:
        self.formula, self.method, self.penalty, self.l1_ratio = formula, method, penalty, l1_ratio
        self.folds, self.seed, self.weights, self.variance = folds, seed, weights, variance
        self.context = context

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of `X`. `y` and `sample_weight` are matched to them by position."""
        implied = (
            "elastic_net"
            if self.l1_ratio is not None
            else "ols"
            if self.penalty is None
            else "ridge"
        )
        method = self.method or implied
        check_choice("method", method, _IGNORED)
        for unused in _IGNORED[method]:
            if getattr(self, unused) is not None:
                raise ProbregError(f"method={method!r} would ignore {unused}=. Drop one of them.")
        if sample_weight is not None and self.weights is not None:
            raise ProbregError("Both weights= and sample_weight= are given. Use one.")
        frame = _frame(X)
        data, formula = self._with_response(frame, y)
        shared: dict[str, Any] = {
            "weights": self.weights if sample_weight is None else np.asarray(sample_weight),
            "context": self.context,
        }
        if method == "ols":
            self.result_ = fit(formula, data, variance=self.variance, **shared)
        else:
            penalty = "cv" if self.penalty is None else self.penalty
            l1_ratio = _L1_RATIOS[method] if self.l1_ratio is None else self.l1_ratio
            self.result_ = elastic_net(
                formula,
                data,
                l1_ratio=l1_ratio,
                penalty=penalty,
                folds=self.folds,
                seed=self.seed,
                **shared,
            )
        self.n_features_in_ = frame.shape[1]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the response for each row of `X`."""
        check_is_fitted(self)
        frame = _frame(X)
        if (
            not hasattr(X, "columns")
            and (count := frame.shape[1]) != self.n_features_in_
            and not isinstance(X, dict)
        ):
            raise ProbregError(
                f"X has {count} columns, but had {self.n_features_in_} in fit. Give the same ones."
            )
        return self.result_.predict(frame).to_numpy(copy=True)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give R². With no `y`, the response is the column of `X` that the formula names."""
        if y is None:
            name = next(iter(parse(self.formula).responses), None)
            if name not in (frame := _frame(X)):
                raise ProbregError(
                    "Scoring needs y, or a response that is one column of X. Pass y."
                )
            y = frame[name]
        return super().score(X, y, sample_weight)

    def _with_response(self, data: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, str]:
        responses = parse(self.formula).responses
        if y is None:
            return data, self.formula
        name = responses[0] if responses else "(y)"
        if len(responses) > 1 or (
            responses and parse(self.formula).spans[name].text not in (quoted(name), f"`{name}`")
        ):
            raise ProbregError(
                "With y given, the formula's response must be one plain name, or predictions and y "
                "would be on different scales. Transform y itself, or use "
                "TransformedTargetRegressor."
            )
        values = np.ravel(y)
        if len(values) != len(data):
            raise ProbregError(
                f"y has {len(values):,} values but X has {len(data):,} rows. Give one for each."
            )
        if name in data and not np.array_equal(data[name], values):
            raise ProbregError(
                f"X has a column {name!r} that is not y. Name the response otherwise, or write "
                "'~ ...'."
            )
        data = data.copy(deep=False)
        data[name] = values
        return data, self.formula if responses else f"`(y)` {self.formula}"


def _frame(X: Any) -> pd.DataFrame:
    X = X.compute() if hasattr(X, "to_delayed") else X
    if hasattr(X, "columns") or isinstance(X, dict):
        return X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
    return pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X).add_prefix("x")
