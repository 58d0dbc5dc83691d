"""The posterior of a fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from probreg.bayes import predictive
from probreg.bayes.agreement import reasons, side_by_side
from probreg.bayes.convergence import in_words, troubles
from probreg.bayes.draws import Draws, draw
from probreg.bayes.geometry import geometry_of
from probreg.bayes.panels import panels_of
from probreg.bayes.settings import ROWWISE_ROWS, Settings, settle_priors
from probreg.core.arrays import Array
from probreg.core.distributions import check_alpha
from probreg.data.writing import PathLike
from probreg.design.hypotheses import inequalities
from probreg.diagnostics.evidence import Evidence
from probreg.errors import counted, warn
from probreg.inference import storage
from probreg.inference.covariance import Covariance
from probreg.present.document import Document, Facts, Part, Shown, Table
from probreg.present.numbers import level
from probreg.present.panels import figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from probreg.bayes.loo import Pointwise


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Shown):
    """Draws from the posterior of a fit, made by `Fit.bayes`.

    Examples
    --------
    >>> posterior = fit.bayes(sampler="exact", seed=1)
    >>> posterior.converged, list(posterior.table().index)
    (True, ['Intercept', 'income', 'sigma'])
    """

    _evidence: Evidence
    _covariance: Covariance
    _settings: Settings
    _draws: Draws

    @property
    def _sigma_name(self) -> str:
        return "sigma (residual)" if "sigma" in self._evidence.estimate.names else "sigma"

    @cached_property
    def _values(self) -> Array:
        """All parameters, as chains × draws × (coefficients, σ, γ, ν)."""
        draws = self._draws
        parts = (draws.coef(self._evidence.estimate), draws.sigma, draws.gamma, draws.nu)
        return np.dstack([part for part in parts if part is not None])

    @cached_property
    def _mixing(self) -> Array:
        from probreg.bayes.containers import mixing

        moving = np.ptp(self._values, axis=(0, 1)) > 0
        table = np.full((3, len(moving)), np.nan)
        table[:, moving] = mixing(self._values[..., moving])
        return table

    def _all(self, alpha: float) -> pd.DataFrame:
        check_alpha(alpha)
        values, settings = self._values.reshape(-1, self._values.shape[-1]), self._settings
        names = [
            *settings.coef,
            self._sigma_name,
            *(f"log variance: {name}" for name in settings.gamma),
        ]
        names += ["nu (Student-t df)"] * (settings.likelihood == "student")
        columns = [
            values.mean(axis=0),
            values.std(axis=0, ddof=1),
            *np.quantile(values, [alpha / 2, 1 - alpha / 2], axis=0),
            *self._mixing[:2],
        ]
        return pd.DataFrame(
            np.array(columns).T,
            pd.Index(names, name="term"),
            ["estimate", "std_error", "lower", "upper", "r_hat", "ess_bulk"],
        )

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the mean, sd, equal-tailed interval, R-hat and bulk ESS of each term, then σ."""
        return self._all(alpha).reindex([*self._evidence.estimate.names, self._sigma_name])

    def error_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the same for the variance model's slopes and Student-t's df, if they are sampled."""
        return self._all(alpha).iloc[len(self._settings.coef) + 1 :]

    def compare(self, alpha: float = 0.05) -> pd.DataFrame:
        """Set the posterior beside least squares, for each term and σ.

        `shift` is in least-squares standard errors. A row `agrees` unless its centre moves by more
        than a tenth of one, or its interval's width by more than a tenth, beyond Monte Carlo error.

        Examples
        --------
        >>> bool(fit.bayes(sampler="exact", seed=1).compare()["agrees"].all())
        True
        """
        return side_by_side(self._evidence.estimate, self._covariance, self.table(alpha), alpha)

    @property
    def converged(self) -> bool:
        """Whether R-hat is under 1.01, each ESS is 400 or more, and no step diverged."""
        return self._draws.sampler == "exact" or not any(troubles(self._draws, self._mixing))

    def _convergence(self) -> str:
        return in_words(self._draws, self._mixing)

    def _facts(self) -> Facts:
        settings, draws, spread = self._settings, self._draws, self._evidence.estimate.recipe.spread
        likelihood = (
            "normal" if settings.likelihood == "normal" else "Student-t, with df ~ Gamma(2, 0.1)"
        )
        if spread and settings.gamma:
            likelihood += (
                f"; variance {spread.formula} sampled jointly"
                + ", on the fitted means" * (not spread.design)
            )
        elif spread:
            likelihood += (
                "; variance weights held at their estimates, as the data is past "
                f"{ROWWISE_ROWS:,} rows or too wide"
            )
        chains, each = draws.sigma.shape
        method = "NUTS" if draws.sampler == "nuts" else "exact"
        return {
            "Likelihood": likelihood,
            "Draws": f"{method}, {counted(chains, 'chain')} of {each:,}, seed {draws.seed}",
        }

    @property
    def priors(self) -> dict[str, Any]:
        """The priors in use, defaults included, by name."""
        settings = self._settings
        coef = {
            "Intercept (at the predictors' means)" if settings.centred and not at else name: prior
            for at, (name, prior) in enumerate(settings.coef.items())
        }
        sigma = {self._sigma_name: settings.sigma} if settings.sigma else {}
        return (
            coef
            | sigma
            | {f"log variance: {name}": prior for name, prior in settings.gamma.items()}
        )

    def _prior_table(self) -> Table:
        return Table(pd.DataFrame({"prior": pd.Series(self.priors).map(repr)}).rename_axis("term"))

    def _reasons(self) -> list[str]:
        return list(
            reasons(self._evidence.estimate, self._covariance, self._settings, self.table())
        )

    def summary(self, alpha: float = 0.05) -> Document:
        """Summarise convergence, the posterior, the priors, and any gap to least squares."""
        terms = self.table(alpha).join(self.compare(alpha)[["ls_estimate", "shift"]])
        headings = {"estimate": "mean", "std_error": "sd", "lower": f"{level(alpha)} lower"}
        headings |= {"ess_bulk": "ess", "ls_estimate": "least sq."}
        table = Table(pd.concat([terms, self.error_table(alpha)]), headings)
        parts: list[Part] = [
            self._convergence(),
            self._facts(),
            table,
            self._prior_table(),
            *self._reasons(),
        ]
        return Document(f"Posterior: {self._evidence.estimate.recipe.formula}", parts)

    def _document(self) -> Document:
        return self.summary()

    @cached_property
    def idata(self) -> Any:
        """The draws in the installed ArviZ's own container, named as in `Fit.pymc_model`.

        It is the same object each time, so what PyMC adds to it stays.
        """
        from probreg.bayes.containers import DRAWS, container

        draws, settings = self._draws, self._settings
        if settings.shrunk and draws.global_scale is None:
            warn(
                "This posterior was saved without the horseshoe's tau and lambda, so PyMC would "
                "draw them from the prior. Run bayes() again before you give idata to PyMC."
            )
        arrays: dict[str, Any] = {
            "coef": (draws.coef(self._evidence.estimate), "term"),
            "sigma": (draws.sigma,),
            "gamma": (draws.gamma, "variance_term"),
            "nu": (draws.nu,),
            "tau": (draws.global_scale,),
            "lambda": (draws.local_scales, "shrunk_term"),
        }
        groups = {
            "posterior": {
                name: ((*DRAWS, *dims), values.copy())
                for name, (values, *dims) in arrays.items()
                if values is not None
            },
            "sample_stats": {
                name: (DRAWS, values.astype(bool if name == "diverging" else float))
                for name, values in draws.statistics.items()
            },
        }
        coords = {
            "term": list(settings.coef),
            "variance_term": list(settings.gamma),
            "shrunk_term": settings.shrunk,
        }
        return container(groups, coords)

    @property
    def model(self) -> Any:
        """The whitened `pm.Model` that NUTS samples. For one to extend, see `Fit.pymc_model`."""
        from probreg.bayes.sampled import own_settings, pm, sampled_model

        settings, solution = self._settings, self._evidence.estimate.solution
        geometry = geometry_of(self._evidence, settings)
        model = sampled_model(geometry.data, type(settings.sigma).__name__, settings.likelihood)
        with own_settings(), model:
            model.add_coord("term", list(settings.coef))
            theta = geometry.centre + geometry.unit * model["theta"]
            pm.Deterministic(
                "coef",
                solution.params[solution.kept, 0] + solution.loadings[solution.kept] @ theta,
                dims="term",
            )
            pm.Deterministic("sigma", geometry.unit * model["relative_sigma"])
        return model

    def predict(
        self, new: Any, interval: str | None = None, alpha: float = 0.05, weights: Any = None
    ) -> Any:
        """Predict as `Fit.predict` does, with posterior means, sds and equal-tailed intervals."""
        return predictive.predict(
            self._evidence, self._settings, self._draws, new, interval, alpha, weights
        )

    def prob(self, statement: str) -> float:
        """Give the posterior probability of linear inequalities, such as ``"0 < x1 < x2"``.

        Examples
        --------
        >>> fit.bayes(sampler="exact", seed=1).prob("income > 0.4")
        1.0
        """
        names = [*self._settings.coef, self._sigma_name]
        forms, values = inequalities(statement, names)
        return float((self._values[..., : len(names)] @ forms.T > values).all(axis=-1).mean())

    @cached_property
    def _pointwise(self) -> "Pointwise":
        from probreg.bayes.loo import leave_one_out

        efficiency = min(np.nanmean(self._mixing[1]) / self._draws.sigma.size, 1.0)
        return leave_one_out(self._evidence, self._settings, self._draws, efficiency)

    def loo(self) -> Any:
        """Give ArviZ's PSIS-LOO result, on the scale of the response."""
        return self._pointwise.result

    def check(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compare the standardised residuals with replicates, in shape and spread by group.

        A check is `flagged` if its two-sided posterior predictive p-value is under 0.01.

        Examples
        --------
        >>> checks = fit.bayes(sampler="exact", seed=1).check()
        >>> bool(checks.loc["spread by income: high", "flagged"])
        True
        """
        check_alpha(alpha)
        return predictive.check(self._evidence, self._settings, self._draws, alpha).table

    def plot(self, kind: str = "compare") -> "Figure":
        """Draw a Matplotlib figure: "compare", "density", "trace" or "check"."""
        return figure(panels_of(self, kind))

    def save(self, path: PathLike) -> None:
        """Save the draws as JSON with no data rows, for `probreg.load`."""
        parts = {
            "covariance": storage.plain(self._covariance),
            "settings": self._settings.record(),
            "draws": storage.plain(self._draws),
        }
        storage.write(path, "posterior", self._evidence.record() | parts, self._evidence.inputs)

    @classmethod
    def _from_record(cls, record: storage.Record, context: storage.Context) -> Self:
        evidence, settings = (
            Evidence.from_record(record, context),
            Settings.from_record(record["settings"]),
        )
        return cls(evidence, Covariance(**record["covariance"]), settings, Draws(**record["draws"]))


def default_posterior(
    evidence: Evidence, covariance: Covariance, sampler: str, seed: int | None
) -> Posterior:
    """Sample as `Fit.bayes` does by default, for a caller that reports on convergence itself."""
    settings = settle_priors(evidence, priors=None, sigma=None, variance=None, likelihood="normal")
    draws = draw(evidence, settings, sampler, draws=1000, chains=4, seed=seed)
    return Posterior(evidence, covariance, settings, draws)


def sample_posterior(
    evidence: Evidence,
    covariance: Covariance,
    settings: Settings,
    sampler: str,
    draws: int,
    chains: int,
    seed: int | None,
) -> Posterior:
    posterior = Posterior(
        evidence, covariance, settings, draw(evidence, settings, sampler, draws, chains, seed)
    )
    if not posterior.converged:
        warn(posterior._convergence())
    return posterior
