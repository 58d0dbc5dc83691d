"""NUTS on the sampled model, by nutpie, in this process: no script needs a `__main__` guard.

nutpie's own route from PyMC compiles wrappers that Numba cannot cache, which costs seconds in
every process. PyTensor's Numba function is cached on disk, so nutpie is given that instead. This
relies on internals of both. Where they have changed, or nutpie is not installed, `pm.sample` does
the work.
"""

import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from probreg.bayes.importing import importing
from probreg.bayes.model.density import Density, SummaryLikelihood
from probreg.bayes.model.draws import Parameters
from probreg.bayes.nuts.black_box import WithGradient, black_box_model
from probreg.bayes.nuts.bounded import Bounded
from probreg.bayes.nuts.pymc_model import double_precision, model_data, sampled_model
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.priors import Normal
from probreg.process import ignoring
from probreg.terminal import is_watched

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


class Trace(NamedTuple):
    """The parameters in the geometry's coordinates, and the sampler's statistics."""

    parameters: Parameters
    statistics: dict[str, Array]


class _Chains(NamedTuple):
    """A model's variables and the sampler's statistics, by name."""

    variables: dict[str, Array]
    statistics: dict[str, Array]


class _Adaptation(NamedTuple):
    """The warm-up and the target acceptance: the nearer to normal, the longer the steps."""

    tune: int
    target_accept: float
    max_depth: int = 10  # of a tree, as nutpie and PyMC have it


FOR_FUNNELS = _Adaptation(600, 0.97)
FOR_BOUNDS = _Adaptation(300, 0.95)  # the log of a slack has one steep tail
FOR_HEAVY_TAILS = _Adaptation(600, 0.9)
# Its steps are slow, and need a depth of about 3. More than 6 would only put off the warning.
FOR_VARIANCES = _Adaptation(200, 0.9, 6)
FOR_SKEWED_VARIANCES = _Adaptation(200, 0.96, 6)
FOR_NEARLY_NORMAL = _Adaptation(200, 0.88)
# With many residual df it is all but a standard normal, for which 0.6 is about the fastest.
# With very few or many columns, that would let R-hat stray past its limit by chance.
FOR_NORMAL = _Adaptation(100, 0.6)
NORMAL_COLUMNS = range(5, 31)
NORMAL_ROWS = 1_000


@dataclass(frozen=True)
class _Run:
    """The settings of one run of NUTS."""

    draws: int
    chains: int
    seed: int
    adaptation: _Adaptation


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


_compiled: dict[str, _Compiled] = {}  # by the density's structure


def sample(density: Density, draws: int, chains: int, seed: int) -> Trace:
    run = _Run(draws, chains, seed, _adaptation(density))
    sampled = _sample(lambda: _for_nutpie(density), lambda: sampled_model(density), run)
    return Trace(_parameters(sampled.variables), sampled.statistics)


def sample_function(
    function: WithGradient, size: int, draws: int, chains: int, seed: int, adaptation: _Adaptation
) -> tuple[Array, dict[str, Array]]:
    """Sample a log-density that is roughly a standard normal's. Give the statistics too."""
    run = _Run(draws, chains, seed, adaptation)

    def for_nutpie() -> _NutpieModel:
        return _nutpie_model(function, size, np.copy, {"free": (size,)})

    sampled = _sample(for_nutpie, lambda: black_box_model(function, size), run)
    return sampled.variables["free"], sampled.statistics


def _sample(
    for_nutpie: Callable[[], _NutpieModel], for_pymc: Callable[[], pm.Model], run: _Run
) -> _Chains:
    try:
        with _interruptible():
            try:
                with importing():
                    import nutpie  # noqa: F401 (before anything is compiled for it)
                model = for_nutpie()
            except (ImportError, AttributeError, TypeError):  # it is absent, or an internal changed
                return _by_pymc(for_pymc(), run)
            return _by_nutpie(model, run)
    except RuntimeError as error:  # PyMC's SamplingError is one too
        raise ProbregError(
            f"The sampler failed ({error}). Check that the priors suit the data's units."
        ) from None


def _adaptation(density: Density) -> _Adaptation:
    if density.horseshoe:
        return FOR_FUNNELS
    if density.bounds:
        return FOR_BOUNDS
    has_normal_priors = all(factor.family is Normal for factor in density.families.values())
    if not isinstance(density.likelihood, SummaryLikelihood) or not has_normal_priors:
        return FOR_HEAVY_TAILS
    if len(density.gaussian.axes) in NORMAL_COLUMNS and density.likelihood.nobs > NORMAL_ROWS:
        return FOR_NORMAL
    return FOR_NEARLY_NORMAL


