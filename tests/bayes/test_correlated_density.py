"""The collapsed density under correlated errors, against the rows' covariance written out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg
from probreg.bayes.correlated.likelihood import all_rows, collapsed_density
from probreg.bayes.correlated.variables import correlation_variables, covariance_values
from probreg.bayes.groups.sampler import _variances
from probreg.bayes.loo.unit_densities import CorrelatedRefits
from probreg.bayes.model.choice import choose_settings
from probreg.bayes.model.draws import Parameters
from probreg.bayes.posterior import PosteriorRecord
from probreg.priors import LKJ, HalfNormal, Horseshoe, Laplace, Normal

PANEL = pd.read_csv(Path(__file__).parents[1] / "data/panel.csv").query("visit <= 4")
PANEL = PANEL.assign(visit=PANEL.visit.replace(4, 5)).reset_index(drop=True)
AR1 = {"correlation": "ar1", "time": "visit", "panel": "id"}
VISITS = AR1 | {"correlation": "unstructured"}
PRIORS = {"priors": {"Intercept": Normal(8, 4), "x": Normal(0, 3)}, "sigma_prior": HalfNormal(3)}
SDS = {"sd(id)": HalfNormal(2), "sd(site)": HalfNormal(2), "sd(id, visit)": HalfNormal(2)}
CASES = {  # the random terms, the fit's options, and any priors besides
    "weighted": ("", AR1 | {"weights": "w"}, {}),
    "uneven": ("", AR1 | {"time": "day"}, {"rho": LKJ(3)}),
    "known": ("", AR1 | {"weights": "w", "weight_type": "known"}, {}),
    "variance": ("+ (1 | id)", AR1 | {"variance": "~ base"}, {}),
    "pooled": ("+ (1 + visit | id)", AR1, {}),
    "nested": ("+ (1 | site) + (1 | id)", AR1 | {"weights": "w"}, {}),
    "visits": ("", VISITS | {"weights": "w"}, {}),
    "lkj": ("", VISITS, {"cor(visit)": LKJ(2)}),
}
by_case = pytest.mark.parametrize("case", CASES)


class Model:
    """A case's collapsed density, and the same model written out."""

    def __init__(self, case, data=PANEL, **changes):
        terms, self.options, self.chosen = CASES[case]
        self.data = data
        self.fit = probreg.fit(f"y ~ x {terms}", data, **self.options)
        self.estimate = self.fit._state.estimate
        names = self.estimate.description.error_parameters
        sds = {name: prior for name, prior in SDS.items() if name in names}
        self.priors = PRIORS | {"group_prior": self.chosen | sds} | changes
        if case == "known":
            del self.priors["sigma_prior"]
        if case == "variance":
            self.priors["variance_prior"] = Normal(0.1, 0.2)
        self.rows = self.fit._state.rows
        self.settings = choose_settings(self.fit._state.covariance, self.get_rows, **self.priors)
        self.density = collapsed_density(self.estimate, self.settings, self.get_rows)

    def get_rows(self):
        return self.rows

    def points(self, count):
        start = self.density.start
        return start + np.random.default_rng(0).normal(0, 0.3, (count, len(start)))

    def draw(self, free, theta=(0.0, 0.0)):
        return _variances(self.density, self.density.given(free), np.array(theta))

    def natural(self, free):
        """Give the parameters that the priors are on."""
        draw = self.draw(free)
        values = covariance_values(self.estimate, draw)
        if self.settings.sigma and draw.visits is None:
            values["sigma"] = draw.sigma
        return values | ({} if draw.gamma is None else {"gamma": draw.gamma[0]})

    def correlations(self, values):
        matrix = np.eye(4)
        upper = [value for name, value in values.items() if name.startswith("cor(visit")]
        matrix[np.triu_indices(4, 1)] = matrix.T[np.triu_indices(4, 1)] = upper
        return matrix

    def covariance(self, values):
        data = self.data
        same = {name: np.equal.outer(*[data[name].to_numpy()] * 2) for name in ("id", "site")}
        sds = data.w.to_numpy() ** -0.5 if "weights" in self.options else np.ones(len(data))
        if "rho" in values:
            times = data[self.options["time"]].to_numpy()
            gaps = data.sort_values("day").groupby("id").day.diff()
            step = gaps.median() if self.options["time"] == "day" else 1
            matrix = values["rho"] ** np.abs(np.subtract.outer(times, times) / step)
            z = (data.base - PANEL.base.mean()).to_numpy()
            sds = sds * values.get("sigma", 1) * np.exp(values.get("gamma", 0) * z / 2)
        else:
            visit = pd.factorize(data.visit, sort=True)[0]
            matrix = self.correlations(values)[np.ix_(visit, visit)]
            sds = sds * np.array([values[f"sd(visit, {label})"] for label in data.visit])
        covariance = same["id"] * matrix * np.outer(sds, sds)
        covariance += same["site"] * values.get("sd(site)", 0) ** 2
        r = values.get("cor(id, Intercept, visit)", 0)
        z = np.c_[np.ones(len(data)), data.visit]
        z *= [values.get("sd(id)", 0), values.get("sd(id, visit)", 0)]
        return covariance + same["id"] * (z @ [[1, r], [r, 1]] @ z.T)

    def log_prior(self, values):
        log = 0
        for name, value in values.items():
            if name.startswith(("sd", "sigma")):
                log += stats.halfnorm(0, 2 if name in SDS else 3).logpdf(value)
        log += stats.norm(0.1, 0.2).logpdf(values.get("gamma", 0))
        log += np.log(1 - values.get("cor(id, Intercept, visit)", 0) ** 2)
        if "rho" in values:
            return log + 2 * np.log(1 - values["rho"] ** 2) * ("rho" in self.chosen)
        matrix = self.correlations(values)
        if self.chosen:
            return log + np.linalg.slogdet(matrix)[1]
        # Barnard et al. give it in principal minors: |R|^(k(k-1)/2 - 1)·Π|Rᵢᵢ|^(-(k+1)/2).
        minors = [np.delete(np.delete(matrix, i, 0), i, 1) for i in range(4)]
        return log + 5 * np.linalg.slogdet(matrix)[1] - 2.5 * np.linalg.slogdet(minors)[1].sum()


