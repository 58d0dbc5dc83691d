"""ArviZ's containers and diagnostics. All that differs between ArviZ 0.23 and 1 is here."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probreg.bayes.convergence import Mixing
from probreg.bayes.draws import Draws
from probreg.bayes.group_draws import GroupDraws
from probreg.bayes.group_variables import Labels, effect_labels, group_variables
from probreg.bayes.importing import importing
from probreg.bayes.settings import Settings
from probreg.errors import warn
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.process import LIBRARY_LOCK, ignoring

with importing():
    import arviz as az

IS_DATATREE = not az.__version__.startswith("0.")
DRAWS = ("chain", "draw")
TAILS = (0.05, 0.95)  # whose ESS is taken (Vehtari et al. 2021)
GOOD_K = 0.7  # ArviZ's limit on Pareto k

Variables = dict[str, tuple[tuple[str, ...], Array]]  # each one's dimensions and values


class Smoothed(NamedTuple):
    """ArviZ's PSIS-LOO result for some rows, with each row's figures."""

    result: Any
    elpd: Array
    pareto_k: Array


if IS_DATATREE:
    from arviz_stats import utils

    _LooResult: Any = getattr(
        utils, "ELPDDataLOO", utils.ELPDData
    )  # later releases have subclasses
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
    if estimate.groups and (variables := group_variables(groups, settings.groups)):
        labels |= effect_labels(estimate)
        for name, (values, dims) in variables.items():
            shape = parameters.sigma.shape + values.shape[1:]
            posterior[name] = ((*DRAWS, *dims), values.reshape(shape))
    return _container({"posterior": posterior, "sample_stats": statistics}, labels)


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


def smoothed(log_likelihood: Array, efficiency: float) -> Smoothed:
    """Run PSIS-LOO on chains × draws × rows."""
    groups: dict[str, Variables] = {
        "posterior": {"x": (DRAWS, log_likelihood[..., 0])},
        "log_likelihood": {"y": ((*DRAWS, "row"), log_likelihood)},
    }
    # These are said once, for all blocks.
    with LIBRARY_LOCK, ignoring("Estimated shape parameter|The point-wise LOO"):
        result = az.loo(_container(groups, {}), pointwise=True, reff=efficiency)
    elpd = result.elpd_i if IS_DATATREE else result.loo_i
    return Smoothed(result, np.asarray(elpd), np.asarray(result.pareto_k))


def loo_result(rows: Smoothed, elpd: float, std_error: float, p: float) -> Any:
    """Fill a result that was made for one block with the figures of all the rows."""
    block = rows.result
    each = xr.DataArray(rows.elpd, dims="row")
    shared = {
        "se": std_error,
        "n_data_points": len(rows.elpd),
        "warning": bool((rows.pareto_k > block.good_k).any()),
        "pareto_k": xr.DataArray(rows.pareto_k, dims="row"),
    }
    if IS_DATATREE:
        return dataclasses.replace(block, elpd=elpd, p=p, elpd_i=each, log_weights=None, **shared)
    return type(block)(dict(block.items()) | shared | {"elpd_loo": elpd, "p_loo": p, "loo_i": each})


def grouped_result(
    by_unit: Array, std_error: float, p: float, draws: int, is_doubtful: bool, note: str
) -> GroupedResult:
    elpd = float(by_unit.sum())
    each = xr.DataArray(by_unit, dims="unit")
    shared = {
        "n_samples": draws,
        "n_data_points": len(by_unit),
        "warning": is_doubtful,
        "scale": "log",
        "good_k": GOOD_K,
        "pareto_k": xr.zeros_like(each),  # as ArviZ marks a point that was refitted
    }
    if not IS_DATATREE:
        figures = {"elpd_loo": elpd, "se": std_error, "p_loo": p, "loo_i": each}
        return GroupedResult(figures | shared | {"note": note})
    if "kind" in {field.name for field in dataclasses.fields(_LooResult)}:
        shared["kind"] = "loo"
    result = GroupedResult(elpd=elpd, se=std_error, p=p, elpd_i=each, **shared)
    result.note = note
    return result


def _container(groups: dict[str, Variables], labels: Labels) -> Any:
    """Give the installed ArviZ's own container. A dimension with no labels is numbered."""
    datasets = {name: xr.Dataset(variables) for name, variables in groups.items() if variables}
    for name, dataset in datasets.items():
        coords = {dim: labels.get(str(dim), np.arange(n)) for dim, n in dataset.sizes.items()}
        datasets[name] = dataset.assign_coords(coords)
    return xr.DataTree.from_dict(datasets) if IS_DATATREE else az.InferenceData(**datasets)
