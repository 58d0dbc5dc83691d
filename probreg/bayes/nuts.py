"""NUTS on the sampled model, by nutpie, in this process: no script needs a `__main__` guard.

nutpie's own route from PyMC compiles wrappers that Numba cannot cache, which costs seconds in
every process. PyTensor's Numba function is cached on disk, so nutpie is given that instead. This
relies on internals of both, and where they have changed, `pm.sample` does the work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.bayes.importing import importing
from probreg.bayes.interrupts import interruptible
from probreg.bayes.sampled import free_sizes, own_settings, sampled_model
from probreg.core.arrays import Array
from probreg.errors import ProbregError
from probreg.present.terminal import is_watched

with importing():
    import pymc as pm
    import pytensor
    from pytensor.graph.replace import graph_replace

PYMC_TUNE = 1_000  # its default: it adapts more slowly than nutpie
PYMC_ACCEPT = 0.8  # its default too
_PYMC_STATISTICS = {  # by nutpie's names
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "step_size": "step_size",
}


@dataclass(frozen=True)
class Trace:
    """The model's deterministics and the sampler's statistics, each as chains × draws × ..."""

    parameters: dict[str, Array]
    statistics: dict[str, Array]


@dataclass(frozen=True)
class _Run:
    """How long, and how boldly, to sample."""

    draws: int
    chains: int
    seed: int
    tune: int
    target_accept: float


@dataclass(frozen=True)
class _Compiled:
    """A function of the free vector and the data, for the density, gradient and parameters."""

    function: Callable[..., Any]
    names: list[str]  # of the parameters


@dataclass(frozen=True)
class _NutpieModel:
    """A model that gives nutpie all its parameters as one vector."""

    model: Any
    shapes: dict[str, tuple[int, ...]]


_compiled: dict[tuple[str, ...], _Compiled] = {}


def sample(
    data: dict[str, Array], sigma_family: str, likelihood: str, draws: int, chains: int, seed: int
) -> Trace:
    run = _Run(draws, chains, seed, *_adaptation(data))
    try:
        with interruptible():
            try:
                model = _for_nutpie(data, sigma_family, likelihood)
            except (ImportError, AttributeError, TypeError):  # an internal has moved or changed
                return _by_pymc(sampled_model(data, sigma_family, likelihood), run)
            return _by_nutpie(model, run)
    except RuntimeError as error:  # PyMC's SamplingError is one too
        raise ProbregError(
            f"The sampler failed ({error}). Check that the priors suit the data's units."
        ) from None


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


def _compile(model: pm.Model, data_names: list[str]) -> _Compiled:
    [free] = model.value_vars
    density = pm.pytensorf.rewrite_pregrad(model.logp())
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
    return _Compiled(function.vm.jit_fn, [variable.name for variable in model.deterministics])


@own_settings()
def _for_nutpie(data: dict[str, Array], sigma_family: str, likelihood: str) -> _NutpieModel:
    with importing():
        from nutpie.compiled_pyfunc import from_pyfunc

    ends = np.cumsum(free_sizes(data, likelihood))
    size = int(ends[-1])
    arguments = {name: np.ascontiguousarray(values, dtype=float) for name, values in data.items()}
    arguments["ends"] = ends
    key = (*arguments, sigma_family, likelihood)
    if key not in _compiled:
        _compiled[key] = _compile(sampled_model(data, sigma_family, likelihood), list(arguments))
    function = _compiled[key].function
    values = tuple(arguments.values())

    def density(free: Array) -> tuple[float, Array]:
        outputs = function(free, *values)
        return float(outputs[0]), outputs[1]

    def parameters(free: Array) -> dict[str, Array]:
        return {"all": np.concatenate(function(free, *values)[2:], axis=None)}

    examples = function(np.zeros(size), *values)[2:]
    model = from_pyfunc(
        size,
        lambda: density,
        lambda *seeds: parameters,
        [np.dtype(float)],
        [(sum(map(np.size, examples)),)],
        ["all"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    shapes = dict(zip(_compiled[key].names, map(np.shape, examples), strict=True))
    return _NutpieModel(model, shapes)


def _by_nutpie(compiled: _NutpieModel, run: _Run) -> Trace:
    import nutpie

    trace = nutpie.sample(
        compiled.model,
        draws=run.draws,
        tune=run.tune,
        chains=run.chains,
        cores=1,  # each step holds the interpreter's lock, so more threads only contend
        seed=run.seed,
        target_accept=run.target_accept,
        save_warmup=False,
        progress_bar=is_watched(),
    )
    stops = np.cumsum([np.prod(shape, dtype=int) for shape in compiled.shapes.values()])
    parts = np.split(trace.posterior["all"].to_numpy(), stops[:-1], axis=-1)
    parameters = {
        name: part.reshape(run.chains, run.draws, *shape)
        for (name, shape), part in zip(compiled.shapes.items(), parts, strict=True)
    }
    statistics = {name: trace.sample_stats[name].to_numpy() for name in _PYMC_STATISTICS}
    return Trace(parameters, statistics)


@own_settings()
def _by_pymc(model: pm.Model, run: _Run) -> Trace:
    names = [variable.name for variable in model.deterministics]
    with model:
        trace = pm.sample(
            run.draws,
            tune=PYMC_TUNE,
            chains=run.chains,
            cores=1,  # more would start processes
            blas_cores=None,
            random_seed=run.seed,
            target_accept=max(run.target_accept, PYMC_ACCEPT),
            nuts_sampler="pymc",
            compile_kwargs={"mode": "NUMBA"},  # which needs no C compiler
            compute_convergence_checks=False,
            progressbar=is_watched(),
        )
    parameters = {name: trace.posterior[name].to_numpy() for name in names}
    statistics = {
        name: trace.sample_stats[theirs].to_numpy() for name, theirs in _PYMC_STATISTICS.items()
    }
    return Trace(parameters, statistics)