def differences(function, free):
    steps = 1e-5 * np.eye(len(free))
    return np.array([function(free + step) - function(free - step) for step in steps]) / 2e-5


@by_case
def test_the_density_is_that_of_the_rows(case):
    model = Model(case)

    def expected(free):
        values = model.natural(free)
        covariance = model.covariance(values) + 16 + 9 * np.outer(PANEL.x, PANEL.x)
        log = stats.multivariate_normal(cov=covariance).logpdf(PANEL.y - 8)
        jacobian = differences(lambda at: np.array(list(model.natural(at).values())), free)
        return log + model.log_prior(values) + np.linalg.slogdet(jacobian)[1]

    gaps = [model.density.given(free).log_density - expected(free) for free in model.points(3)]
    assert np.ptp(gaps) < 1e-6


@by_case
def test_gradients_are_exact(case):
    model = Model(case, priors={"Intercept": Laplace(8, 4), "x": Horseshoe()})
    density = model.density
    [free] = model.points(1)
    expected = differences(lambda at: density.given(at).log_density, free)
    assert_allclose(density.with_gradient(free)[1], expected, atol=1e-6)


def test_levels_that_are_alike_are_pooled():
    copies = pd.concat([PANEL.assign(id=PANEL.id + 1000 * copy) for copy in range(20)])
    assert Model("pooled").density.likelihood.base.rows < len(PANEL)
    assert Model("pooled", copies).density.likelihood.base.rows < 2 * len(PANEL)


@pytest.mark.parametrize("case", ["uneven", "pooled", "visits"])
def test_units_and_the_order_of_rows_change_nothing(case):
    other = PANEL.sample(frac=1, random_state=1).eval("y = 1e6 * y + 1e7").eval("x = x / 1e4 - 1")
    models = [
        Model(case, data, priors=None, sigma_prior=None, group_prior=None)
        for data in (PANEL, other)
    ]
    first, second = (
        [model.density.given(free).log_density for free in models[0].points(3)] for model in models
    )
    assert np.ptp(np.subtract(first, second)) < 1e-3  # each is measured from its own fit


