"""ArviZ's containers and diagnostics. All that differs between ArviZ 0.23 and 1 is here."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probreg.bayes.convergence import Mixing
from probreg.bayes.correlated.variables import correlation_variables
from probreg.bayes.groups.effects import GroupDraws
from probreg.bayes.groups.variables import Labels, effect_labels, group_variables
from probreg.bayes.importing import importing
from probreg.bayes.model.draws import Draws
from probreg.bayes.model.settings import Settings
from probreg.errors import warn
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.psis import good_k
from probreg.process import LIBRARY_LOCK, ignoring

with importing():
    import arviz as az

IS_DATATREE = not az.__version__.startswith("0.")
DRAWS = ("chain", "draw")
TAILS = (0.05, 0.95)  # whose ESS is taken (Vehtari et al. 2021)

Variables = dict[str, tuple[tuple[str, ...], Array]]  # each one's dimensions and values


if IS_DATATREE:
    from arviz_stats import utils

    # Later releases have subclasses.
    _LooResult: Any = getattr(utils, "ELPDDataLOO", utils.ELPDData)
else:
    _LooResult = az.ELPDData


class GroupedResult(_LooResult):
    """ArviZ's LOO result, whose points are clusters or stretches of time, as its `note` says."""

    def __str__(self) -> str:
        elpd, p = (self.elpd, self.p) if IS_DATATREE else (self.elpd_loo, self.p_loo)
        return f"{self.note}\n\nelpd_loo {elpd:.2f} (se {self.se:.2f})\np_loo    {p:.2f}"


def inference_data(estimate: Estimate, settings: Settings, draws: Draws, groups: GroupDraws) -> Any:
    """Give a copy of the draws, named as in the plain model."""
    parameters = draws.parameters
    if settings.shrunk and parameters.global_scale is None:
        warn(
            "This posterior was saved without the horseshoe's tau and lambda, so PyMC would "
            "draw them from the prior. Run bayes() again before you give idata to PyMC."
        )
    possible = {
        "coef": ((*DRAWS, "term"), parameters.coef(estimate)),
        "sigma": (DRAWS, parameters.sigma),
        "gamma": ((*DRAWS, "variance_term"), parameters.gamma),
        "nu": (DRAWS, parameters.nu),
        "tau": (DRAWS, parameters.global_scale),
        "lambda": ((*DRAWS, "shrunk_term"), parameters.local_scales),
    }
    posterior: Variables = {
        name: (dims, values.copy())
        for name, (dims, values) in possible.items()
        if values is not None
    }
    statistics: Variables = {
        name: (DRAWS, values.astype(bool if name == "diverging" else float))
        for name, values in draws.statistics.items()
    }
    labels: Labels = {
        "term": list(settings.coef),
        "variance_term": list(settings.gamma),
        "shrunk_term": list(settings.shrunk),
    }
    variables = group_variables(groups, settings.groups) if estimate.groups else {}
    if variables:
        labels |= effect_labels(estimate)
    variables |= correlation_variables(estimate, groups.parameters)
    for name, (values, dims) in variables.items():
        shape = parameters.sigma.shape + values.shape[1:]
        posterior[name] = ((*DRAWS, *dims), values.reshape(shape))
    prior = posterior if settings.is_prior_only else {}
    return _container({"posterior": posterior, "prior": prior, "sample_stats": statistics}, labels)


def mixing_of(values: Array) -> Mixing:
    """Measure chains × draws × parameters."""
    is_moving = np.ptp(values, axis=(0, 1)) > 0
    dataset = xr.Dataset({"x": ((*DRAWS, "parameter"), values[..., is_moving])})
    mixing = Mixing(*(np.full(len(is_moving), np.nan) for _ in Mixing._fields))
    if not is_moving.any():
        return mixing
    with LIBRARY_LOCK:
        if len(values) > 1:
            mixing.r_hat[is_moving] = az.rhat(dataset)["x"]
        mixing.ess_bulk[is_moving] = az.ess(dataset, method="bulk")["x"]
        mixing.ess_tail[is_moving] = az.ess(dataset, method="tail", prob=TAILS)["x"]
    return mixing


def sensitivities(values: Array, log_density: Array) -> Array:
    """Measure how chains × draws × answers change as a factor of their density takes a power."""
    if not (values.size and np.ptp(log_density)):  # as under flat priors
        return np.zeros(values.shape[-1])
    groups: dict[str, Variables] = {
        "posterior": {"x": ((*DRAWS, "answer"), values)},
        "log_prior": {"factor": (DRAWS, log_density - log_density.mean())},
    }
    with LIBRARY_LOCK, ignoring("DataTree.ds is deprecated"):  # which ArviZ itself uses
        measure = az.psense if IS_DATATREE else az.psens
        return measure(_container(groups, {}))["x"].to_numpy()


def tail_length(draws: int, efficiency: float) -> int:
    """Count the ratios to smooth as this ArviZ does, so that `az.loo` gives the same figures."""
    length = 3 * math.sqrt(draws / efficiency)
    if IS_DATATREE:
        return max(int(length if draws * efficiency > 225 else draws / 5), 1)
    return math.ceil(min(length, draws / 5))


class LooFigures(NamedTuple):
    """What ArviZ's LOO result holds."""

    total: float
    elpd: Array  # of each row or unit
    pareto_k: Array
    std_error: float
    p: float
    draws: int
    is_doubtful: bool


def loo_result(figures: LooFigures) -> Any:
    return _filled(_LooResult, figures, "row")


def grouped_result(figures: LooFigures, note: str) -> GroupedResult:
    result = _filled(GroupedResult, figures, "unit")
    if IS_DATATREE:
        result.note = note
    else:
        result["note"] = note
    return result


def _filled(result_class: Any, figures: LooFigures, dimension: str) -> Any:
    elpd = figures.total
    pointwise = xr.DataArray(figures.elpd, dims=dimension)
    shared = {
        "n_samples": figures.draws,
        "n_data_points": len(pointwise),
        "warning": figures.is_doubtful,
        "scale": "log",
        "good_k": good_k(figures.draws),
        "pareto_k": xr.DataArray(figures.pareto_k, dims=dimension),
    }
    if not IS_DATATREE:
        totals = {"elpd_loo": elpd, "se": figures.std_error, "p_loo": figures.p}
        return result_class(totals | shared | {"loo_i": pointwise})
    if "kind" in {field.name for field in dataclasses.fields(_LooResult)}:
        shared["kind"] = "loo"
    return result_class(elpd=elpd, se=figures.std_error, p=figures.p, elpd_i=pointwise, **shared)


def _container(groups: dict[str, Variables], labels: Labels) -> Any:
    """Give the installed ArviZ's own container. A dimension with no labels is numbered."""
    datasets = {name: xr.Dataset(variables) for name, variables in groups.items() if variables}
    for name, dataset in datasets.items():
        coords = {dim: labels.get(str(dim), np.arange(n)) for dim, n in dataset.sizes.items()}
        datasets[name] = dataset.assign_coords(coords)
    return xr.DataTree.from_dict(datasets) if IS_DATATREE else az.InferenceData(**datasets)
