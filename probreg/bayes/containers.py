"""ArviZ's containers and diagnostics. All that differs between ArviZ 0.23 and 1 is here."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from probreg.bayes.importing import importing
from probreg.core.arrays import Array
from probreg.core.process import LIBRARY_LOCK, ignoring

with importing():
    import arviz as az

IS_DATATREE = not az.__version__.startswith("0.")
DRAWS = ("chain", "draw")


def container(groups: dict[str, Any], coords: dict[str, Any] | None = None) -> Any:
    """Give the installed ArviZ's own container. Variables are (dimensions, values)."""
    datasets = {name: xr.Dataset(variables) for name, variables in groups.items() if variables}
    for name, dataset in datasets.items():
        datasets[name] = dataset.assign_coords(
            {d: (coords or {}).get(str(d), np.arange(n)) for d, n in dataset.sizes.items()}
        )
    return xr.DataTree.from_dict(datasets) if IS_DATATREE else az.InferenceData(**datasets)


def mixing(values: Array) -> Array:
    """Give R-hat, bulk ESS and tail ESS for chains × draws × parameters."""
    dataset = xr.Dataset({"x": ((*DRAWS, "parameter"), values)})
    with LIBRARY_LOCK:
        r_hat = az.rhat(dataset)["x"] if len(values) > 1 else np.full(values.shape[-1], np.nan)
        bulk = az.ess(dataset, method="bulk")["x"]
        tail = az.ess(dataset, method="tail", prob=(0.05, 0.95))["x"]
    return np.array([r_hat, bulk, tail])


def loo_block(log_likelihood: Array, efficiency: float) -> tuple[Any, Array, Array]:
    """Give ArviZ's result for chains × draws × rows, with its pointwise elpd and Pareto k."""
    groups = {
        "posterior": {"x": (DRAWS, log_likelihood[..., 0])},
        "log_likelihood": {"y": ((*DRAWS, "row"), log_likelihood)},
    }
    # These are said once, for all blocks.
    with LIBRARY_LOCK, ignoring("Estimated shape parameter|The point-wise LOO"):
        result = az.loo(container(groups), pointwise=True, reff=efficiency)
    return (
        result,
        np.asarray(result.elpd_i if IS_DATATREE else result.loo_i),
        np.asarray(result.pareto_k),
    )


def loo_whole(
    block: Any, elpd: float, error: float, p: float, pointwise: Array, pareto_k: Array
) -> Any:
    """Fill one block's result with the figures of all the rows."""
    each, k = xr.DataArray(pointwise, dims="row"), xr.DataArray(pareto_k, dims="row")
    shared = {
        "se": error,
        "n_data_points": len(pointwise),
        "warning": bool((pareto_k > block.good_k).any()),
        "pareto_k": k,
    }
    if IS_DATATREE:
        return dataclasses.replace(block, elpd=elpd, p=p, elpd_i=each, log_weights=None, **shared)
    return type(block)(dict(block.items()) | shared | {"elpd_loo": elpd, "p_loo": p, "loo_i": each})