@pytest.mark.parametrize("case", ["uneven", "variance", "pooled", "nested", "visits"])
def test_a_unit_that_is_left_out_has_its_conditional_density(case):
    model = Model(case)
    points = model.points(2)
    thetas = [[0.3, -0.5], [-0.2, 0.1]]
    draws = Parameters.stacked(list(map(model.draw, points, thetas)), 1).pooled()
    record = PosteriorRecord(model.estimate, model.settings, None)
    refits = CorrelatedRefits(record, all_rows(model.rows), None)
    is_out = (PANEL.id % 5 == 0).to_numpy()
    kept, out = np.flatnonzero(~is_out), np.flatnonzero(is_out)
    likelihood = refits._likelihood(refits._part(kept))
    found = refits._log_predictive(likelihood, draws, refits._part(out))

    log = []
    for free, (intercept, slope) in zip(points, draws.coef(model.estimate), strict=True):
        covariance = model.covariance(model.natural(free))
        errors = (PANEL.y - intercept - slope * PANEL.x).to_numpy()
        weights = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[kept])
        errors, covariance = (
            errors - errors[kept] @ weights,
            covariance - covariance[:, kept] @ weights,
        )
        units = PANEL[is_out].groupby("id").groups.values()
        log.append(
            [
                stats.multivariate_normal(cov=covariance[np.ix_(u, u)]).logpdf(errors[u])
                for u in units
            ]
        )
    by_unit = pd.Series(found).groupby(PANEL.id.to_numpy()[out]).sum()
    assert_allclose(by_unit, special.logsumexp(log, axis=0) - np.log(2), rtol=1e-8)


def test_some_rows_have_the_likelihood_of_those_rows():
    """The variance model's columns no longer sum to zero."""
    model = Model("variance")
    refits = CorrelatedRefits(
        PosteriorRecord(model.estimate, model.settings, None), all_rows(model.rows), None
    )
    kept = np.flatnonzero(PANEL.base > PANEL.base.median())
    likelihood = refits._likelihood(refits._part(kept))
    gaps = []
    for free in model.points(3):
        given = model.density.given(free)
        covariance = model.covariance(model.natural(free))[np.ix_(kept, kept)] / given.sigma**2
        log_det = likelihood.at(given.roots, given.errors.parameters).log_det
        gaps.append(log_det - np.linalg.slogdet(covariance)[1])
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize("case", ["uneven", "visits"])
def test_the_plain_model_has_the_same_density(case):
    """Its coefficients are normal given the rest, so one Laplace step integrates them out."""
    model = Model(case)
    plain = model.fit.pymc_model(**model.priors)
    from pymc.model.transform.conditioning import remove_value_transforms

    logp = remove_value_transforms(plain).compile_logp(mode="FAST_COMPILE")

    def variables(free):
        drawn = correlation_variables(
            model.estimate, Parameters.stacked([model.draw(free)], 1).pooled()
        )
        values = {name: value[0] for name, (value, _) in drawn.items()}
        values["sigma"] = model.draw(free).sigma
        return {rv.name: values[rv.name] for rv in plain.free_RVs if rv.name != "coef"}

    def expected(free):
        def at(coef):
            return logp(variables(free) | {"coef": coef})

        def slopes(coef):
            return np.array([at(coef + step) - at(coef - step) for step in np.eye(2)]) / 2

        centre = model.estimate.params
        curvature = np.array([slopes(centre) - slopes(centre + step) for step in np.eye(2)])
        peak = centre + np.linalg.solve(curvature, slopes(centre))
        jacobian = differences(lambda at: np.hstack(list(variables(at).values())), free)
        return at(peak) - np.linalg.slogdet(curvature)[1] / 2 + np.linalg.slogdet(jacobian)[1]

    gaps = [model.density.given(free).log_density - expected(free) for free in model.points(3)]
    assert np.ptp(gaps) < 1e-6
