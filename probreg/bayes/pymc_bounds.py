"""The map into a region with bounds, as tensors that PyMC can differentiate."""

from probreg.bayes.importing import importing
from probreg.bayes.model.bounds import CONVERGED, MOST_STEPS, Fold, Folded, FoldEquations, Walls
from probreg.bayes.pymc_priors import Tensor

with importing():
    import pytensor
    import pytensor.tensor as pt
    from pytensor.gradient import disconnected_grad
    from pytensor.scan.utils import until


def folded(fold: Fold, walls: Walls, free: Tensor) -> Folded:
    """Solve in a loop. One more of Newton's steps, outside it, has the solution's gradient."""
    equations = fold.at(walls, free, pt)

    def improve(logs: Tensor, weights: Tensor, normals: Tensor, slacks: Tensor) -> Tensor:
        step = FoldEquations(weights, Walls(slacks, normals), slacks, slacks, pt).step(logs)
        return logs + step, until(~(abs(step).max() >= CONVERGED))

    given = [equations.weights, equations.walls.rows, equations.target_slacks]
    steps = pytensor.scan(
        improve,
        outputs_info=[pt.zeros_like(equations.target_slacks)],
        non_sequences=[disconnected_grad(pt.as_tensor(values)) for values in given],
        n_steps=MOST_STEPS,
        return_updates=False,
    )
    logs = disconnected_grad(steps[-1])
    step = equations.step(logs)
    z, log_jacobian = equations.folded(logs + step)
    return Folded(z, pt.where(abs(step).max() < CONVERGED, log_jacobian, -float("inf")))