def _parameters(deterministics: dict[str, Array]) -> Parameters:
    return Parameters(
        theta=deterministics["theta"],
        sigma=deterministics["relative_sigma"],
        gamma=deterministics.get("gamma"),
        nu=deterministics.get("nu"),
        global_scale=deterministics.get("tau"),
        local_scales=deterministics.get("lambda"),
    )


def _compile(model: pm.Model, data_names: list[str]) -> _Compiled:
    [free] = model.value_vars
    density = pm.pytensorf.rewrite_pregrad(model.logp())
    outputs = [
        density,
        pytensor.grad(density, free),
        *model.replace_rvs_by_values(model.deterministics),
    ]
    inputs = {model[name]: model[name].type(name) for name in data_names}
    outputs = graph_replace(outputs, inputs, strict=False)
    function = pytensor.function(
        [free, *inputs.values()], outputs, mode="NUMBA", on_unused_input="ignore"
    )
    # The bare jitted function keeps no state between calls, so any thread may call it.
    return _Compiled(function.vm.jit_fn, [variable.name for variable in model.deterministics])


@double_precision()
def _for_nutpie(density: Density) -> _NutpieModel:
    size = density.layout.tails
    unbounded = replace(density, bounds=None)
    arguments = model_data(unbounded)
    key = unbounded.structure()
    if key not in _compiled:
        _compiled[key] = _compile(sampled_model(unbounded), list(arguments))
    function = _compiled[key].function
    values = tuple(arguments.values())

    def with_gradient(free: Array) -> tuple[float, Array]:
        outputs = function(free, *values)
        return float(outputs[0]), outputs[1]

    def parameters(free: Array) -> Array:
        return np.concatenate(function(free, *values)[2:], axis=None)

    examples = function(np.zeros(size), *values)[2:]
    shapes = dict(zip(_compiled[key].names, map(np.shape, examples), strict=True))
    if not density.bounds:
        return _nutpie_model(with_gradient, size, parameters, shapes)
    bounded = Bounded.of(density, density.bounds)
    within = np.errstate(all="ignore")(partial(bounded.with_gradient, with_gradient))
    return _nutpie_model(within, size, lambda free: parameters(bounded.unbounded(free)), shapes)


def _nutpie_model(
    with_gradient: WithGradient,
    size: int,
    parameters: Callable[[Array], Array],
    shapes: dict[str, tuple[int, ...]],
) -> _NutpieModel:
    with importing():
        from nutpie.compiled_pyfunc import from_pyfunc

    model = from_pyfunc(
        size,
        lambda: with_gradient,
        lambda *seeds: lambda free: {"all": parameters(free)},
        [np.dtype(float)],
        [(sum(map(math.prod, shapes.values())),)],
        ["all"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    return _NutpieModel(model, shapes)


def _by_nutpie(compiled: _NutpieModel, run: _Run) -> _Chains:
    import nutpie

    trace = nutpie.sample(
        compiled.model,
        draws=run.draws,
        tune=run.adaptation.tune,
        chains=run.chains,
        cores=1,  # each step holds the interpreter's lock, so more threads only contend
        seed=run.seed,
        target_accept=run.adaptation.target_accept,
        maxdepth=run.adaptation.max_depth,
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
    return _Chains(parameters, statistics)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide PyMC's account of its steps, which names variables that the user never made."""
    logger = logging.getLogger("pymc.sampling.mcmc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


@double_precision()
def _by_pymc(model: pm.Model, run: _Run) -> _Chains:
    names = [variable.name for variable in model.deterministics or model.free_RVs]
    with model, _quietly(), ignoring("Numba will use object mode"):
        trace = pm.sample(
            run.draws,
            tune=PYMC_TUNE,
            chains=run.chains,
            cores=1,  # more would start processes
            blas_cores=None,
            random_seed=run.seed,
            target_accept=max(run.adaptation.target_accept, PYMC_ACCEPT),
            nuts_sampler="pymc",
            compile_kwargs={"mode": "NUMBA"},  # which needs no C compiler
            compute_convergence_checks=False,
            progressbar=is_watched(),
        )
    parameters = {name: trace.posterior[name].to_numpy() for name in names}
    statistics = {
        name: trace.sample_stats[pymc_name].to_numpy()
        for name, pymc_name in _PYMC_STATISTICS.items()
    }
    return _Chains(parameters, statistics)


class _Interrupt(BaseException):
    """Stands in for KeyboardInterrupt on its way through the samplers."""


@contextmanager
def _interruptible() -> Iterator[None]:
    """End in KeyboardInterrupt after Ctrl-C, which nutpie and PyMC would catch and swallow."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no KeyboardInterrupt can arrive here
        return
    interrupted = False

    def disguise(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            interrupted = True
            raise _Interrupt from None

    try:
        signal.signal(signal.SIGINT, disguise)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupted:
            raise KeyboardInterrupt from None
