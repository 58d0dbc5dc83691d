"""NUTS on the sampled model, by nutpie, in this process: no script needs a `__main__` guard.

nutpie's own route from PyMC compiles wrappers that Numba cannot cache, which costs seconds in
every process. PyTensor's Numba function is cached on disk, so nutpie is given that instead.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
from numba import NumbaPerformanceWarning
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.graph.replace import graph_replace

from probreg.bayes.sampled import free_sizes, sampled_model
from probreg.core.arrays import Array
from probreg.errors import ProbregError
from probreg.present.terminal import is_watched

_compiled: dict[Any, tuple[Callable[..., Any], list[str]]] = {}


@contextmanager
def _quiet_compilers() -> Iterator[None]:
    """Hide the compilers' remarks on generated code, which no user can act on."""
    with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")  # Numba has its own
        yield


def _compile(model: pm.Model, data_names: list[str]) -> tuple[Callable[..., Any], list[str]]:
    """Give a function of the free vector and the data, for the density, gradient and parameters."""
    [free], density = model.value_vars, pm.pytensorf.rewrite_pregrad(model.logp())
    outputs = [
        density,
        pytensor.grad(density, free),
        *model.replace_rvs_by_values(model.deterministics),
    ]
    inputs = {model[f"{name}_"]: model[f"{name}_"].type(name) for name in data_names}
    outputs = graph_replace(outputs, inputs, strict=False)
    function = pytensor.function(
        [free, *inputs.values()], outputs, mode="NUMBA", on_unused_input="ignore"
    )
    # The bare jitted function keeps no state between calls, so any thread may call it.
    return function.vm.jit_fn, [variable.name for variable in model.deterministics]


def _adaptation(data: dict[str, Array]) -> tuple[int, float]:
    """Give the warm-up and target acceptance: the rounder the posterior, the bolder the steps."""
    if "Horseshoe_rows" in data:
        return 600, 0.97
    if data.keys() & {"StudentT_rows", "Laplace_rows", "e"}:
        return 600, 0.9
    # With many residual df it is all but a standard normal, for which 0.6 is about the fastest.
    # With very few or many columns, that would let R-hat stray past its limit by chance.
    columns = len(data["axes"])
    return (100, 0.6) if 5 <= columns <= 30 and data["size"][0] > 1000 else (200, 0.88)


@_quiet_compilers()
def sample(
    data: dict[str, Array], sigma_family: str, likelihood: str, draws: int, chains: int, seed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Give the draws of the model's deterministics, and the sampler's statistics."""
    ends = np.cumsum(free_sizes(data, likelihood))
    arguments = {
        name: np.ascontiguousarray(values, dtype=float) for name, values in data.items()
    } | {"ends": ends}
    key = (*arguments, sigma_family, likelihood)
    if key not in _compiled:
        _compiled[key] = _compile(sampled_model(data, sigma_family, likelihood), list(arguments))
    (function, names), values, size = _compiled[key], tuple(arguments.values()), int(ends[-1])

    def density(free: Array) -> tuple[float, Array]:
        outputs = function(free, *values)
        return float(outputs[0]), outputs[1]

    def parameters(free: Array) -> dict[str, Array]:
        return {"all": np.concatenate(function(free, *values)[2:], axis=None)}

    shapes = [np.shape(output) for output in function(np.zeros(size), *values)[2:]]
    stops = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    compiled = from_pyfunc(
        size,
        lambda: density,
        lambda *seeds: parameters,
        [np.dtype(float)],
        [(int(stops[-1]),)],
        ["all"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    tune, accept = _adaptation(data)
    try:
        trace = nutpie.sample(
            compiled,
            draws=draws,
            tune=tune,
            chains=chains,
            cores=1,  # each step holds the interpreter's lock, so more threads only contend
            seed=seed,
            target_accept=accept,
            save_warmup=False,
            progress_bar=is_watched(),
        )
    except RuntimeError as error:
        raise ProbregError(
            f"The sampler failed ({error}). Check that the priors suit the data's units."
        ) from None
    parts = np.split(trace.posterior["all"].to_numpy(), stops[:-1], axis=-1)
    found = {
        name: part.reshape(chains, draws, *shape)
        for name, part, shape in zip(names, parts, shapes, strict=True)
    }
    return found, {
        name: trace.sample_stats[name].to_numpy()
        for name in ("diverging", "energy", "depth", "step_size")
    }
