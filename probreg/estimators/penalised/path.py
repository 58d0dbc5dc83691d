"""Ridge, lasso and elastic net along a grid of falling penalties."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from probreg.data.threads import side_by_side
from probreg.estimators.penalised.active_set import guessed, slack, solved
from probreg.estimators.penalised.homotopy import follow
from probreg.estimators.penalised.standardised import Standardised
from probreg.numerics.arrays import Array
from probreg.numerics.rank import REDUNDANT

WORKING_COLUMNS = 2.5  # for each row of a wide problem, which can select no more than one
STRETCH = 20  # penalties, for which one choice of working columns may serve


def span(problem: Standardised, l1_ratio: float) -> tuple[float, float]:
    """Give penalties at which all slopes are about zero, and about those of least squares."""
    if not l1_ratio:
        values = problem.svd[1] ** 2 if problem.sds.any() else np.ones(1)
        return 1e3 * values[0], 1e-4 * max(values[-1], 1e-6 * values[0])
    top = (np.abs(problem.correlations(np.zeros((problem.width, 1)))).max() or 1.0) / l1_ratio
    start = min(top * l1_ratio, 1 / max(1 - l1_ratio, 1e-300))
    depth = 1e-4 if problem.height > problem.width else 1e-2  # as in glmnet
    return top, start * depth


def paths(problems: Sequence[Standardised], penalties: Array, l1_ratio: float) -> list[Array]:
    """Give each problem's β, as columns × penalties."""
    if l1_ratio == 1:
        return _lasso(problems, penalties)
    if l1_ratio == 0:
        return side_by_side(lambda problem: _ridge(problem, penalties), problems)
    return side_by_side(lambda problem: _elastic_net(problem, penalties, l1_ratio), problems)


def effective_df(problem: Standardised, beta: Array, l2: float) -> float:
    """Give the trace of the hat matrix on the selected columns (Zou and Hastie 2005)."""
    if not len(active := np.flatnonzero(beta)):
        return 0.0
    if not l2:
        return float(lapack.dpstrf(problem.gram_of(active), tol=REDUNDANT)[2])
    squares = np.linalg.svd(problem.rows[:, active], compute_uv=False) ** 2
    return float((squares / (squares + l2)).sum())


def _ridge(problem: Standardised, penalties: Array) -> Array:
    u, values, vt = problem.svd
    along = values * (problem.rows[:, -1] @ u)
    return vt.T @ (along[:, None] / (values[:, None] ** 2 + penalties))


def _elastic_net(problem: Standardised, penalties: Array, l1_ratio: float) -> Array:
    path = np.zeros((problem.width, len(penalties)))
    for position, penalty in enumerate(penalties):
        start = path[:, position - 1]
        path[:, position] = guessed(problem, start, penalty * l1_ratio, penalty * (1 - l1_ratio))
    return path


def _lasso(problems: Sequence[Standardised], penalties: Array) -> list[Array]:
    """Follow all the paths together; on wide problems, a stretch and a few columns at a time."""
    size = problems[0].width
    length = len(penalties)
    if all(problem.is_wide for problem in problems):
        most_rows = max(problem.height for problem in problems)
        size = min(int(WORKING_COLUMNS * most_rows), size)
        length = STRETCH
    lassos = side_by_side(lambda problem: _Lasso(problem, penalties, size), problems)
    while unfinished := [lasso for lasso in lassos if lasso.known < len(penalties)]:
        grams = side_by_side(_Lasso.working_gram, unfinished)
        signs = np.sign([lasso.last[lasso.working] for lasso in unfinished])
        stretches = [
            penalties.take(lasso.known + np.arange(length), mode="clip") for lasso in unfinished
        ]
        with np.errstate(all="ignore"):
            followed = follow(grams, signs, np.array(stretches))
        side_by_side(lambda pair: _Lasso.accept(*pair), zip(unfinished, followed, strict=True))
    return [lasso.path for lasso in lassos]


class _Lasso:
    """A path that is known down to some penalty, and the columns that are likely to enter next."""

    def __init__(self, problem: Standardised, penalties: Array, size: int) -> None:
        self.problem = problem
        self.penalties = penalties
        self.path = np.zeros((problem.width, len(penalties)))
        self.known = 0
        self.last = np.zeros(problem.width)
        self.working = self._likeliest(np.abs(problem.correlations(self.last[:, None]))[:, 0], size)

    def working_gram(self) -> Array:
        return self.problem.gram_of(np.append(self.working, -1))

    def accept(self, betas: Array) -> None:
        """Check a stretch, mend it, and keep it until a column outside the working ones enters."""
        penalties = self.penalties[self.known :][: len(betas)]
        path = self.path[:, self.known :][:, : len(betas)]
        path[self.working] = np.nan_to_num(betas[: len(penalties)].T, posinf=0, neginf=0)
        correlations = self.problem.correlations(path) / penalties
        sizes = np.abs(correlations)
        allowed = slack(self.problem, path, penalties) / penalties
        largest_outside = np.delete(sizes, self.working, axis=0).max(axis=0, initial=0)
        has_entrant = largest_outside > 1 + allowed
        length = int(has_entrant.argmax()) + 1 if has_entrant.any() else len(penalties)
        # At an optimum a correlation over the penalty is its coefficient's sign, or within ±1.
        signs = np.sign(path[self.working])
        off_sign = np.abs(correlations[self.working] - signs)
        excess = np.where(signs, off_sign, sizes[self.working] - 1)
        is_optimal = (excess.max(axis=0) <= allowed) & ~has_entrant
        for position in np.flatnonzero(~is_optimal[:length]):
            is_astray = excess[:, position].max() > 1 and position
            start = path[:, position - 1 if is_astray else position]
            path[:, position] = solved(self.problem, start, penalties[position], 0)
        path[:, length:] = 0
        self.last = path[:, length - 1]
        self.known += length
        self.working = self._likeliest(sizes.max(axis=1), len(self.working))

    def _likeliest(self, scores: Array, size: int) -> Array:
        return np.sort(np.argsort(-np.where(self.last, np.inf, scores), kind="stable")[:size])
