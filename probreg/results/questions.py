"""The questions that a fit and a posterior both answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from probreg.data.labels import level_text
from probreg.errors import ProbregError, check_choice, listing
from probreg.formula.scales import Scale, scale_of
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.intervals import Predictor, add_notes
from probreg.inference.prediction.original import Original
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.courses import crossed_course
from probreg.inference.questions.curves import Curves, curves_of
from probreg.inference.questions.effects import average_effects
from probreg.inference.questions.level_curves import grouping_named, level_curves
from probreg.inference.questions.means import Means
from probreg.inference.questions.original_means import Averager, averager
from probreg.inference.questions.question import Question, with_percents
from probreg.inference.questions.relations import level_choices
from probreg.inference.questions.structure import arms_over_time
from probreg.inference.questions.times import Timeline, timeline_of
from probreg.inference.topics.reading import remembering
from probreg.report.plots.answers import MOST_SERIES, contrasts_panel, fit_panel, means_panel
from probreg.report.plots.over_time import contrasts_over_time, course_panel, means_over_time
from probreg.report.plots.panels import Panel
from probreg.report.words.notes import UNEVEN_SMEARING_NOTE, nesting_note
from probreg.report.words.survey import known_mix_notes
from probreg.results.state.fit import FitState
from probreg.spec import ScaleKind

PLOTS = ("fit", "means", "contrasts")
At = Mapping[str, object] | None


class Questions(ABC):
    """Each call gives the columns of `table`. What cannot be estimated is NaN.

    The reason is then in the table's ``.attrs["reasons"]``.
    """

    @property
    @abstractmethod
    def _fitted(self) -> FitState: ...

    @abstractmethod
    def _answer(self, question: Question, alpha: float) -> pd.DataFrame: ...

    @abstractmethod
    def _evaluate(self, expressions: object, balanced: bool, alpha: float) -> pd.DataFrame: ...

    @abstractmethod
    def _original_means(
        self, means: Means, averaged: Averager, original: Original, alpha: float
    ) -> pd.DataFrame: ...

    @abstractmethod
    def _predictor(self, is_observed: bool) -> Predictor: ...

    def _limits(self) -> Limits | None:
        """Give those of the band for new rows, if it is empirical."""
        return None

    def estimate(
        self,
        expression: str | Sequence[str] | Mapping[str, str],
        *,
        balanced: bool = False,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Estimate any function of the coefficients and the adjusted means.

        A fit uses the delta method where it is not linear, and a posterior its draws.

        Parameters
        ----------
        expression : str, or list or dict of str
            Arithmetic on coefficients, named as in `table`, and on means such as
            ``mean(arm='b', visit=3)``, with functions such as `exp`. A list gives a row for each,
            and a dict names those rows.
        balanced : bool
            As for `means`.
        alpha : float
            Intervals have the level 1 - alpha.

        Examples
        --------
        >>> import probreg
        >>> curved = probreg.fit("foodexp ~ income + I(income**2)", "examples/data/engel.csv")
        >>> peak = curved.estimate({"peak": "-income / (2 * I(income**2))"})
        >>> peak.loc["peak", ["estimate", "std_error"]].round().tolist()
        [5377.0, 469.0]
        >>> curved.estimate("mean(income=2000) / mean(income=1000)")["estimate"].round(2).item()
        1.79
        """
        table = self._evaluate(expression, balanced, alpha)
        return remembering(table, "estimate", expression=expression, balanced=balanced or None)

    def effects(
        self,
        by: str | None = None,
        alpha: float = 0.05,
        *,
        of: str | Sequence[str] | None = None,
        at: At = None,
        weighted: bool | None = None,
    ) -> pd.DataFrame:
        """Give each variable's average effect, through all its transforms and interactions.

        It is the average over these rows, and its error takes them as fixed. For a logged
        response, `percent`, `percent_lower` and `percent_upper` tell it in percent too.

        Parameters
        ----------
        by : str, optional
            A column within whose levels to average.
        alpha : float
            Intervals have the level 1 - alpha.
        of : str or list of str, optional
            The variables. By default, all of them.
        at : dict, optional
            Values to give variables in every row. A list of values gives an answer for each.
        weighted : bool, optional
            Whether to average with the fit's weights. By default, only with sampling weights.

        Examples
        --------
        >>> import probreg
        >>> curved = probreg.fit("foodexp ~ income + I(income**2)", "examples/data/engel.csv")
        >>> curved.effects()["estimate"].round(3).to_dict()
        {'income': 0.58}
        >>> curved.effects(at={"income": [500, 3000]})["estimate"].round(2).tolist()
        [0.64, 0.31]
        """
        fit = self._fitted
        averaging = Averaging(by, at, weighted)
        question = average_effects(fit.estimate, fit.rows, fit.row_facts.variables, averaging, of)
        table = with_percents(self._answer(question, alpha), fit.estimate)
        return remembering(table, "effects", averaging, of=of)

    def means(
        self,
        variable: str,
        *,
        by: str | None = None,
        at: At = None,
        balanced: bool = False,
        weighted: bool | None = None,
        alpha: float = 0.05,
        scale: ScaleKind = "model",
    ) -> pd.DataFrame:
        """Give adjusted means: the average prediction with every row set to each level.

        Random effects are left at zero, and absorbed ones are averaged like any other factor.
        Nested factors, as in ``kind/product``, are set together, to the cells that occur.

        Parameters
        ----------
        variable : str
            A factor or a 0/1 column; or any other number, with its values in `at`.
        by, at, weighted, alpha
            As for `effects`.
        balanced : bool
            Give the other factors' levels equal weight, and put the numbers at their means, as
            R's emmeans does. By default the other variables stay as they are in the rows.
        scale : {"model", "original"}
            "original" averages what `predict` gives on that scale, so these are means of y itself
            under a model of its log or root. The columns are `estimate`, `std_error`, `lower` and
            `upper`. Random effects are then averaged over their population.

        Examples
        --------
        >>> fit.means("income", at={"income": [500, 1000]})["estimate"].round(1).to_dict()
        {500: 390.1, 1000: 632.7}
        """
        averaging = Averaging(by, at, weighted, balanced)
        check_choice("scale", scale, ("model", "original"))
        means = self._means(variable, averaging)
        fit = self._fitted
        if scale == "original" and (original := fit.original()):
            averaged = averager(means, fit.rows, fit.row_facts.variables, averaging)
            table = self._original_means(means, averaged, original, alpha)
            add_notes(table, [UNEVEN_SMEARING_NOTE] if fit.is_heteroskedastic else [])
            return remembering(table, "means", averaging, variable=variable, scale=scale)
        table = _with_note(self._answer(means.question(), alpha), means)
        return remembering(table, "means", averaging, variable=variable)

    def contrasts(
        self,
        variable: str,
        *,
        against: object = None,
        adjust: str | None = "simultaneous",
        by: str | None = None,
        at: At = None,
        balanced: bool = False,
        weighted: bool | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Give the differences between `means`, indexed by `level` and `against`.

        Parameters
        ----------
        variable, by, at, balanced, weighted, alpha
            As for `means`.
        against : level, optional
            The one to compare the others with. By default each is compared with each earlier one.
        adjust : {"simultaneous", "holm", None}
            How p-values and intervals allow for their number, within each level of `by` and value
            in `at`. "simultaneous" is Tukey's method for all pairs, and Dunnett's against one
            level. "holm" has Bonferroni's intervals.

        Examples
        --------
        >>> import probreg
        >>> firms = probreg.fit("invest ~ value + capital + firm", "examples/data/grunfeld.csv")
        >>> gaps = firms.contrasts("firm", against="IBM")
        >>> gaps.loc[("US Steel", "IBM"), ["estimate", "lower", "upper"]].round().tolist()
        [125.0, 62.0, 188.0]
        """
        averaging = Averaging(by, at, weighted, balanced)
        means = self._means(variable, averaging)
        table = self._answer(means.differences(against, adjust), alpha)
        table = _with_note(with_percents(table, means.estimate), means)
        return remembering(
            table, "contrasts", averaging, variable=variable, against=against, adjust=adjust
        )

    def _answer_panels(
        self, kind: str, of: str | None, by: str | None, scale: str | None
    ) -> list[Panel] | None:
        """Give the panels of a kind in `PLOTS`, or None for another kind."""
        fit = self._fitted
        recipe = fit.estimate.recipe
        check_choice("scale", scale, (None, "original"))
        if scale and kind != "fit":
            raise ProbregError('scale= belongs to plot("fit"). Drop it.')
        if kind == "fit":
            undone = scale_of(recipe.responses[0]) if scale else None
            if scale and not undone and not recipe.responses[0].bare:
                raise ProbregError(
                    f"Only a log or a root can be undone, not {recipe.response}. Drop scale=."
                )
            return self._fit_panels(of, by, undone)
        if kind == "means":
            return [self._means_panel(*self._factors(of, by))]
        if kind == "contrasts":
            return [self._event_panel(of, by) or self._contrasts_panel(*self._factors(of, by))]
        if (of, by) != (None, None):
            raise ProbregError(f"of= and by= belong to the kinds {listing(PLOTS)}. Drop them.")
        return None

    def _fit_panels(self, of: str | None, by: str | None, scale: Scale | None) -> list[Panel]:
        return [fit_panel(self._curves(of, by), scale)]

    def _means_panel(self, name: str, by: str | None) -> Panel:
        table = self.means(name, by=by)
        response = self._fitted.estimate.recipe.response
        for along, time, lines in ((0, name, by), (1, by, name)):
            if timeline := self._timeline(time, lines):
                return means_over_time(table, response, along, timeline)
        return means_panel(table, response)

    def _contrasts_panel(self, name: str, by: str | None) -> Panel:
        """Over time, compare with the baseline alone, as lines for all the pairs would tangle."""
        recipe = self._fitted.estimate.recipe
        for along, time, lines in ((0, name, by), (2, by, name)):
            if timeline := self._timeline(time, lines):
                baseline, *_ = level_choices(recipe, self._fitted.row_facts.variables[name]).labels
                table = self.contrasts(name, by=by, against=baseline)
                return contrasts_over_time(table, name, recipe.response, along, timeline)
        return contrasts_panel(self.contrasts(name, by=by), name, recipe.response)

    def _event_panel(self, of: str | None, by: str | None) -> Panel | None:
        """Draw an event study that is written as groups times periods."""
        fit = self._fitted
        recipe, variables = fit.estimate.recipe, fit.row_facts.variables
        name = of or self._factors(of, by)[0]
        if by or name not in arms_over_time(recipe, variables):
            return None
        choices = level_choices(recipe, variables[self._factor(name, by)])
        unit = np.eye(len(choices.labels))
        course = crossed_course(fit.estimate, fit.rows, variables, choices, unit[1:] - unit[0])
        if not course or course.reference is None:
            return None
        baseline, *others = map(level_text, choices.labels)
        return course_panel(
            course,
            self._answer(course.question(), 0.05),
            [f"{level} − {baseline}" for level in others],
            f"Differences by {name}, less that in the reference period",
            course.time.name,
            f"difference in {recipe.response}",
        )

    def _timeline(self, name: str | None, lines: str | None) -> Timeline | None:
        """Give a time's levels as a table's index has them, unless the lines would be too many."""
        recipe, variables = self._fitted.estimate.recipe, self._fitted.row_facts.variables
        if lines in variables and len(variables[lines].levels) > MOST_SERIES:
            return None
        if name not in variables or not (timeline := timeline_of(recipe, variables[name])):
            return None
        return timeline._replace(levels=list(recipe.original_values(name, timeline.levels)))

    def _followed(self) -> tuple[str, str] | None:
        """Name the first factor that is followed over visits, and those."""
        arms = arms_over_time(self._fitted.estimate.recipe, self._fitted.row_facts.variables)
        return next(
            ((arm, time.name) for arm, time in arms.items() if self._timeline(time.name, arm)), None
        )

    def _factors(self, of: str | None, by: str | None) -> tuple[str, str | None]:
        followed = self._followed() if of is None and by is None else None
        return followed or (self._factor(of, by), by)

    def _curves(self, of: str | None, by: str | None) -> Curves:
        fit = self._fitted
        variables = fit.row_facts.variables
        if of is None and by is None and not fit.estimate.recipe.absorbed:
            by, of = self._followed() or (None, None)
        if (position := grouping_named(fit.estimate.recipe, variables, by)) is not None:
            return level_curves(fit.estimate, fit.rows, variables, of, position, self._predictor)
        return curves_of(
            fit.estimate,
            fit.rows,
            variables,
            of,
            by,
            partial(self._answer, alpha=0.05),
            fit.variance.gamma_error_root if fit.variance else None,
            self._limits(),
        )

    def _factor(self, of: str | None, by: str | None) -> str:
        """Take the variable that was named, or else the first factor."""
        variables = self._fitted.row_facts.variables
        names = self._fitted.estimate.recipe.design.uses
        factors = [name for name in names if variables[name].factor]
        factors += [name for name in names if variables[name].is_binary]
        if of is None:
            of = next((name for name in factors if name != by), None)
        if of is None or (of in names and of not in factors):
            raise ProbregError(
                'Means and contrasts are drawn for a factor. For a number, use plot("fit").'
            )
        return of

    def _means(self, variable: str, averaging: Averaging) -> Means:
        fit = self._fitted
        return Means.of(fit.estimate, fit.rows, fit.row_facts.variables, variable, averaging)


def _with_note(table: pd.DataFrame, means: Means) -> pd.DataFrame:
    if means.nested:
        add_notes(table, [nesting_note(means.nested)])
    add_notes(table, known_mix_notes(means.estimate.recipe))
    return table
