"""Cross-validation that leaves out whole clusters, or stretches of time."""

from collections.abc import Iterator

import numpy as np

from probreg.bayes.correlated.likelihood import all_rows
from probreg.bayes.loo.by_rows import Loo, check_size
from probreg.bayes.loo.group_densities import GroupRefits
from probreg.bayes.loo.pairing import Identities, RowOrder
from probreg.bayes.loo.refits import FoldPrediction, Refits
from probreg.bayes.loo.unit_densities import CorrelatedRefits
from probreg.bayes.loo.units import LeftOut, Membership
from probreg.bayes.model.geometry import geometry_of_rows
from probreg.bayes.model.observations import GroupedObservations, Observations, observations_of
from probreg.bayes.model.settings import Settings
from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.sampling import has_closed_form
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import counted, warn
from probreg.estimators.description import Feature
from probreg.inference.evaluation.units import Folding, Unit
from probreg.numerics.arrays import Array
from probreg.terminal import progress

# With more clusters than folds, several are left out at a time.
EXACT_FOLDS = 200
SAMPLED_FOLDS = 10


def most_folds(settings: Settings) -> int:
    return EXACT_FOLDS if has_closed_form(settings) else SAMPLED_FOLDS


class Validation:
    """A posterior's rows in their folds, with the means to find it again without each."""

    def __init__(self, posterior: PosteriorRecord, rows: Rows, unit: Unit, folds: int) -> None:
        estimate = posterior.estimate
        settings = posterior.settings
        estimate.kind.require(Feature.LOO_BY_UNITS)
        check_size(estimate)
        folding = Folding(unit, rows, folds, estimate.rank)

        def read(batch: Batch) -> tuple[Observations, Identities, Membership]:
            membership = Membership(folding.units(batch), folding.folds(batch))
            return observations_of(estimate, settings, batch), Identities.of(batch), membership

        whole = all_rows(rows) if settings.correlation else None
        self.observations, self.identities, membership = (
            read(whole) if whole else rows.total(read, width=estimate.rank)
        )
        self.unit = unit
        self.membership = membership.numbered()
        self.folds = int(self.membership.folds.max()) + 1
        self.refits = (
            CorrelatedRefits(posterior, whole, self.membership.folds)
            if whole
            else _refits(posterior, self.observations)
        )
        self.is_doubtful = False  # known once all the folds have been predicted

    def predictions(self) -> Iterator[tuple[Array, FoldPrediction]]:
        """Yield each fold's positions with their prediction, and then warn of any doubts."""
        unidentified = 0
        unconverged = 0
        for fold in progress(range(self.folds), "Leaving out", "folds", self.folds):
            held_out = np.flatnonzero(self.membership.folds == fold)
            predicted = self.refits.predict(held_out)
            unidentified += self.refits.leaves_unidentified(held_out)
            unconverged += not predicted.is_converged
            yield held_out, predicted
        self.is_doubtful = bool(unidentified or unconverged)
        if unidentified:
            warn(
                f"LOO depends on the priors' width for {counted(unidentified, 'fold')}, as some "
                f"terms rest on the {self.unit.kind} that is left out. Drop those terms before you "
                "rank models."
            )
        if unconverged:
            warn(
                f"LOO is unreliable, as NUTS did not converge on {counted(unconverged, 'fold')}. "
                "Take more draws."
            )


def leave_units_out(posterior: PosteriorRecord, rows: Rows, unit: Unit, folds: int) -> Loo:
    validation = Validation(posterior, rows, unit, folds)
    counts = validation.observations.counts
    elpd = np.empty(len(counts))
    for held_out, predicted in validation.predictions():
        elpd[held_out] = predicted.elpd
    p = float(counts @ (validation.refits.in_sample() - elpd))
    left_out = LeftOut(unit, validation.membership.units, validation.folds, validation.is_doubtful)
    if (settings := posterior.settings).is_collapsed:
        left_out = left_out._replace(scoring="together" if settings.correlation else "apart")
    return Loo(elpd, counts, p, RowOrder(rows, validation.identities), left_out)


def _refits(posterior: PosteriorRecord, rows: Observations) -> Refits | GroupRefits:
    if isinstance(rows, GroupedObservations):
        return GroupRefits(posterior, rows)
    settings = posterior.settings
    geometry = geometry_of_rows(posterior.estimate, settings, rows if settings.is_rowwise else None)
    return Refits(posterior, geometry, rows)
