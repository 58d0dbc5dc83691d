"""A least-squares fit, and all that can be asked of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

import pandas as pd

from probreg.design.coding.functions import functions_of
from probreg.diagnostics.collinearity import vif
from probreg.diagnostics.influence import influence
from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.intervals import Predictor, add_notes, interval_predictor
from probreg.inference.prediction.original import Original
from probreg.inference.questions.delta import linearised
from probreg.inference.questions.means import Means
from probreg.inference.questions.original_means import Averager, original_means
from probreg.inference.questions.question import Question, answer
from probreg.inference.questions.stated_test import joint
from probreg.inference.tables import LEAST_DF
from probreg.inference.testing.anova import anova
from probreg.inference.topics.reading import Focus
from probreg.report.formats.document import Document, Shown
from probreg.report.plots.sensitivity import sensitivity_panels
from probreg.report.summaries.fit import fit_document
from probreg.report.words.advice import advised, remarks
from probreg.report.words.resistance import typical_notes
from probreg.results.fit.diagnostics import Diagnostics
from probreg.results.fit.errors import ErrorStatistics
from probreg.results.fit.evaluating import Evaluating
from probreg.results.fit.forecasting import forecast
from probreg.results.fit.groups import GroupStatistics
from probreg.results.fit.hypothesis import Test
from probreg.results.fit.inverting import Inverting
from probreg.results.fit.onward import Onward
from probreg.results.fit.permutation import Permuting
from probreg.results.fit.predicting import predict
from probreg.results.fit.variance import VarianceModel
from probreg.results.questions import Questions
from probreg.results.sensitivity import Inquiry, sensitivity, which_matter
from probreg.results.state.fit import FitState, warn_of_covariances, warn_of_fits
from probreg.spec import Data, IntervalKind, RowValues, ScaleKind, ShapeKind

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(
    GroupStatistics, ErrorStatistics, Evaluating, Permuting, Inverting, Questions, Onward, Shown
):
    """An OLS or WLS fit, or one with absorbed or random effects, made by `probreg.fit`.

    Examples
    --------
    >>> import probreg
    >>> fit = probreg.fit("foodexp ~ income", "examples/data/engel.csv")
    >>> fit.nobs, round(fit.rsquared, 3)
    (235, 0.83)
    """

    @property
    def variance_model(self) -> VarianceModel | None:
        """The model of the variance, if the weights were estimated."""
        return VarianceModel(self._state.variance) if self._state.variance else None

    def summary(self, alpha: float = 0.05, *, standardized: bool = False) -> Document:
        """Summarise, with robust errors beside classical ones and the first finding of `diagnose`.

        The result prints, and has `to_html`, `to_markdown` and `to_latex`. The arguments are
        those of `table`.

        Examples
        --------
        >>> print(fit.summary())
        OLS: foodexp ~ income
        ...
        """
        return fit_document(self._state.record(), alpha, standardized)

    def _document(self) -> Document:
        return self.summary()

    def with_cov(
        self,
        cov_type: str | None = None,
        cluster: RowValues = None,
        lags: int | None = None,
        *,
        time: str | None = None,
    ) -> Self:
        """Give the same fit under another covariance. The arguments are those of `probreg.fit`.

        "robust" and "cluster" keep the fit's own clusters; ``cluster=[]`` drops them. `time` names
        the column that orders the rows, for "HAC".

        Examples
        --------
        >>> round(float(fit.with_cov("HC3").bse["income"]), 4)
        0.0664
        """
        state = self._state.with_cov(cov_type, cluster, lags, time)
        warn_of_covariances([state])
        return type(self)(state)

    def refit(self, **changes: Any) -> Self:
        """Fit the same data again, with some of the arguments of `probreg.fit` changed.

        ``fit.refit(**finding.fix)`` applies a fix from `diagnose`. Any column of the data may be
        used. A saved or pickled fit no longer has the data.

        Examples
        --------
        >>> fit.refit(formula="log(foodexp) ~ log(income)").params.round(3).tolist()
        [0.545, 0.856]
        """
        state = self._state.refit(**changes)
        warn_of_fits([state])
        return type(self)(state)

    def test(self, hypothesis: str | Sequence[str]) -> Test:
        """Test linear hypotheses jointly, by a Wald F test under this fit's covariance.

        Under "robust" errors it is the HTZ test, which allows for the noise in that covariance.

        Parameters
        ----------
        hypothesis : str or list of str
            Equations in the coefficients, such as ``"x1 = x2, x3 = 0"``, or in adjusted means, such
            as ``"mean(arm='b') = mean(arm='a')"``. The bare name of a variable stands for all of
            its terms.

        Examples
        --------
        >>> fit.test("income = 0.5")
        Test of income = 0.5: F(1, 233) = 1.064, p = 0.303
        """
        state = self._state
        test = joint(state.covariance, hypothesis, lambda held: state.respondent.means(held))
        if test.reason:
            raise ProbregError(
                f"{test.hypothesis!r} cannot be tested, as {test.reason}. Test fewer "
                "coefficients, or use another covariance."
            )
        return Test.of(test)

    def anova(self, type: int = 2) -> pd.DataFrame:
        """Test each term, under this fit's covariance.

        Parameters
        ----------
        type : {1, 2, 3}
            Adjust each term for those written before it, for all that do not contain it, or for
            all others. Type 3 is the answer under sum contrasts, whatever the coding. A test that
            cannot be computed is NaN, with its reason in ``.attrs["reasons"]``. Under "robust"
            errors, each is the HTZ test of the hypothesis that classical errors would test.

        Examples
        --------
        >>> fit.anova()["statistic"].round(1).to_dict()
        {'income': 1140.5}
        """
        return anova(self._state.covariance, type)

    @property
    def _fitted(self) -> FitState:
        return self._state

    def _answer(self, question: Question, alpha: float) -> pd.DataFrame:
        table = answer(question, self._state.covariance, alpha)
        add_notes(table, typical_notes(self._estimate))
        return table

    def _original_means(
        self, means: Means, averaged: Averager, original: Original, alpha: float
    ) -> pd.DataFrame:
        table = original_means(means, averaged, original, self._state.covariance, alpha)
        add_notes(table, typical_notes(self._estimate))
        return table

    def _predictor(self, is_observed: bool) -> Predictor:
        state = self._state
        gamma_error_root = state.variance.gamma_error_root if state.variance else None
        covariance = state.covariance.for_new_rows()
        limits = self._limits() if is_observed else None
        return interval_predictor(covariance, 0.05, gamma_error_root, is_observed, None, limits)

    def _limits(self) -> Limits | None:
        return self._state.limits()

    def _evaluate(self, expressions: object, balanced: bool, alpha: float) -> pd.DataFrame:
        functions = functions_of(expressions, self._estimate.names, balanced)
        means = self._state.means_in(functions.values())
        table = self._answer(linearised(self._estimate, functions, means), alpha)
        if self._state.covariance.bounds_df:
            add_notes(table, [LEAST_DF])
        return table

    @overload
    def predict(
        self,
        new: Data,
        interval: None = None,
        alpha: float = 0.05,
        weights: RowValues = None,
        *,
        scale: ScaleKind = "model",
    ) -> pd.Series: ...

    @overload
    def predict(
        self,
        new: Data,
        interval: IntervalKind,
        alpha: float = 0.05,
        weights: RowValues = None,
        *,
        scale: ScaleKind = "model",
        shape: ShapeKind | None = None,
    ) -> pd.DataFrame: ...

    def predict(
        self,
        new: Data,
        interval: IntervalKind | None = None,
        alpha: float = 0.05,
        weights: RowValues = None,
        *,
        scale: ScaleKind = "model",
        shape: ShapeKind | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict, with one output row for each row of `new`.

        Parameters
        ----------
        new : table, dict of arrays or path
            A row that lacks a value, or that an aliased design cannot estimate, gives NaN.
        interval : {None, "mean", "observation"}
            With one, the result is a DataFrame that also flags rows outside the data's range.
        alpha : float
            Intervals have the level 1 - alpha.
        weights : str, number, Series or array, optional
            The new rows' weights, for an observation interval or the original scale. By default
            the fit's weight expression and variance model are evaluated on the new rows.
        scale : {"model", "original"}
            "original" gives a response in logs or square roots in its own units. The mean is
            found by smearing, and an observation's limits are transformed back.
        shape : {None, "normal", "empirical"}
            Of an observation's interval. "empirical" multiplies the new row's standard error by
            quantiles of the standardised leave-one-out residuals, so it follows skewed errors. It
            is the default under `variance=` or `resistant=`, if nobs·alpha is 10 or more and there
            are no random effects or `correlation=`.

        Examples
        --------
        >>> fit.predict({"income": [1000]}, interval="observation").round(1)
            mean  std_error  lower  upper  extrapolated
        0  632.7      114.4  407.4  857.9         False
        >>> logged = probreg.fit("log(foodexp) ~ log(income)", "examples/data/engel.csv")
        >>> logged.predict({"income": [1000]}, scale="original").round().item()
        643.0
        """
        return predict([self._state], new, interval, alpha, weights, scale, shape)[0]

    def forecast(
        self, new: Data, alpha: float = 0.05, *, scale: ScaleKind = "model"
    ) -> pd.DataFrame:
        """Forecast times after each unit's last row, with one output row for each row of `new`.

        Unlike `predict`, this goes on from the fitted rows: it feeds its own forecasts into
        ``lag(y)``, and carries the last residuals under `correlation`.

        Parameters
        ----------
        new : table, dict of arrays or path
            The time, any unit, and the predictors, which are taken as known. Any response is
            ignored. A row that lacks a value gives NaN, with its reason in ``.attrs["reasons"]``.
        alpha : float
            The intervals, which are for the values to come, have the level 1 - alpha.
        scale : {"model", "original"}
            As in `predict`.

        Examples
        --------
        >>> firms = "examples/data/grunfeld.csv"
        >>> dynamic = probreg.fit("invest ~ lag(invest)", firms, time="year", panel="firm")
        >>> dynamic.forecast({"firm": ["IBM", "IBM"], "year": [1955, 1956]}).round()
            mean  std_error  lower  upper
        0  146.0       51.0   46.0  247.0
        1  157.0       75.0    9.0  306.0
        """
        return forecast(self._state, new, alpha, scale)

    def diagnose(
        self, *, focus: Focus = None, order_by: str | None = None, alpha: float = 0.05
    ) -> Diagnostics:
        """Look for what is wrong with the model, and name the root cause first, with its fix.

        Parameters
        ----------
        focus : optional
            The answers by which `findings["matters"]` is judged, as in `sensitivity`.
        order_by : str, optional
            The column at whose median Goldfeld-Quandt splits the rows. By default it is the
            first numeric driver of the variance, or else the first numeric variable.
        alpha : float
            The level of the verdict and of the flags, and that which the findings share.

        Examples
        --------
        >>> fit.diagnose().advice[0]
        'The variance grows with income: ...'
        """
        self._estimate.kind.require(Feature.DIAGNOSIS)
        findings = self._state.diagnosis.with_tests(order_by, alpha)
        state = self._state
        if focus is not None:
            Inquiry.of(state, focus)  # so that a mistake in it shows now
        return Diagnostics(
            self.formula,
            findings,
            advised(findings, state),
            remarks(findings, state),
            partial(which_matter, state, focus, findings.causes),
        )

    def sensitivity(self, focus: Focus = None, alpha: float = 0.05) -> pd.DataFrame:
        """Ask a question again under each check, to see how far its answers hold.

        The checks are the fix of each finding of `diagnose`, no weights if the fit has any, robust
        errors, a resistant fit, and leaving out the row or cluster that moves the answer most.
        Under another formula the question is the same comparison of predictions, in the units of
        this fit's response.

        Parameters
        ----------
        focus : str or DataFrame, or a list or dict of them, optional
            A variable, whose answers are its `effects`; a term; an expression that `estimate`
            takes; or a table that `effects`, `means`, `contrasts` or `estimate` gave. A dict names
            them. By default, the variables that a report opens with, and their interactions.
        alpha : float
            Intervals have the level 1 - alpha.

        Returns
        -------
        DataFrame
            Indexed by `answer` and `check`, with "as fitted" first. `shift` is in that row's
            standard errors, `width_ratio` is against its interval, and `fix` is for `refit`. What
            cannot be asked is NaN, with its reason in ``.attrs["reasons"]``.

        Examples
        --------
        >>> fit.sensitivity().loc["income", "estimate"].round(2).to_dict()
        {'as fitted': 0.49, 'variance: income': 0.58, ...'without row 137': 0.55}
        """
        return sensitivity(self._state, focus, alpha)

    def influence(self) -> pd.DataFrame:
        """Give each row's leverage, externally studentized residual, Cook's distance and DFFITS.

        Examples
        --------
        >>> int(fit.influence()["cooks_distance"].idxmax())
        137
        """
        self._estimate.kind.require(Feature.DIAGNOSIS)
        return influence(self._estimate, self._state.rows)

    def vif(self) -> pd.DataFrame:
        """Give each term's generalised variance inflation factor.

        Examples
        --------
        >>> fit.vif()["gvif"].round(6).to_dict()
        {'income': 1.0}
        """
        return vif(self._estimate)

    def plot(
        self,
        kind: str = "diagnostics",
        *,
        of: Focus = None,
        by: str | None = None,
        scale: str | None = None,
    ) -> Figure:
        """Draw a Matplotlib figure.

        Parameters
        ----------
        kind : str
            "fit" is the data with the fitted curve, and bands for the mean and for a new row.
            With more variables the data is adjusted for those. "diagnostics" is a panel of
            "residuals", "scale_location", "qq" and "leverage". The others are "means",
            "contrasts", "effects", "coefficients", "groups", "variables", "partial", "sigma",
            "weighting" and "sensitivity".
        of, by : str, optional
            For "fit", "means" and "contrasts": the variable to draw, and a second one whose
            levels each get a series. By default the first that suits, and none. For "fit", `by`
            may be a grouping, whose levels then have their own effects. For "sensitivity", `of`
            is its focus.
        scale : {None, "original"}
            For "fit": whether to undo a log or a square root of the response. The curve is then
            the median.

        Examples
        --------
        >>> len(fit.plot().axes)
        4
        """
        from probreg.results.plots import figure, panels_of

        if kind == "sensitivity" and by is None and scale is None:
            return figure(sensitivity_panels(self.sensitivity(of)))
        if not isinstance(of, str | None):
            raise ProbregError('of= is the name of one variable, except in plot("sensitivity").')
        return figure(self._answer_panels(kind, of, by, scale) or panels_of(self._state, kind))
