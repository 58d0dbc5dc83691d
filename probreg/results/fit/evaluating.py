"""How well a fit predicts."""

from dataclasses import dataclass

import pandas as pd

from probreg.results.evaluation import Request, evaluate_fit
from probreg.results.fit.statistics import FitStatistics
from probreg.spec import Data, RowValues, ScaleKind


@dataclass(frozen=True, eq=False, repr=False)
class Evaluating(FitStatistics):
    """The part of `Fit` that scores it on held-out rows."""

    def evaluate(
        self,
        new: Data | None = None,
        alpha: float = 0.05,
        *,
        weights: RowValues = None,
        scale: ScaleKind = "model",
    ) -> pd.Series:
        """Score the predictions of rows that the model has not seen.

        Parameters
        ----------
        new : table, dict of arrays or path, optional
            Held-out rows, with their response. Those that lack a value are dropped. Without it,
            each of the fit's own rows is predicted from the rest, in closed form. Its whole cluster
            goes with it under `cluster=`, its unit under `correlation=` on a panel, and else its
            tenth of the times under `time=` or HAC errors. σ is estimated again; other variance
            parameters, and a resistant fit's weights and scale, are held.
        alpha : float
            `coverage` is that of the observation interval at the level 1 - alpha.
        weights : str, number, Series or array, optional
            Those of the new rows, as in `predict`. Under frequency weights they are counts.
        scale : {"model", "original"}
            "original" scores a response in logs or square roots in its own units, so that models
            of y and of log(y) compare.

        Returns
        -------
        Series
            `rmse` and `mae`; `rsquared`, against the mean of the rows scored; `log_score`, the mean
            log predictive density of a row, of which more is better; `coverage`; and `nobs`, the
            rows scored. Each counts once, or by its frequency. ``.attrs["note"]`` says what was
            left out, and ``.attrs["reasons"]`` why any figure is NaN.

        Examples
        --------
        >>> fit.evaluate()[["rmse", "rsquared", "coverage"]].round(2).to_dict()
        {'rmse': 123.02, 'rsquared': 0.8, 'coverage': 0.97}
        """
        return evaluate_fit(self._state, Request.checked(new, alpha, weights, scale))
