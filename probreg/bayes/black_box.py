"""A PyMC model of one free vector, whose density and gradient come from a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probreg.bayes.importing import importing
from probreg.bayes.sampled import Tensor, own_settings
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


@own_settings()
def black_box_model(function: WithGradient, size: int) -> pm.Model:
    with pm.Model(model=None) as model:
        pm.Potential("density", _LogDensity(function)(pm.Flat("free", shape=(size,)))[0])
    return model
