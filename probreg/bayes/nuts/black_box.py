"""A PyMC model of one free vector, whose density and gradient come from a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probreg.bayes.importing import importing
from probreg.bayes.nuts.pymc_model import double_precision
from probreg.bayes.pymc_priors import Tensor
from probreg.numerics.arrays import Array

with importing():
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.gradient import DisconnectedType, grad_not_implemented
    from pytensor.graph import Apply, Op

WithGradient = Callable[[Array], tuple[float, Array]]


class _LogDensity(Op):
    """Gives the value and its gradient together."""

    def __init__(self, function: WithGradient) -> None:
        self.function = function

    def make_node(self, free: Tensor) -> Any:
        return Apply(self, [pt.as_tensor(free)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: list[Array], outputs: list[list[Any]]) -> None:
        value, gradient = self.function(inputs[0])
        outputs[0][0] = np.asarray(value)
        outputs[1][0] = gradient

    def L_op(self, inputs: list[Tensor], outputs: list[Tensor], seeds: list[Tensor]) -> Any:
        if not isinstance(seeds[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0])]
        return [seeds[0] * outputs[1]]

    pullback = L_op  # its name from PyTensor 3 on


class _Values(Op):
    """Gives a vector that nothing is differentiated through."""

    def __init__(self, function: Callable[[Array], dict[str, Array]]) -> None:
        self.function = function

    def make_node(self, free: Tensor) -> Any:
        return Apply(self, [pt.as_tensor(free)], [pt.dvector()])

    def perform(self, node: Any, inputs: list[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.array(list(self.function(inputs[0]).values()), float)


@double_precision()
def black_box_model(
    function: WithGradient,
    size: int,
    deterministics: Callable[[Array], dict[str, Array]] | None = None,
) -> pm.Model:
    """Build it, with a variable for each number that `deterministics` gives."""
    with pm.Model(model=None) as model:
        free = pm.Flat("free", shape=(size,))
        pm.Potential("density", _LogDensity(function)(free)[0])
        if deterministics:
            values = _Values(deterministics)(free)
            for position, name in enumerate(deterministics(np.zeros(size))):
                pm.Deterministic(name, values[position])
    return model
