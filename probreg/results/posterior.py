"""The result of `Fit.bayes`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from probreg.bayes.answers import questions as answers
from probreg.bayes.answers.agreement import disagreement
from probreg.bayes.answers.prediction import (
    drawn_original_means,
    interval_predictor,
    predict_intervals,
    predict_means,
)
from probreg.bayes.answers.simulation import predictive_draws
from probreg.bayes.correlated.likelihood import collapsed_density
from probreg.bayes.correlated.variables import covariance_values
from probreg.bayes.groups.sampler import collapsed_model
from probreg.bayes.model.choice import choose_settings, row_likelihood
from probreg.bayes.model.geometry import geometry_of
from probreg.bayes.model.sandwich import needs_sandwich
from probreg.bayes.sampling import seed_of
from probreg.data.writing import PathLike
from probreg.design.coding.functions import functions_of, margins_of
from probreg.design.new_rows import NewRows
from probreg.errors import ProbregError, check_choice, warn
from probreg.estimators.description import Feature
from probreg.formula.scales import Scale
from probreg.inference.group_tables import position_of
from probreg.inference.prediction.intervals import Predictor, add_notes, new_rows
from probreg.inference.prediction.original import Original
from probreg.inference.questions.means import Means
from probreg.inference.questions.original_means import Averager
from probreg.inference.questions.question import Question
from probreg.inference.topics.reading import Focus
from probreg.priors import Normal, Prior, Priors
from probreg.report.formats.document import Document, Shown
from probreg.report.plots import posterior as panels
from probreg.report.plots import prior as prior_panels
from probreg.report.plots.panels import Panel
from probreg.report.summaries import posterior as words
from probreg.report.summaries.prior import check_note, prior_document
from probreg.report.words.allowance import (
    ignored_covariance_warning,
    left_out_sentence,
    row_likelihood_note,
)
from probreg.results import evaluation
from probreg.results.drawn_answers import prior_sensitivity
from probreg.results.plots import figure
from probreg.results.questions import PLOTS, Questions
from probreg.results.saved import container
from probreg.results.saved.posterior import dump_posterior
from probreg.results.state.fit import FitState
from probreg.results.state.posterior import PosteriorState, sampled
from probreg.spec import Data, IntervalKind, RowValues, ScaleKind

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Questions, Shown):
    """Draws from the posterior of a fit, made by `Fit.bayes`.

    Examples
    --------
    >>> posterior = fit.bayes(sampler="exact", seed=1)
    >>> posterior.converged, list(posterior.table().index)
    (True, ['Intercept', 'income', 'sigma'])
    """

    _state: PosteriorState

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the mean, sd, equal-tailed interval, R-hat and bulk ESS of each term, then σ."""
        return self._state.record.table(alpha)

    def error_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the same for the other parameters that are sampled.

        Those are the variance model's slopes, Student-t's df, and for random effects `sd(g)`,
        `sd(g, x)` and `cor(g, Intercept, x)`. Correlated errors add `rho`, or `sd(week, 2)` and
        `cor(week, 2, 4)` for each visit and pair.
        """
        return self._state.record.error_table(alpha)

    def group_effects(self, name: str | None = None) -> pd.DataFrame:
        """Give the posterior means of a grouping's effects, laid out as `Fit.group_effects` does.

        Examples
        --------
        >>> import probreg
        >>> panel = probreg.fit("invest ~ value + capital | firm", "examples/data/grunfeld.csv")
        >>> panel.bayes(sampler="exact", seed=1).group_effects()["Intercept"].idxmin()
        'General Electric'
        """
        record = self._state.record
        return record.group_effects(position_of(record.estimate, name))

    def group_cov(self, name: str | None = None) -> pd.DataFrame:
        """Give the posterior mean of the covariance of a random grouping's terms."""
        record = self._state.record
        return record.group_covariance(position_of(record.estimate, name))

    def compare(self, alpha: float = 0.05) -> pd.DataFrame:
        """Set the posterior beside least squares, for each term and σ.

        `shift` is in least-squares standard errors. A row `agrees` unless its centre moves by more
        than a tenth of one, or its interval's width by more than a tenth, beyond Monte Carlo error.
        ``.attrs["moved_by"]`` names, for each term that your priors move, the one that does most.

        With random effects or correlated errors the `ls_` columns are those of REML or ML, and the
        sds and correlations follow. Their `shift` is in posterior sds, and they agree within two.

        Examples
        --------
        >>> bool(fit.bayes(sampler="exact", seed=1).compare()["agrees"].all())
        True
        """
        state = self._state
        table = state.comparison(alpha)
        moves = disagreement(state.record, state.fit.covariance).moves
        table.attrs["moved_by"] = {move.term: name for name in moves for move in moves[name]}
        return table

    @property
    def converged(self) -> bool:
        """Whether R-hat is under 1.01, each ESS is 400 or more, and no step diverged."""
        return self._state.record.is_converged

    @property
    def priors(self) -> dict[str, Prior]:
        """The priors in use, defaults included, by name."""
        return self._state.record.priors

    def summary(self, alpha: float = 0.05) -> Document:
        """Summarise convergence, the posterior, the priors, and any gap to least squares."""
        state = self._state
        if self._is_prior_only:
            return prior_document(state.record, alpha)
        return words.posterior_document(
            state.record, state.fit.covariance, state.changing_variance, state.unit, alpha
        )

    @property
    def _is_prior_only(self) -> bool:
        return self._state.record.settings.is_prior_only

    def _document(self) -> Document:
        return self.summary()

    @cached_property
    def idata(self) -> Any:
        """The draws in the installed ArviZ's own container, named as in `Fit.pymc_model`.

        It is the same object each time, so what PyMC adds to it stays. The effects of a grouping
        are in `effects(g)`, up to 50,000,000 values. Past that, absorbed ones are left out, and
        random ones are refused. Beside correlated errors, they are left out past 2,000,000.
        Draws from the priors alone are in the group `prior` too.
        """
        from probreg.bayes.containers import inference_data  # which imports ArviZ

        record = self._state.record
        return inference_data(record.estimate, record.settings, record.draws, record.groups)

    @property
    def model(self) -> "pm.Model":
        """The whitened `pm.Model` that NUTS samples. For one to extend, see `Fit.pymc_model`.

        With random effects or correlated errors it has their parameters alone, as all else is
        integrated out.
        """
        self._state.require_likelihood("The model that NUTS samples")
        from probreg.bayes.nuts.pymc_model import model_with_coefficients  # which imports PyMC

        record = self._state.record
        if record.settings.is_collapsed:
            density = collapsed_density(
                record.estimate, record.settings, lambda: self._state.fit.rows
            )
            return collapsed_model(density, partial(covariance_values, record.estimate))
        geometry = geometry_of(record.estimate, record.settings, lambda: self._state.fit.rows)
        return model_with_coefficients(record.estimate, record.settings, geometry)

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
    ) -> pd.DataFrame: ...

    def predict(
        self,
        new: Data,
        interval: IntervalKind | None = None,
        alpha: float = 0.05,
        weights: RowValues = None,
        *,
        scale: ScaleKind = "model",
    ) -> pd.Series | pd.DataFrame:
        """Predict as `Fit.predict` does, with posterior means, sds and equal-tailed intervals."""
        rows = new_rows(new, interval, alpha, weights, scale)
        fit = self._state.fit
        original = fit.original() if scale == "original" else None
        if interval is None and original is None:
            return predict_means(self._state.record, rows)
        table = predict_intervals(self._state.record, rows, fit.facts.ranges, alpha, original)
        return table["mean"].rename(original.scale.name) if original and not interval else table

    def predictive_draws(
        self,
        new: Data,
        kind: IntervalKind = "observation",
        *,
        weights: RowValues = None,
        scale: ScaleKind = "model",
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Draw new rows jointly, for their total, their largest, or any other function of them.

        Rows share each draw's parameters, the effect of their level whether or not it is new, and
        any correlation of the errors within their unit. As in `predict`, no residual is used.

        Parameters
        ----------
        new, weights, scale
            As for `predict`. Draws times rows may be up to 50,000,000.
        kind : {"observation", "mean"}
            "mean" leaves out the rows' own errors, and so draws the line.
        seed : int, optional
            For the errors, and the effects of new levels.

        Returns
        -------
        DataFrame
            A row for each draw, chain after chain, and a column for each row of `new`.

        Examples
        --------
        >>> posterior = fit.bayes(sampler="exact", seed=1)
        >>> draws = posterior.predictive_draws({"income": [500, 1000, 1500]}, seed=1)
        >>> draws.shape, draws.sum(axis=1).quantile([0.025, 0.975]).round(-2).tolist()
        ((4000, 3), [1500.0, 2300.0])
        """
        check_choice("kind", kind, ("observation", "mean"))
        if weights is not None and (kind, scale) == ("mean", "model"):
            raise ProbregError("weights= sets the variance of new rows, not their mean. Drop it.")
        check_choice("scale", scale, ("model", "original"))
        original = self._state.fit.original() if scale == "original" else None
        rows = NewRows(new, kind == "observation", weights)
        record = self._state.record
        draws = predictive_draws(record, rows, original, seed_of(seed))
        if rows.observed and self._state.unit and not record.settings.is_collapsed:
            add_notes(draws, [words.INDEPENDENT_ERRORS])
        return draws

    def prob(self, statement: str) -> float:
        """Give the posterior probability of inequalities, such as ``"0 < x1 < x2"``.

        Each side may be anything that `estimate` takes. Those joined by commas must all hold.

        Examples
        --------
        >>> fit.bayes(sampler="exact", seed=1).prob("income > 0.4")
        1.0
        """
        margins = margins_of(statement, self._state.record.known_names)
        return self._state.drawn(margins).probability(margins)

    def loo(self) -> Any:
        """Give ArviZ's LOO result, on the scale of the response, under the model of the rows.

        Single rows are left out by PSIS, each given the other rows of any groups that it has. With
        `cluster=`, whole clusters are left out instead, and with `time=` or HAC errors, ten
        unbroken stretches. Each is then predicted from the posterior of the rest, and the result's
        points are those units. Absorbed effects allow only single rows. Under correlated errors,
        the units of the panel or stretches of the series are left out, and each is scored jointly.
        """
        loo = self._state.loo
        note = left_out_sentence(loo.left_out) if loo.left_out else ""
        return loo.result(self._state.record.draws.parameters.sigma.size, note)

    def evaluate(
        self,
        new: Data | None = None,
        alpha: float = 0.05,
        *,
        weights: RowValues = None,
        scale: ScaleKind = "model",
    ) -> pd.Series:
        """Score the posterior predictive distribution, as `Fit.evaluate` does.

        Without `new`, rows are left out as `loo` leaves them, and `log_score` is its elpd for each
        row. Under correlated errors it differs, as each row is scored by itself.

        Examples
        --------
        >>> import probreg
        >>> logged = probreg.fit("log(foodexp) ~ log(income)", "examples/data/engel.csv")
        >>> logged.bayes(sampler="exact", seed=1).evaluate()["rsquared"].round(2).item()
        0.88
        """
        request = evaluation.Request.checked(new, alpha, weights, scale)
        return evaluation.evaluate_posterior(self._state, request)

    def check(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compare the standardised residuals with replicates, in shape and spread by group.

        A check is `flagged` if its two-sided posterior predictive p-value is under 0.01. Under
        a sandwich likelihood the draws are those of the model of the rows, with the same priors.

        For the priors alone, it compares the response's own mean, sd, smallest and largest value
        with those of 1,000 data sets simulated from them. ``.attrs["note"]`` gives the verdict.

        Examples
        --------
        >>> checks = fit.bayes(sampler="exact", seed=1).check()
        >>> bool(checks.loc["spread by income: high", "flagged"])
        True
        """
        if self._is_prior_only:
            checks = self._state.prior_checks(alpha)
            checks.table.attrs["note"] = check_note(checks)
            return checks.table
        table = words.check_table(self._state.checks(alpha))
        if self._state.record.settings.follows_covariance:
            table.attrs["note"] = row_likelihood_note(self._state.record)
        return table

    def sensitivity(self, focus: Focus = None) -> pd.DataFrame:
        """Tell, for each answer, whether the priors or the data decide it.

        `prior` and `likelihood` are ArviZ's power-scaling sensitivities (Kallioinen et al. 2024):
        how far an answer's posterior moves as that factor is raised to a power near 1. From 0.05
        on, it counts. If both do, they may conflict. Only top-level priors are scaled, and the
        likelihood is the one that was sampled. A power leaves a bound as it is, so the `diagnosis`
        says separately where the data press against one.

        Parameters
        ----------
        focus : optional
            As in `Fit.sensitivity`. An expression may also name `sigma`, an sd or a correlation.

        Examples
        --------
        >>> from probreg.priors import Normal
        >>> doubting = fit.bayes(priors={"income": Normal(0.3, 0.02)}, sampler="exact", seed=1)
        >>> doubting.sensitivity()["diagnosis"].to_dict()
        {'income': 'possible prior-data conflict'}
        """
        return prior_sensitivity(self._state, focus)

    def report(
        self,
        path: PathLike,
        *,
        focus: Focus = None,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
    ) -> None:
        """Write one self-contained HTML file that leads with this posterior.

        It has the answers, the priors and what they imply, the answers beside least squares, their
        sensitivity, and the checks. The arguments are those of `Fit.report`.

        Examples
        --------
        >>> fit.bayes(sampler="exact", seed=1).report(folder / "posterior.html", focus="income")
        """
        from probreg.results.posterior_report import write_posterior_report
        from probreg.results.reporting import Request

        write_posterior_report(self._state, path, Request(focus, labels, self._state, None, title))

    @property
    def _fitted(self) -> FitState:
        return self._state.fit

    def _answer(self, question: Question, alpha: float) -> pd.DataFrame:
        return answers.answer(question, self._state.record, self._state.fit.covariance, alpha)

    def _original_means(
        self, means: Means, averaged: Averager, original: Original, alpha: float
    ) -> pd.DataFrame:
        draws = drawn_original_means(self._state.record, averaged, original)
        return answers.skewed_table(draws, means.question(), alpha)

    def _predictor(self, is_observed: bool) -> Predictor:
        return interval_predictor(self._state.record, 0.05, is_observed, None)

    def _evaluate(self, expressions: object, balanced: bool, alpha: float) -> pd.DataFrame:
        functions = functions_of(expressions, self._state.record.known_names, balanced)
        return self._state.drawn(functions.values()).table(functions, alpha)

    def _fit_panels(self, of: str | None, by: str | None, scale: Scale | None) -> list[Panel]:
        if self._is_prior_only:
            return prior_panels.line_panels(self._state.prior_lines(of, by), scale)
        return super()._fit_panels(of, by, scale)

    def plot(
        self,
        kind: str | None = None,
        *,
        of: str | None = None,
        by: str | None = None,
        scale: str | None = None,
    ) -> "Figure":
        """Draw a Matplotlib figure: "compare", "density", "trace" or "check".

        "fit", "means" and "contrasts" are as in `Fit.plot`, with intervals from the draws. The
        default is "compare" or, for the priors alone, "density". Their "fit" draws 40 of the lines
        that they allow, among the data.
        """
        if kind is None:
            kind = "density" if self._is_prior_only else "compare"
        if answered := self._answer_panels(kind, of, by, scale):
            return figure(answered)
        state = self._state
        kinds = {
            "compare": lambda: panels.comparison_panels(state.record, state.comparison()),
            "density": lambda: panels.density_panels(state.record, state.fit.covariance),
            "trace": lambda: panels.trace_panels(state.record),
            "check": lambda: panels.check_panels(state.checks()),
        }
        if self._is_prior_only:
            response = state.record.estimate.recipe.response
            kinds["density"] = lambda: prior_panels.density_panels(state.record)
            kinds["check"] = lambda: prior_panels.check_panels(state.prior_checks(), response)
        check_choice("kind", kind, (*kinds, *PLOTS))
        return figure(kinds[kind]())

    def save(self, path: PathLike) -> None:
        """Save the draws as JSON with no data rows, for `probreg.load`."""
        state = self._state
        container.write(path, "posterior", dump_posterior(state), state.fit.facts.inputs)


def sample(
    fit: FitState,
    priors: Priors | None,
    sigma_prior: Prior | None,
    variance_prior: Normal | None,
    group_prior: Priors | None,
    likelihood: str | None,
    prior_only: bool,
    sampler: str,
    draws: int,
    chains: int,
    seed: int | None,
) -> Posterior:
    settings = choose_settings(
        fit.covariance,
        lambda: fit.rows,
        priors,
        sigma_prior,
        variance_prior,
        likelihood,
        group_prior,
    )
    if not isinstance(prior_only, bool | np.bool_):
        raise ProbregError(f"prior_only= must be True or False, not {prior_only!r}.")
    if prior_only:
        return Posterior(sampled(fit, settings.without_likelihood(), sampler, draws, chains, seed))
    state = sampled(fit, settings, sampler, draws, chains, seed)
    if likelihood and needs_sandwich(fit.covariance):
        warn(ignored_covariance_warning(likelihood, fit.covariance))
    for doubt in words.wild_row_doubts(state.record):
        warn(doubt)
    if not state.record.is_converged:
        warn(words.convergence_sentence(state.record.convergence))
    return Posterior(state)


def plain_model(
    fit: FitState,
    priors: Priors | None,
    sigma_prior: Prior | None,
    variance_prior: Normal | None,
    group_prior: Priors | None,
    likelihood: str | None,
) -> "pm.Model":
    from probreg.bayes.plain import model as plain  # which imports PyMC

    likelihood = likelihood or row_likelihood(fit.estimate)
    is_only_rowwise = likelihood == "student" and not fit.estimate.kind.supports(Feature.STUDENT_T)
    settings = choose_settings(
        fit.covariance,
        lambda: fit.rows,
        priors,
        sigma_prior,
        variance_prior,
        "normal" if is_only_rowwise else likelihood,
        group_prior,
    )
    settings = replace(settings, likelihood=likelihood)  # no effect is integrated out
    return plain.plain_model(fit.estimate, settings, fit.rows)
