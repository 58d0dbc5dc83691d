"""Every key of a saved fit. To change one, raise the version and migrate the older files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg.data.threads import factorising
from probreg.design.lost_units import LostUnits
from probreg.design.mask import RowCounts
from probreg.errors import ProbregError
from probreg.estimators.descent import Descent
from probreg.estimators.estimate import CLASSES, Estimate, Interval
from probreg.estimators.penalised.fitting import Penalised
from probreg.estimators.penalised.validation import Validation
from probreg.estimators.point import PointEstimate
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.fields import Fields, Saved
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.goodness_of_fit import Heterogeneity, UnweightedFit
from probreg.inference.prediction.empirical import ResidualQuantiles
from probreg.inference.prediction.smearing import Smearing
from probreg.inference.weighting import Shift, UnweightedSlope
from probreg.numerics.arrays import Array
from probreg.numerics.coordinates import WIDE, Coordinates
from probreg.numerics.factor import inverse
from probreg.numerics.significance import Significance
from probreg.report.words.verdict import verdict_sentence
from probreg.results.saved.covariance import dump_covariance, read_covariance
from probreg.results.saved.past import dump_past, read_past
from probreg.results.saved.recipe import dump_recipe, read_recipe
from probreg.results.state.fit import FitState
from probreg.results.state.row_facts import SavedFacts
from probreg.spec import Context, Group, Passed, PenaltySpec, Spec
from probreg.terminal import watched

SPEC = Fields(
    Spec,
    formula="formula",
    weights="weights",
    weight_type="weight_type",
    cluster="cluster",
    strata="strata",
    subset="subset",
    context="context",
    missing="missing",
    variance="variance",
    cov_type="cov_type",
    lags="lags",
    reml="reml",
    solver="solver",
    time="time",
    panel="panel",
    correlation="correlation",
    resistant="resistant",
)
PENALTY = Fields(PenaltySpec, l1_ratio="l1_ratio", penalty="penalty", folds="folds", seed="seed")
ROW_COUNTS = Fields(
    RowCounts,
    given="given",
    used="used",
    excluded="excluded",
    missing="missing",
    weightless="weightless",
    weight="weight",
    log_weight="log_weight",
    alone="alone",
)
COORDINATES = Fields(
    Coordinates,
    kept="kept",
    r="r",
    basis="basis",
    shift="shift",
    constant="constant",
    ones="ones",
    has_constant="has_constant",
    weight="weight",
    means="means",
)
ESTIMATE: Fields[Any] = Fields(
    dict, params="params", coef="coef", ssr="ssr", shifted_mean="shifted_mean", solver="solver"
)
UNWEIGHTED_SLOPE = Fields(
    UnweightedSlope, column="column", estimate="estimate", std_error="std_error"
)
SHIFT = Fields(Shift, column="column", unweighted="unweighted", weighted="weighted", size="size")
TEST = Fields(
    Significance,
    hypothesis="hypothesis",
    statistic="statistic",
    df="df",
    p_value="p_value",
    df_denom="df_denom",
    reason="reason",
)
VARIANCE = Fields(
    VarianceEstimate,
    formula="formula",
    names="names",
    gamma="gamma",
    std_errors="std_errors",
    kurtosis="kurtosis",
    is_restricted="is_restricted",
    noise_basis="gamma_error_root",
)
INTERVAL = Fields(
    Interval, estimate="estimate", std_error="std_error", lower="lower", upper="upper"
)
LOST_UNITS = Fields(LostUnits, name="name", lost="lost", given="given")
UNWEIGHTED = Fields(UnweightedFit, rsquared="rsquared", rmse="rmse")
HETEROGENEITY = Fields(
    Heterogeneity,
    q="q",
    df="df",
    p_value="p_value",
    tau_squared="tau_squared",
    i_squared="i_squared",
)
SMEARING = Fields(
    Smearing, sds="sds", ratios="ratios", slopes="slopes", matrix="matrix", cross="cross", df="df"
)
QUANTILES = Fields(ResidualQuantiles, values="values", count="count")
VALIDATION = Fields(Validation, folds="folds", mse="mse", std_error="std_error")
PENALISED = Fields(
    Penalised,
    coef="coef",
    penalty="penalty",
    penalties="penalties",
    path="path",
    sds="sds",
    effective_df="effective_df",
    rsquared="rsquared",
)
DESCENT = Fields(
    Descent,
    coef="coef",
    exact="exact",
    batch_size="batch_size",
    is_textbook="is_textbook",
    learning_rate="learning_rate",
    mse="mse",
    least_mse="least_mse",
    distance="distance",
)
MOST_COLUMNS = 6_000  # about 400 MB
MOST_PROFILED_ROWS = 20_000
MOST_PROFILED_EFFECTS = 2_000
PASSED = {"passed": True}  # an argument that held arrays or functions


@watched("Saving")
def dump_fit(state: FitState, with_likelihood: bool = False) -> Saved:
    if (width := state.estimate.coordinates.width) > MOST_COLUMNS:
        raise ProbregError(
            f"A saved model grows with the square of its columns, so they are limited to "
            f"{MOST_COLUMNS:,}, and this has {width:,}. Absorb the large factors, as in "
            "'y ~ x | firm', and save that fit."
        )
    variance = None
    if state.variance:
        variance = VARIANCE.dump(state.variance) | {"test": TEST.dump(state.variance.test)}
    return {
        "spec": _dump_spec(state.spec),
        "estimate": _dump_estimate(state.estimate, with_likelihood),
        "covariance": dump_covariance(state.covariance, with_tests=True),
        "variance": variance,
        "failed_variance": state.failed_variance,
        "facts": _dump_facts(state),
    }


def read_fit(saved: Saved, context: Context | None) -> FitState:
    estimate = _read_estimate(saved["estimate"], context)
    covariance = read_covariance(saved["covariance"], estimate)
    variance = saved["variance"]
    return FitState(
        spec=_read_spec(saved["spec"]),
        estimate=estimate,
        covariance=covariance,
        variance=variance and VARIANCE.read(variance, test=TEST.read(variance["test"])),
        failed_variance=saved["failed_variance"],
        facts=_read_facts(saved["facts"], covariance),
    )


def dump_multi(formula: str, states: Sequence[FitState], products: Array) -> Saved:
    return {"formula": formula, "fits": list(map(dump_fit, states)), "products": products}


def read_multi(saved: Saved, context: Context | None) -> tuple[str, list[FitState], Array]:
    return saved["formula"], [read_fit(fit, context) for fit in saved["fits"]], saved["products"]


def dump_penalised(estimate: Penalised, spec: Spec, penalty: PenaltySpec) -> Saved:
    validation = VALIDATION.dump(estimate.validation) if estimate.validation else None
    return {
        "spec": _dump_spec(spec),
        "penalty": PENALTY.dump(penalty),
        "estimate": _dump_rows(estimate) | PENALISED.dump(estimate) | {"validation": validation},
    }


def read_penalised(saved: Saved, context: Context | None) -> tuple[Penalised, Spec, PenaltySpec]:
    fields = saved["estimate"]
    validation = fields["validation"] and VALIDATION.read(fields["validation"])
    estimate = PENALISED.read(fields, validation=validation, **_read_rows(fields, context))
    return estimate, _read_spec(saved["spec"]), PENALTY.read(saved["penalty"])


def dump_descent(descent: Descent) -> Saved:
    return _dump_rows(descent) | DESCENT.dump(descent)


def read_descent(saved: Saved, context: Context | None) -> Descent:
    return DESCENT.read(saved, **_read_rows(saved, context))


def dump_smearing(smearing: Smearing | None) -> Saved:
    return {"smearing": smearing and SMEARING.dump(smearing)}


def read_smearing(saved: Saved) -> Smearing | None:
    return saved["smearing"] and SMEARING.read(saved["smearing"])


def _dump_spec(spec: Spec) -> Saved:
    arguments = SPEC.dump(spec).items()
    saved = {key: PASSED if value is Passed.VALUES else value for key, value in arguments}
    return saved | ({"group": spec.group.levels} if spec.group else {})


def _read_spec(saved: Saved) -> Spec:
    arguments = {key: Passed.VALUES if value == PASSED else value for key, value in saved.items()}
    return SPEC.read(arguments, group=Group(saved["group"]) if "group" in saved else None)


def _dump_rows(estimate: Estimate | PointEstimate) -> Saved:
    return {
        "recipe": dump_recipe(estimate.recipe),
        "row_counts": ROW_COUNTS.dump(estimate.row_counts),
    }


def _read_rows(saved: Saved, context: Context | None) -> dict[str, object]:
    return {
        "recipe": read_recipe(saved["recipe"], context),
        "row_counts": ROW_COUNTS.read(saved["row_counts"]),
    }


def _dump_estimate(estimate: Estimate, with_likelihood: bool) -> Saved:
    return {
        "kind": estimate.kind.key,
        **_dump_rows(estimate),
        **ESTIMATE.dump(estimate),
        "coordinates": _dump_coordinates(estimate.coordinates),
        **estimate.saved(with_likelihood),
    }


def _read_estimate(saved: Saved, context: Context | None) -> Estimate:
    coordinates = _read_coordinates(saved["coordinates"])
    common = ESTIMATE.read(saved, coordinates=coordinates, **_read_rows(saved, context))
    return CLASSES[saved["kind"]].restored(saved, **common)


def _dump_coordinates(coordinates: Coordinates) -> Saved:
    """Leave out a large basis, which r gives again unless it was refined."""
    saved = COORDINATES.dump(coordinates)
    if coordinates.width <= WIDE:
        return saved
    is_inverse = np.array_equal(coordinates.basis, _basis(coordinates.r, coordinates.kept))
    return saved | {"basis": None} if is_inverse else saved


def _read_coordinates(saved: Saved) -> Coordinates:
    basis = _basis(saved["r"], saved["kept"]) if saved["basis"] is None else saved["basis"]
    return COORDINATES.read(saved, basis=basis)


def _basis(r: Array, kept: Array) -> Array:
    basis = np.zeros(r.shape[::-1])
    with factorising(len(basis)):  # so that it is rounded as the fit's was
        basis[kept] = inverse(r[:, kept])
    return basis


def _dump_facts(state: FitState) -> Saved:
    facts = state.facts
    is_robust = facts.robust is state.covariance
    return {
        "ranges": facts.ranges,
        "robust": None if is_robust else dump_covariance(facts.robust, with_tests=False),
        "unweighted": UNWEIGHTED.dump(facts.unweighted),
        "verdict": verdict_sentence(state.verdict),
        "closing": state.closing,
        "is_heteroskedastic": state.is_heteroskedastic,
        "shift": SHIFT.dump(state.shift) if state.shift else None,
        "unweighted_slopes": list(map(UNWEIGHTED_SLOPE.dump, state.unweighted_slopes)),
        "heterogeneity": facts.heterogeneity and HETEROGENEITY.dump(facts.heterogeneity),
        "lost_units": list(map(LOST_UNITS.dump, facts.lost_units)),
        "error_intervals": _dump_error_intervals(state),
        "quantiles": facts.quantiles and QUANTILES.dump(facts.quantiles),
        "past": dump_past(facts, state.estimate.recipe),
        **dump_smearing(state.smearing),
    }


def _dump_error_intervals(state: FitState) -> Saved | None:
    """Keep those that a likelihood gives, unless finding them would make saving slow."""
    estimate = state.estimate
    effects = sum(values.size for values in estimate.groups.effects) if estimate.groups else 0
    is_quick = estimate.nobs <= MOST_PROFILED_ROWS and effects <= MOST_PROFILED_EFFECTS
    if isinstance(state.facts, SavedFacts):
        intervals = state.facts.error_intervals
    else:
        intervals = state.error_intervals() if estimate.description.criterion and is_quick else None
    return intervals and {name: INTERVAL.dump(interval) for name, interval in intervals.items()}


def _read_facts(saved: Saved, covariance: Covariance) -> SavedFacts:
    intervals = saved["error_intervals"]
    return SavedFacts(
        error_intervals=intervals and {name: INTERVAL.read(row) for name, row in intervals.items()},
        ranges=saved["ranges"],
        robust=read_covariance(saved["robust"], covariance.estimate)
        if saved["robust"]
        else covariance,
        unweighted=UNWEIGHTED.read(saved["unweighted"]),
        verdict=saved["verdict"],
        closing=saved["closing"],
        is_heteroskedastic=saved["is_heteroskedastic"],
        shift=saved["shift"] and SHIFT.read(saved["shift"]),
        unweighted_slopes=list(map(UNWEIGHTED_SLOPE.read, saved["unweighted_slopes"])),
        heterogeneity=saved["heterogeneity"] and HETEROGENEITY.read(saved["heterogeneity"]),
        lost_units=list(map(LOST_UNITS.read, saved["lost_units"])),
        smearing=read_smearing(saved),
        quantiles=saved["quantiles"] and QUANTILES.read(saved["quantiles"]),
        past=read_past(saved["past"]),
    )
