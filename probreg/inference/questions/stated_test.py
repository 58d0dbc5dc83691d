"""The Wald test of a hypothesis that the analyst wrote."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from scipy import linalg

from probreg.design.coding.hypotheses import Held, constraints
from probreg.errors import ProbregError, listing
from probreg.inference.aliasing import NOT_IDENTIFIED, estimable_part, identification
from probreg.inference.contrasts import Contrasts, orthonormal
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.named_means import NamedMeans
from probreg.inference.questions.question import Question
from probreg.inference.testing.wald import f_test
from probreg.numerics.arrays import Array
from probreg.numerics.significance import Significance

MeansOf = Callable[[Mapping[str, Held]], NamedMeans]


def joint(covariance: Covariance, asked: str | Sequence[str], means_of: MeansOf) -> Significance:
    """Test a hypothesis in words. A bare name stands for what its columns add to the others."""
    estimate = covariance.estimate
    coordinates = estimate.coordinates
    hypothesis = _as_text(asked)
    forms, values, implied, held = constraints(hypothesis, estimate.recipe.design)
    forms, weights = np.hsplit(forms, [coordinates.width])
    if held:
        forms = forms + _forms_of(means_of(held).combined(weights), hypothesis)
    lacks_estimate, lacks_error = identification(estimate, forms)
    if lacks_estimate[~implied].any() or lacks_estimate.all():
        names = [estimate.names[j] for j in coordinates.aliased if forms[:, j].any()]
        raise ProbregError(
            f"{listing(names)} is aliased, so it has no estimate to test. Leave it out."
        )
    if lacks_error[~implied].any():
        raise ProbregError(
            f"{hypothesis!r} cannot be tested, as {NOT_IDENTIFIED}. Test the whole term by its "
            "name, or change the formula so that nothing is aliased."
        )
    named = estimable_part(estimate, np.flatnonzero(forms[implied].any(axis=0))).toarray()
    forms = np.vstack([forms[~implied], named])
    values = np.append(values[~implied], np.zeros(len(named)))
    if not len(forms):
        raise ProbregError(
            f"Other terms explain all of {hypothesis!r}, so it cannot be tested beside them. Test "
            "them together, or leave them out."
        )
    lengths = np.linalg.norm(forms, axis=1)
    _, triangle, order = linalg.qr(forms.T / lengths, mode="economic", pivoting=True)
    needed = order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-12)]
    satisfying = linalg.lstsq(forms[needed], values[needed])[0]
    if not np.allclose(forms @ satisfying, values, atol=1e-12 * np.abs(values).max()):
        raise ProbregError(f"The parts of {hypothesis!r} contradict each other. Remove one.")
    gaps = forms[needed] @ estimate.params - values[needed]
    basis, gaps = orthonormal(forms[needed] @ coordinates.loadings, gaps)
    contrasts = Contrasts.of_subspace(
        basis, gaps, np.count_nonzero(forms, axis=0) > 0, coordinates.width
    )
    return f_test(hypothesis, contrasts, covariance)


def _as_text(asked: str | Sequence[str]) -> str:
    parts = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    if not (parts and all(isinstance(part, str) for part in parts)):
        raise ProbregError("A hypothesis is a text, such as 'x1 = x2, x3 = 0', or a list of them.")
    return ", ".join(map(str, parts))


def _forms_of(of_means: Question, hypothesis: str) -> Array:
    """Write combinations of means as forms in the coefficients."""
    for reason in of_means.contrasts.reasons.values():
        raise ProbregError(f"{hypothesis!r} cannot be tested, as {reason}. Test other means.")
    if of_means.levels:
        raise ProbregError(
            f"{hypothesis!r} involves the average of the absorbed effects, which is no "
            "coefficient. Test differences between means, or take the p-value of estimate()."
        )
    return of_means.contrasts.matrix.dense.T
