"""A scikit-learn estimator, for pipelines, grid search and cross-validation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from probreg.api import elastic_net, fit
from probreg.errors import ProbregError, check_choice
from probreg.formula.parsing import parse
from probreg.formula.words import quoted
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.penalised import PenalisedFit
from probreg.spec import Context, Data, RowValues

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
        of an array are named x0, x1, and so on. With "ols" it may have groups. `predict` refuses
        a new absorbed level, so for folds that hold out whole groups, use random effects.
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
    coef_ : ndarray
        For the design's columns, in the order of `result_.params`, without the intercept. An
        aliased column has 0. Several responses have a row each.
    intercept_ : float or ndarray
        0 if the formula has none, or absorbs groups. Their effects are in `result_.group_effects`.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if all are strings.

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

    result_: Fit | MultiFit | PenalisedFit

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
        context: Context | None = None,
    ) -> None:
        self.formula = formula
        self.method = method
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.folds = folds
        self.seed = seed
        self.weights = weights
        self.variance = variance
        self.context = context

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True  # such rows are left out, and predicted as NaN
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Data, y: RowValues = None, sample_weight: RowValues = None) -> Self:
        """Fit to the rows of `X`. `y` and `sample_weight` are matched to them by position."""
        implied = "ols" if self.penalty is None else "ridge"
        if self.l1_ratio is not None:
            implied = "elastic_net"
        method = self.method or implied
        check_choice("method", method, _IGNORED)
        for unused in _IGNORED[method]:
            if getattr(self, unused) is not None:
                raise ProbregError(f"method={method!r} would ignore {unused}=. Drop one of them.")
        if sample_weight is not None and self.weights is not None:
            raise ProbregError("Both weights= and sample_weight= are given. Use one.")
        frame = _frame(X, least_rows=2)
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
        self._note_features(X, frame)
        self._note_coefficients()
        return self

    def _note_features(self, X: Data, frame: pd.DataFrame) -> None:
        self.n_features_in_ = frame.shape[1]
        if _has_names(X) and all(isinstance(name, str) for name in frame):
            self.feature_names_in_ = frame.columns.to_numpy(dtype=object)
        elif hasattr(self, "feature_names_in_"):  # from an earlier fit
            del self.feature_names_in_

    def _note_coefficients(self) -> None:
        params = self.result_.params.fillna(0.0)
        self.coef_ = params.drop(index="Intercept", errors="ignore").to_numpy(copy=True).T
        self.intercept_ = params.reindex(["Intercept"], fill_value=0.0).to_numpy(copy=True)[0]

    def predict(self, X: Data) -> np.ndarray:
        """Predict the response for each row of `X`."""
        check_is_fitted(self)
        frame = _frame(X)
        if not _has_names(X) and frame.shape[1] != self.n_features_in_:
            raise ProbregError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns that it was fitted to."
            )
        return self.result_.predict(frame).to_numpy(copy=True)

    def score(self, X: Data, y: RowValues = None, sample_weight: RowValues = None) -> float:
        """Give R². With no `y`, the response is the column of `X` that the formula names."""
        if y is None:
            name = next(iter(parse(self.formula).responses), None)
            if name not in (frame := _frame(X)):
                raise ProbregError(
                    "Scoring needs y, or a response that is one column of X. Pass y."
                )
            y = frame[name]
        return super().score(X, y, sample_weight)

    def _with_response(self, data: pd.DataFrame, y: RowValues) -> tuple[pd.DataFrame, str]:
        responses = parse(self.formula).responses
        if y is None and not responses:
            raise ProbregError(
                f"The formula {self.formula!r} names no response, so it requires y to be passed, "
                "but the target y is None. Pass y, or name a column of X before the ~."
            )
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
        with _as_probreg_error():
            values = column_or_1d(np.asarray(y), warn=True)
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


def _has_names(X: Data) -> bool:
    is_dict = isinstance(X, dict) and not issparse(X)  # SciPy's DOK format is a dict too
    return is_dict or hasattr(X, "columns")


def _frame(X: Data, least_rows: int = 0) -> pd.DataFrame:
    """Give named columns as they are, and an array, if scikit-learn accepts it, as x0, x1, ..."""
    X = X.compute() if is_dask_dataframe(X) else X
    if _has_names(X):
        return X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
    if issparse(X):
        X = X.toarray()
    elif isinstance(X, list):
        X = np.array(X, dtype=object)  # or numbers beside labels would become text
    with _as_probreg_error():
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=least_rows)
    return pd.DataFrame(array).infer_objects().add_prefix("x")


@contextmanager
def _as_probreg_error() -> Iterator[None]:
    """Keep scikit-learn's own words for a bad array, which its users and its checks know."""
    try:
        yield
    except ValueError as error:
        raise ProbregError(str(error)) from None
