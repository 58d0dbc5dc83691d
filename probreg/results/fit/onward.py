"""Where a fit goes next: to a posterior, another library, a report or a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from probreg.data.writing import PathLike
from probreg.inference.design_matrix import fitted_design, new_design
from probreg.inference.topics.reading import Focus
from probreg.results.state.fit import FitState
from probreg.spec import Data

if TYPE_CHECKING:
    import pymc as pm
    from statsmodels.regression.linear_model import RegressionResultsWrapper

    from probreg.priors import Normal, Prior, Priors
    from probreg.results.posterior import Posterior


class Onward:
    """Those members of `Fit`."""

    _state: FitState

    def bayes(
        self,
        *,
        priors: Priors | None = None,
        sigma_prior: Prior | None = None,
        variance_prior: Normal | None = None,
        group_prior: Priors | None = None,
        likelihood: str | None = None,
        prior_only: bool = False,
        sampler: str = "nuts",
        draws: int = 1000,
        chains: int = 4,
        seed: int | None = None,
    ) -> Posterior:
        """Sample the posterior of the same model, allowing for what this fit's covariance does.

        Under clustered, HAC or robust errors, the coefficients' likelihood is a multivariate t
        with the fit's covariance, so weak priors give the fit's own 95% intervals. With
        independent rows, a variance model is sampled jointly instead. Random effects get their
        hierarchical posterior, and correlated errors have their correlations sampled too. Both are
        widened wherever robust errors are wider than the model's.

        Parameters
        ----------
        priors : prior or dict of priors, optional
            From `probreg.priors`: one for all slopes, or some by column name. `Flat()` alone
            covers the intercept too. The defaults are weak, and scale with the data.
        sigma_prior : prior, optional
            For σ or, with unstructured errors, for each visit's sd.
        variance_prior : Normal, optional
            For each slope of a variance model.
        group_prior : prior or dict of priors, optional
            For the sds of random effects: one for all, or some by name, as ``"sd(g, x)"``.
            ``"cor(g)"`` takes an `LKJ`. Correlated errors have ``"rho"``, or ``"sd(week, 2)"``
            and ``"cor(week)"``; those correlations take `Uniform`, the default, or `LKJ`.
        likelihood : {None, "normal", "student"}
            A name gives that model of independent rows, whatever the fit's covariance, with a
            warning if it ignores one. Student-t errors resist outliers. They are the default after
            `resistant=True`, and the sampler then starts at that fit.
        prior_only : bool
            Draw from the priors alone, independently and with no sampler, so that `predict`,
            ``plot("fit")`` and `check` show what they imply. They must all be proper.
        sampler : {"nuts", "exact"}
            "exact" needs no MCMC and no compiler, but only suits a normal likelihood with flat
            or normal priors and fixed weights.
        draws, chains : int
            Draws for each chain, and chains.
        seed : int, optional
            The same seed gives the same draws.

        Examples
        --------
        >>> posterior = fit.bayes(sampler="exact", seed=1)
        >>> posterior.table()["estimate"].round(1)["income"].item()
        0.5
        >>> from probreg.priors import Normal
        >>> prior = fit.bayes(priors=Normal(0.5, 0.25, lower=0), prior_only=True, seed=1)
        >>> prior.prob("income > 0"), bool(prior.check()["flagged"].any())
        (1.0, False)
        """
        from probreg.results.posterior import sample

        return sample(
            self._state,
            priors,
            sigma_prior,
            variance_prior,
            group_prior,
            likelihood,
            prior_only,
            sampler,
            draws,
            chains,
            seed,
        )

    def pymc_model(
        self,
        *,
        priors: Priors | None = None,
        sigma_prior: Prior | None = None,
        variance_prior: Normal | None = None,
        group_prior: Priors | None = None,
        likelihood: str | None = None,
    ) -> pm.Model:
        """Give the plain, row-wise `pm.Model` to extend. The arguments are those of `bayes`.

        Its rows are independent, whatever the fit's covariance. Under `correlation=`, each is
        given the earlier rows of its unit, so that its predictive draws are one step ahead.

        To predict, call ``pm.set_data({"X": fit.design_matrix(new)})``, and set any other data
        that the model has: "weights"; a variance model's columns "Z", less their means in the
        fit; and for a grouping g, the position of each row's level, "index(g)", and its random
        terms, "Z(g)". For new levels or correlated errors, use `Posterior.predictive_draws`.

        Examples
        --------
        >>> fit.pymc_model().observed_RVs
        [y]
        """
        from probreg.results.posterior import plain_model

        return plain_model(
            self._state, priors, sigma_prior, variance_prior, group_prior, likelihood
        )

    def design_matrix(self, new: Data | None = None) -> pd.DataFrame:
        """Give the design of the rows in use, or of new rows under the fit's coding.

        It has a column for each coefficient that is estimated, so none for `aliased` columns or
        for groups' effects. It is not weighted. A new row that lacks a value is NaN.

        Examples
        --------
        >>> fit.design_matrix({"income": [500, 1000]})
        term  Intercept  income
        0           1.0   500.0
        1           1.0  1000.0
        """
        state = self._state
        if new is None:
            return fitted_design(state.estimate, state.rows)
        return new_design(state.estimate.recipe, state.estimate.coordinates.kept, new)

    def to_statsmodels(self) -> RegressionResultsWrapper:
        """Give the same model as a statsmodels result, with this fit's covariance.

        A fit with groups has no such twin.

        Examples
        --------
        >>> round(float(fit.to_statsmodels().rsquared), 3)
        0.83
        """
        from probreg.results.fit.bridge import to_statsmodels

        return to_statsmodels(self._state)

    def report(
        self,
        path: PathLike,
        *,
        focus: Focus = None,
        labels: Mapping[str, str] | None = None,
        bayes: bool | Posterior = True,
        title: str | None = None,
        seed: int | None = 0,
    ) -> None:
        """Write one self-contained HTML file for a reader who does not code.

        It opens with the answers under this model, in words and beside a plot, and then shows how
        far they hold. Its intervals are the fit's own if a covariance, clusters or random groups
        were declared, and otherwise robust.

        Parameters
        ----------
        path : path
            It is replaced only once the report is whole.
        focus : optional
            What was asked, as in `sensitivity`. By default, the formula's first three variables
            that are not groups, periods or factors of many levels, and their interactions.
        labels : dict, optional
            Words for columns, with any units last and in brackets: ``{"age": "Age (years)"}``.
        bayes : bool or Posterior
            Whether to sample the posterior too; or one that this fit's `bayes` gave.
        title : str, optional
            The heading.
        seed : int
            For the sampler.

        Examples
        --------
        >>> labels = {"income": "Income (francs)", "foodexp": "Food spending (francs)"}
        >>> fit.report(folder / "engel.html", focus="income", labels=labels, bayes=False)
        """
        from probreg.results.posterior import Posterior
        from probreg.results.reporting import Request, write_report

        wanted = bayes._state if isinstance(bayes, Posterior) else bayes
        write_report([self._state], path, Request(focus, labels, wanted, seed, title))

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`.

        Examples
        --------
        >>> fit.save(folder / "engel.json")
        """
        from probreg.results.saved import container, schema

        container.write(path, "fit", schema.dump_fit(self._state), self._state.facts.inputs)
