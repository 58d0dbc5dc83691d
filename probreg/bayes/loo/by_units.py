"""Cross-validation that leaves out whole clusters, or stretches of time."""

import numpy as np

from probreg.bayes.correlated.likelihood import all_rows
from probreg.bayes.loo.by_rows import Loo, check_size
from probreg.bayes.loo.group_densities import GroupRefits
from probreg.bayes.loo.pairing import Identities, RowOrder
from probreg.bayes.loo.refits import Refits
from probreg.bayes.loo.unit_densities import CorrelatedRefits
from probreg.bayes.loo.units import Folding, LeftOut, Membership, Unit
from probreg.bayes.model.geometry import geometry_of_rows
from probreg.bayes.model.observations import GroupedObservations, Observations, observations_of
from probreg.bayes.model.settings import Settings
from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.sampling import has_closed_form
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import counted, warn
from probreg.estimators.description import Feature
from probreg.terminal import progress

# With more clusters than folds, several are left out at a time.
EXACT_FOLDS = 200
SAMPLED_FOLDS = 10


def most_folds(settings: Settings) -> int:
    return EXACT_FOLDS if has_closed_form(settings) else SAMPLED_FOLDS


def leave_units_out(posterior: PosteriorRecord, rows: Rows, unit: Unit, folds: int) -> Loo:
    estimate = posterior.estimate
    settings = posterior.settings
    estimate.kind.require(Feature.LOO_BY_UNITS)
    check_size(estimate)
    folding = Folding(unit, rows, folds)

    def read(batch: Batch) -> tuple[Observations, Identities, Membership]:
        return observations_of(estimate, settings, batch), Identities.of(batch), folding.read(batch)

    whole = all_rows(rows) if settings.correlation else None
    observations, identities, membership = (
        read(whole) if whole else rows.total(read, width=estimate.rank)
    )
    membership = folding.finish(membership)
    refits = (
        CorrelatedRefits(posterior, whole, membership.folds)
        if whole
        else _refits(posterior, observations)
    )
    folds = int(membership.folds.max()) + 1
    elpd = np.empty(len(observations))
    unidentified = 0
    unconverged = 0
    for fold in progress(range(folds), "Leaving out", "folds", folds):
        held_out = np.flatnonzero(membership.folds == fold)
        predicted = refits.predict(held_out)
        elpd[held_out] = predicted.elpd
        unidentified += refits.leaves_unidentified(held_out)
        unconverged += not predicted.is_converged
    if unidentified:
        warn(
            f"LOO depends on the priors' width for {counted(unidentified, 'fold')}, as some terms "
            f"rest on the {unit.kind} that is left out. Drop those terms before you rank models."
        )
    if unconverged:
        warn(
            f"LOO is unreliable, as NUTS did not converge on {counted(unconverged, 'fold')}. "
            "Take more draws."
        )
    p = float(observations.counts @ (refits.in_sample() - elpd))
    left_out = LeftOut(unit, membership.units, folds, bool(unidentified or unconverged))
    if settings.is_collapsed:
        left_out = left_out._replace(scoring="together" if whole else "apart")
    return Loo(elpd, observations.counts, p, RowOrder(rows, identities), left_out)


def _refits(posterior: PosteriorRecord, rows: Observations) -> Refits | GroupRefits:
    if isinstance(rows, GroupedObservations):
        return GroupRefits(posterior, rows)
    settings = posterior.settings
    geometry = geometry_of_rows(posterior.estimate, settings, rows if settings.is_rowwise else None)
    return Refits(posterior, geometry, rows)
