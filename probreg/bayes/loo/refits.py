"""The predictive density of some rows, under the posterior of all the others.

A whole cluster moves a posterior too far for importance sampling, so each fold's is found afresh:
in closed form if there is one, and otherwise by NUTS. Each row is scored on its own. Their joint
density would reward junk, whose uncertain coefficients mimic a cluster's shared error.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.containers import mixing_of
from probreg.bayes.loo.mixtures import Mixture
from probreg.bayes.loo.pointwise import blocks_of, log_predictive, mixture
from probreg.bayes.model.density import RowLikelihood
from probreg.bayes.model.gaussian import Gaussian, SigmaMarginal
from probreg.bayes.model.geometry import Geometry
from probreg.bayes.model.observations import Observations
from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.sampling import has_closed_form
from probreg.numerics.arrays import Array

UNIDENTIFIED = 1e-10  # of the information in a direction; with less left, it has only its prior
THINNING = 10  # of σ's grid, which is far finer than an integral of a smooth function needs
CHAINS = 2
MOST_R_HAT = 1.05


class FoldPrediction(NamedTuple):
    """The log predictive density of each row that was left out, and their distributions."""

    elpd: Array
    mixtures: Callable[[], Iterable[Mixture]]  # of blocks of those rows, each row by itself
    is_converged: bool = True


@dataclass(frozen=True, eq=False)
class Refits:
    """A posterior of the rows, to be found again without some. Sums are in the geometry's unit."""

    posterior: PosteriorRecord
    geometry: Geometry
    rows: Observations

    def leaves_unidentified(self, held_out: Array) -> bool:
        """Tell whether only these rows say anything of some combination of the coefficients."""
        return bool(np.linalg.eigvalsh(self._gram_without(held_out)[:-1, :-1])[0] < UNIDENTIFIED)

    def predict(self, held_out: Array) -> FoldPrediction:
        is_exact = has_closed_form(self.posterior.settings)
        return self.exactly(held_out) if is_exact else self.by_nuts(held_out)

    def in_sample(self) -> Array:
        return log_predictive(self.posterior.estimate, self.posterior.draws.parameters, self.rows)

    def exactly(self, held_out: Array) -> FoldPrediction:
        gram = self._gram_without(held_out)
        values, vectors = np.linalg.eigh(gram[:-1, :-1])
        root = vectors / np.sqrt(np.maximum(values, UNIDENTIFIED))  # whitens the rows that are left
        fitted = gram[-1, :-1] @ root
        centre = root @ fitted
        priors = self.geometry.standard
        gaussian = Gaussian.of(priors.offset + priors.rows @ centre, priors.rows @ root)
        ssr = max(gram[-1, -1] - fitted @ fitted, 0.0)
        sigma, shares = self._sigma_nodes(gaussian, self._nobs_without(held_out), ssr)
        mean, variance = gaussian.given(sigma[:, None])

        def mixture_of(rows: Observations) -> Mixture:
            along = (root @ gaussian.axes).T @ rows.q
            errors = rows.e / self.geometry.unit - centre @ rows.q - mean @ along
            of_mean = variance @ np.square(along)
            sds = np.sqrt(np.square(sigma[:, None]) + of_mean)
            unit = self.geometry.unit / np.sqrt(rows.precision)
            return Mixture(unit * errors, unit * sds, unit**2 * of_mean, shares=shares[:, None])

        blocks = blocks_of(self.rows.take(held_out), max(len(sigma), len(root)))
        elpd = np.concatenate([mixture_of(block).log_density() for block in blocks])
        return FoldPrediction(elpd, lambda: map(mixture_of, blocks))

    def by_nuts(self, held_out: Array) -> FoldPrediction:
        from probreg.bayes.nuts import sampler as nuts  # which imports PyMC

        draws = self.posterior.draws
        density = replace(self.geometry.density, likelihood=self._likelihood_without(held_out))
        sampled, _ = nuts.sample(density, draws.parameters.sigma.shape[1], CHAINS, draws.seed)
        parameters = self.geometry.in_fit_units(sampled)
        estimate, rows = self.posterior.estimate, self.rows.take(held_out)
        return FoldPrediction(
            log_predictive(estimate, parameters, rows),
            lambda: map(
                partial(mixture, estimate, parameters), blocks_of(rows, sampled.sigma.size)
            ),
            bool(mixing_of(sampled.theta).r_hat.max() < MOST_R_HAT),
        )

    @cached_property
    def _whole_gram(self) -> Array:
        return self._gram(self.rows)

    def _gram(self, rows: Observations) -> Array:
        """Give the Gram matrix of the whitened columns and then the residuals."""
        columns = np.vstack([rows.q, rows.e / self.geometry.unit])
        return (columns * rows.counts) @ columns.T

    def _gram_without(self, held_out: Array) -> Array:
        return self._whole_gram - self._gram(self.rows.take(held_out))

    def _nobs_without(self, held_out: Array) -> float:
        return float(self.posterior.estimate.nobs - self.rows.counts[held_out].sum())

    def _sigma_nodes(self, gaussian: Gaussian, nobs: float, ssr: float) -> tuple[Array, Array]:
        """Give values of σ, and their shares of its posterior."""
        prior = self.posterior.settings.sigma
        if prior is None:
            return np.ones(1), np.ones(1)
        marginal = SigmaMarginal(prior, nobs, ssr, self.geometry.unit)
        sigma = np.exp(marginal.tabulated(gaussian).grid[::THINNING])
        shares = scipy.special.softmax(marginal.log_density(gaussian, sigma))
        return sigma[shares > 0], shares[shares > 0]

    def _likelihood_without(self, held_out: Array) -> RowLikelihood:
        nobs = self._nobs_without(held_out)
        whole = self.geometry.density.likelihood
        if isinstance(whole, RowLikelihood):
            return replace(whole, nobs=nobs, counts=self.rows.counts_without(held_out))
        # A normal likelihood sees only the sums, so a few rows with the same sums will do.
        values, vectors = np.linalg.eigh(self._gram_without(held_out))
        counts = np.full(len(values), nobs / len(values))
        columns = vectors * np.sqrt(np.maximum(values, 0) / counts)
        return RowLikelihood(nobs, counts, columns[-1], columns[:-1], is_student=False, log_nu=0.0)
