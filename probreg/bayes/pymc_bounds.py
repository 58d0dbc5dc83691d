"""The map into a region with bounds, as tensors that PyMC can differentiate."""

from probreg.bayes.importing import importing
from probreg.bayes.model.bounds import Fold, Walls
from probreg.bayes.model.fold_equations import (
    CONVERGED,
    MOST_STEPS,
    Equations,
    Folded,
    folded_at,
    newton_step,
)
from probreg.bayes.pymc_priors import Tensor

with importing():
    import pytensor
    import pytensor.tensor as pt
    from pytensor.gradient import disconnected_grad
    from pytensor.scan.utils import until


def folded(fold: Fold, walls: Walls, free: Tensor) -> Folded:
    """Solve in a loop. One more of Newton's steps, outside it, has the solution's gradient."""
    equations = Equations(*map(pt.as_tensor, fold.at(walls, free)))

    def improve(logs: Tensor, *given: Tensor) -> Tensor:
        step = newton_step(Equations(*given), logs, pt)
        return logs + step, until(~(abs(step).max() >= CONVERGED))

    steps = pytensor.scan(
        improve,
        outputs_info=[pt.zeros_like(equations.distances)],
        non_sequences=list(map(disconnected_grad, equations)),
        n_steps=MOST_STEPS,
        return_updates=False,
    )
    logs = disconnected_grad(steps[-1])
    step = newton_step(equations, logs, pt)
    point = folded_at(equations, logs + step, pt)
    is_solved = abs(step).max() < CONVERGED
    return point._replace(log_jacobian=pt.where(is_solved, point.log_jacobian, -float("inf")))
