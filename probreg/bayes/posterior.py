"""A posterior's draws with the model that they are of, and their summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.bayes.convergence import Convergence, Mixing
from probreg.bayes.correlated.variables import covariance_values
from probreg.bayes.groups.effects import GroupDraws
from probreg.bayes.model.draws import Draws, Parameters
from probreg.bayes.model.group_priors import correlated_sets
from probreg.bayes.model.settings import Settings
from probreg.estimators.estimate import Estimate
from probreg.inference.aliasing import NOT_IDENTIFIED
from probreg.inference.contrasts import Contrasts
from probreg.inference.group_tables import by_level, group_covariance, group_effects
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha
from probreg.priors import Prior


@dataclass(frozen=True, eq=False)
class PosteriorRecord:
    """A sampled posterior. It holds no rows."""

    estimate: Estimate
    settings: Settings
    draws: Draws

    @property
    def sigma_name(self) -> str:
        return "sigma (residual)" if "sigma" in self.estimate.names else "sigma"

    @property
    def main_names(self) -> list[str]:
        """The names of the sampled coefficients and σ."""
        return [*self.settings.coef, self.sigma_name]

    @property
    def main_values(self) -> Array:
        """Their draws, as chains × draws × names."""
        return self.values[..., : len(self.main_names)]

    @property
    def priors(self) -> dict[str, Prior]:
        settings = self.settings
        names = list(settings.coef)
        if settings.is_centred:
            names[0] = "Intercept (at the predictors' means)"
        priors = dict(zip(names, settings.coef.values(), strict=True))
        if settings.sigma and not settings.has_visit_sds:
            priors[self.sigma_name] = settings.sigma
        if groups := settings.groups:
            for correlated in correlated_sets(self.estimate, groups.chosen):
                sd_priors = [groups.sds[name] for name in correlated.sd_names]
                priors |= zip(correlated.prior_names, sd_priors, strict=True)
            priors |= groups.correlations
        if correlation := settings.correlation:
            priors |= correlation.sds | correlation.correlations
        return priors | self._gamma_priors

    @property
    def chosen_priors(self) -> dict[str, Prior]:
        """Those that are the user's."""
        settings = self.settings
        names = {*settings.chosen}
        if settings.is_sigma_chosen:
            names |= {self.sigma_name, *(settings.correlation.sds if settings.correlation else ())}
        if settings.variance and settings.variance.is_chosen:
            names |= self._gamma_priors.keys()
        for priors in filter(None, (settings.groups, settings.correlation)):
            names |= {*priors.chosen}
        return {name: prior for name, prior in self.priors.items() if name in names}

    @cached_property
    def mean_theta(self) -> Array:
        return self.draws.parameters.theta.mean(axis=(0, 1))

    @property
    def mean_coef(self) -> Array:
        """The posterior means of the shifted columns' coefficients."""
        return self.estimate.coef + self.estimate.coordinates.basis @ self.mean_theta

    @cached_property
    def groups(self) -> GroupDraws:
        draws = self.draws
        pooled = draws.parameters.pooled()
        return GroupDraws(
            self.estimate, pooled, draws.seed, draws.effects, self.settings.is_prior_only
        )

    @cached_property
    def covariance_values(self) -> dict[str, Array]:
        """The sds and correlations of random effects and of errors, each as chains × draws."""
        return covariance_values(self.estimate, self.draws.parameters)

    def group_effects(self, position: int) -> pd.DataFrame:
        grouping = self.estimate.recipe.groupings[position]
        if not grouping.is_random:  # their means are linear in the coefficients
            return group_effects(self.estimate, position, self.mean_coef)
        return by_level(
            self.estimate.recipe, grouping, grouping.unshifting @ self.groups.means[position]
        )

    def group_covariance(self, position: int) -> pd.DataFrame:
        table = group_covariance(self.estimate, position)
        roots = self.groups.parameters.group_roots(self.estimate)[position]
        roots = self.estimate.recipe.groupings[position].unshifting @ roots
        return pd.DataFrame((roots @ roots.mT).mean(axis=0), table.index, table.columns)

    @cached_property
    def mixing(self) -> Mixing:
        from probreg.bayes.containers import mixing_of  # which imports ArviZ

        return mixing_of(self.values)

    @property
    def convergence(self) -> Convergence | None:
        """None for exact draws, which have nothing to converge."""
        return None if self.draws.is_exact else Convergence.of(self.draws, self.mixing)

    @property
    def is_converged(self) -> bool:
        convergence = self.convergence
        return convergence is None or convergence.is_reached

    @property
    def has_left_resistant_fit(self) -> bool:
        """Whether σ is twice that fit's scale. Near the fit, a Student-t scale is the smaller."""
        estimate = self.estimate
        is_wider = np.median(self.draws.parameters.sigma) > 2 * estimate.sigma
        return bool(estimate.description.resistance and is_wider and not estimate.is_scale_known)

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Summarise each column, aliased or not, and then σ."""
        table = self._summaries(alpha).reindex([*self.estimate.names, self.sigma_name])
        coefficients = Contrasts.of_coefficients(self.estimate, labelled=False)
        return with_reasons(table, coefficients.reasons, coefficients.unidentified)

    def error_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Summarise γ, ν, and the sds and correlations of groups and errors."""
        return self._summaries(alpha).iloc[len(self.main_names) :]

    @property
    def named_draws(self) -> dict[str, Array]:
        """The parameters that an expression may name, each as chains × draws."""
        main = np.moveaxis(self.main_values, -1, 0)
        return dict(zip(self.main_names, main, strict=True)) | self.covariance_values

    @property
    def known_names(self) -> list[str]:
        """The names of those, and of the aliased columns."""
        return [*self.estimate.names, *self.named_draws]

    def errors(self, draws: Parameters) -> Array:
        """Give a standard error term for each pooled draw.

        They are stratified, and shared by all rows, so that no row's answer depends on another's.
        """
        count = len(draws.sigma)
        strata = (np.random.default_rng(self.draws.seed).permutation(count) + 0.5) / count
        if draws.nu is None:
            return scipy.special.ndtri(strata)
        return scipy.special.stdtrit(draws.nu, strata)

    @property
    def _gamma_priors(self) -> dict[str, Prior]:
        return {f"log variance: {name}": prior for name, prior in self.settings.gamma.items()}

    @cached_property
    def values(self) -> Array:
        """All parameters, as chains × draws × (coefficients, σ, γ, ν, groups)."""
        parameters = self.draws.parameters
        parts = (parameters.coef(self.estimate), parameters.sigma, parameters.gamma, parameters.nu)
        present = [part for part in parts if part is not None]
        return np.dstack([*present, *self.covariance_values.values()])

    @property
    def names(self) -> pd.Index:
        """The names of those."""
        nu = ["nu (Student-t df)"] if self.settings.is_student else []
        names = [*self.main_names, *self._gamma_priors, *nu, *self.covariance_values]
        return pd.Index(names, name="term")

    def __getstate__(self) -> dict[str, object]:
        """Leave out the effects, which are large and follow from the seed."""
        return {name: value for name, value in vars(self).items() if name != "groups"}

    def _summaries(self, alpha: float) -> pd.DataFrame:
        return summarised(self.values, self.mixing, self.names, alpha)


def summarised(values: Array, mixing: Mixing, index: pd.Index, alpha: float) -> pd.DataFrame:
    """Tabulate chains × draws × quantities."""
    check_alpha(alpha)
    pooled = np.concatenate(values)
    lower, upper = np.quantile(pooled, [alpha / 2, 1 - alpha / 2], axis=0)
    columns = {
        "estimate": pooled.mean(axis=0),
        "std_error": pooled.std(axis=0, ddof=1),
        "lower": lower,
        "upper": upper,
        "r_hat": mixing.r_hat,
        "ess_bulk": mixing.ess_bulk,
    }
    return pd.DataFrame(columns, index)


def with_reasons(
    table: pd.DataFrame, reasons: Mapping[int, str], unidentified: Sequence[int]
) -> pd.DataFrame:
    """Leave only an estimate to the rows that are not identified, and say why any lack figures."""
    spread = table.columns.get_indexer(["std_error", "lower", "upper"])
    table.iloc[list(unidentified), spread] = np.nan
    reasons = dict.fromkeys(unidentified, NOT_IDENTIFIED) | dict(reasons)
    table.attrs["reasons"] = {table.index[row]: reasons[row] for row in sorted(reasons)}
    return table
