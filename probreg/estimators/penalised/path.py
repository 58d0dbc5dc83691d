"""Ridge, lasso and elastic net from a triangular factor.

The objective is (1/2n)·RSS + penalty·(ρ‖β‖₁ + (1 - ρ)/2·‖β‖²) on columns of unit population sd,
with the intercept free. With R the factor of the centred [X y] over √n, the first term is
½‖z - Rβ‖² and a constant, so the rows are not needed again.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.errors import ProbregError
from probreg.numerics.arrays import EPSILON, Array, column_squares
from probreg.process import ignoring
from probreg.spelling import option, per_reader

FEW_COLUMNS = 150  # up to here, the last penalty's solution is start enough
STEPS_PER_COLUMN = 20  # of the active-set method, which seldom takes more than two


@dataclass(frozen=True)
class Standardised:
    """The problem ½‖z - Rβ‖², and the way back to the columns' own units."""

    r: Array
    z: Array
    sds: Array  # 0 for a column that does not vary, and is left out
    means: Array  # of the columns, then the response; zeros if there is no intercept

    @classmethod
    def of(cls, factor: Array, intercept: bool, offsets: Array) -> "Standardised":
        """Take the factor of [1 X y]. `offsets` were subtracted from X, and bound its rounding."""
        factor = factor / factor[0, 0]
        sds = np.sqrt(column_squares(factor[1:, 1:-1]))
        sds[sds <= 256 * EPSILON * np.abs(factor[0, 1:-1]) + 2 * EPSILON * np.abs(offsets)] = 0
        rows = factor[1:, 1:] if intercept else factor[:, 1:]
        return cls(rows[:, :-1] * _reciprocal(sds), rows[:, -1], sds, factor[0, 1:] * intercept)

    def unscaled(self, beta: Array) -> Array:
        """Give the intercept and the slopes in the shifted columns' units, for k × many."""
        slopes = beta * _reciprocal(self.sds)[:, None]
        return np.vstack([self.means[-1] - self.means[:-1] @ slopes, slopes])

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        u, values, vt = np.linalg.svd(self.r, full_matrices=False)
        real = values > 1e3 * EPSILON * values.max(initial=0)
        return u[:, real], values[real], vt[real]

    def span(self, l1_ratio: float) -> tuple[float, float]:
        """Give penalties at which all slopes are about zero, and about those of least squares."""
        if not l1_ratio:
            values = self.svd[1] ** 2 if self.sds.any() else np.ones(1)
            return 1e3 * values[0], 1e-4 * max(values[-1], 1e-6 * values[0])
        top = (np.abs(self.r.T @ self.z).max(initial=0) or 1.0) / l1_ratio
        start = min(top * l1_ratio, 1 / max(1 - l1_ratio, 1e-300))
        depth = 1e-4 if len(self.r) > len(self.sds) else 1e-2  # as in glmnet
        return top, start * depth

    def path(self, penalties: Array, l1_ratio: float) -> Array:
        """Give β for each of some falling penalties, as k × many."""
        if not (self.sds.any() and self.z.any()):
            return np.zeros((len(self.sds), len(penalties)))
        if not l1_ratio:
            u, values, vt = self.svd
            return vt.T @ ((values * (self.z @ u))[:, None] / (values[:, None] ** 2 + penalties))
        path = np.zeros((len(self.sds), len(penalties)))
        rough = self._descend(penalties, l1_ratio) if len(self.sds) > FEW_COLUMNS else None
        for position, penalty in enumerate(penalties):
            start = path[:, position - 1] if rough is None else rough[:, position]
            path[:, position] = self._polished(start, penalty * l1_ratio, penalty * (1 - l1_ratio))
        return path

    def effective_df(self, beta: Array, penalty: float, l1_ratio: float) -> float:
        """Give the trace of the hat matrix on the selected columns (Zou and Hastie 2005)."""
        squares = np.linalg.svd(self.r[:, beta != 0], compute_uv=False) ** 2
        squares = squares[squares > 1e-24]
        return float((squares / (squares + penalty * (1 - l1_ratio))).sum())

    def _descend(self, penalties: Array, l1_ratio: float) -> Array:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import enet_path

        root = np.sqrt(len(self.r))  # scikit-learn divides by the number of rows
        x = np.asfortranarray(self.r * root)
        y = self.z * root
        tall = (
            {"precompute": x.T @ x, "Xy": x.T @ y}
            if len(x) >= x.shape[1]
            else {"precompute": False}
        )
        with ignoring(category=ConvergenceWarning):
            return enet_path(
                x,
                y,
                l1_ratio=l1_ratio,
                alphas=penalties,
                tol=1e-4,
                max_iter=100,
                check_input=False,
                **tall,
            )[1]

    def _polished(self, beta: Array, l1: float, l2: float) -> Array:
        """Finish by an active-set method, as coordinate descent crawls on collinear columns.

        Given the signs, the optimum solves a linear system. Go towards it, stopping where a
        coefficient crosses zero; once there, admit the column that most violates optimality.
        """
        beta = beta.copy()
        signs = np.sign(beta)
        for _ in range(STEPS_PER_COLUMN * (len(beta) + 10)):
            if len(active := np.flatnonzero(signs)):
                columns = self.r[:, active]
                now = beta[active]
                pull = columns.T @ (self.z - columns @ now) - l2 * now - l1 * signs[active]
                step = _newton(columns, l2, pull)
                reach = np.divide(
                    -now, step, out=np.full(len(now), np.inf), where=step * signs[active] < 0
                )
                beta[active] += min(reach.min(), 1) * step
                if reach.min() <= 1:
                    beta[active[reach.argmin()]] = signs[active[reach.argmin()]] = 0
                    continue
            pull = self.r.T @ (self.z - self.r @ beta) * (signs == 0)
            if abs(pull[worst := np.abs(pull).argmax()]) <= l1 * (1 + 1e-9):
                return beta
            signs[worst] = np.sign(pull[worst])
        raise ProbregError(
            f"The lasso did not converge at a penalty of {l1 + l2:.3g}, as columns are too "
            f"collinear. Use {per_reader('elastic_net', '--method elastic-net')} with "
            f"{option('l1_ratio', 0.99)}, or drop duplicated columns."
        )


def _newton(columns: Array, l2: float, pull: Array) -> Array:
    """Solve (C'C + l2·I)·step = pull, in the smaller of its two forms."""
    l2 = max(l2, 1e-13)  # along a null direction the step is then long, and ends at a zero
    if len(columns) >= columns.shape[1]:
        return np.linalg.solve(columns.T @ columns + l2 * np.eye(len(pull)), pull)
    return (
        pull
        - columns.T
        @ np.linalg.solve(columns @ columns.T + l2 * np.eye(len(columns)), columns @ pull)
    ) / l2


def _reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
