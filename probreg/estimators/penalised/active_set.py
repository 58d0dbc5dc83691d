"""The exact lasso or elastic net at one penalty, from a start near it."""

import numpy as np

from probreg.errors import ProbregError
from probreg.estimators.penalised.standardised import Standardised
from probreg.numerics.arrays import EPSILON, Array
from probreg.spelling import option, per_reader

STEPS_PER_COLUMN = 20  # it seldom takes more than two
GUESSES = 8  # from the last penalty's signs, two or three are usually enough
SLACK = 1e-9  # of the penalty


def slack(problem: Standardised, beta: Array, l1: Array | float) -> Array:
    """Give how far the pulls of an optimum, or of each column of them, may miss their bounds."""
    return SLACK * l1 + 32 * EPSILON * (problem.response_size + np.abs(beta).sum(axis=0))


def solved(problem: Standardised, beta: Array, l1: float, l2: float) -> Array:
    """Finish by an active-set method, which does not crawl on collinear columns as descent does.

    Given the signs, the optimum solves a linear system. Go towards it, stopping where a
    coefficient crosses zero; once there, admit the column that most violates optimality.
    """
    r = problem.rows[:, :-1]
    z = problem.rows[:, -1]
    beta = beta.copy()
    signs = np.sign(beta)
    for _ in range(STEPS_PER_COLUMN * (len(beta) + 10)):
        if len(active := np.flatnonzero(signs)):
            now = beta[active]
            pull = (r.T @ (z - r @ beta))[active] - l2 * now - l1 * signs[active]
            step = _newton(problem, active, l2, pull)
            reach = np.divide(
                -now, step, out=np.full(len(now), np.inf), where=step * signs[active] < 0
            )
            beta[active] += min(reach.min(), 1) * step
            if reach.min() <= 1:
                beta[active[reach.argmin()]] = signs[active[reach.argmin()]] = 0
                continue
        pull = r.T @ (z - r @ beta) * (signs == 0)
        if abs(pull[worst := np.abs(pull).argmax()]) <= l1 + slack(problem, beta, l1):
            return beta
        signs[worst] = np.sign(pull[worst])
    raise ProbregError(
        f"The lasso did not converge at a penalty of {l1 + l2:.3g}, as columns are too "
        f"collinear. Use {per_reader('elastic_net', '--method elastic-net')} with "
        f"{option('l1_ratio', 0.99)}, or drop duplicated columns."
    )


def guessed(problem: Standardised, beta: Array, l1: float, l2: float) -> Array:
    """Solve by changing all the wrong signs at once (Hintermüller, Ito and Kunisch 2002).

    That is quick, but it may cycle, and then `solved` takes over from the start.
    """
    guess = beta
    signs = np.sign(beta)
    pulls = problem.pulls(beta[:, None])[:, 0]
    is_due = np.abs(pulls) > l1
    for _ in range(GUESSES):
        signs = np.where(signs, signs * (guess * signs > 0), np.sign(pulls) * is_due)
        active = np.flatnonzero(signs)
        guess = guess * np.abs(signs)
        pulls = problem.pulls(guess[:, None])[:, 0] - l2 * guess - l1 * signs
        guess[active] += _newton(problem, active, l2, pulls[active])
        pulls = problem.pulls(guess[:, None])[:, 0]
        is_due = (signs == 0) & (np.abs(pulls) > l1 + slack(problem, guess, l1))
        if not is_due.any() and np.array_equal(np.sign(guess), signs):
            return guess
    return solved(problem, beta, l1, l2)


def _newton(problem: Standardised, active: Array, l2: float, pull: Array) -> Array:
    """Solve (C'C + l2·I)·step = pull for the active columns C, in the smaller of its two forms."""
    l2 = max(l2, 1e-13)  # along a null direction the step is then long, and ends at a zero
    if len(problem.rows) >= len(active):
        return np.linalg.solve(problem.gram_of(active) + l2 * np.eye(len(active)), pull)
    columns = problem.rows[:, active]
    inner = np.linalg.solve(columns @ columns.T + l2 * np.eye(len(columns)), columns @ pull)
    return (pull - columns.T @ inner) / l2
