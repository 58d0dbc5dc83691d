"""Every key of a saved covariance."""

from probreg.estimators.estimate import Estimate
from probreg.fields import Fields, Saved
from probreg.inference.covariances import degrees
from probreg.inference.covariances.covariance import Autocorrelation, Clustering, Covariance
from probreg.inference.covariances.kenward_roger import KenwardRoger
from probreg.inference.testing.anova import known_tests

COVARIANCE = Fields(
    Covariance,
    kind="kind",
    matrix="matrix",
    blind="blind",
    is_df_approximate="is_df_approximate",
    is_leverage_approximate="is_leverage_approximate",
    allows_for_weights="allows_for_weights",
    remarks="remarks",
)
CLUSTERING = Fields(Clustering, name="name", clusters="clusters")
AUTOCORRELATION = Fields(
    Autocorrelation,
    lags="lags",
    periods="periods",
    is_pooled="is_pooled",
    persistence="persistence",
)
REFERENCE = Fields(degrees.Reference, df_denom="df_denom", factor="factor")


def dump_covariance(covariance: Covariance, with_tests: bool) -> Saved:
    tests = known_tests(covariance) if with_tests and covariance.is_calibrated else []
    order = covariance.autocorrelation
    of_survey = {}
    if isinstance(rule := covariance.degrees, degrees.OfDesign):
        of_survey = {"df_in_use": rule.df_in_use, "effective_df": covariance.effective_df}
    return COVARIANCE.dump(covariance) | {
        **of_survey,
        "df": covariance.df,
        "changes": covariance.degrees.changes
        if isinstance(covariance.degrees, KenwardRoger)
        else None,
        "tests": [REFERENCE.dump(test.reference) | {"signature": test.signature} for test in tests],
        "clusterings": list(map(CLUSTERING.dump, covariance.clusterings)),
        "autocorrelation": AUTOCORRELATION.dump(order) if order else None,
        "saturated": list(map(_plain_label, covariance.saturated)),
    }


def read_covariance(saved: Saved, estimate: Estimate) -> Covariance:
    order = saved["autocorrelation"] and AUTOCORRELATION.read(saved["autocorrelation"])
    rule: degrees.Degrees = degrees.Fixed(float(saved["df"][0]))
    is_own_sandwich = estimate.own_errors and saved["kind"] == "robust" and not saved["clusterings"]
    if saved["kind"] == "classical" or is_own_sandwich:
        rule = degrees.OfModel(estimate)
    elif saved["kind"] == "survey":
        rule = degrees.OfDesign(float(saved["df"][0]), saved["df_in_use"])
    elif saved["kind"] == "kenward-roger":
        rule = KenwardRoger(saved["changes"], estimate.df_resid)
    elif saved["kind"] == "robust" or (order and order.persistence is not None):
        tests = [
            degrees.KnownTest(test["signature"], REFERENCE.read(test)) for test in saved["tests"]
        ]
        rule = degrees.Kept(saved["df"], tests)
    return COVARIANCE.read(
        saved,
        estimate=estimate,
        degrees=rule,
        clusterings=tuple(map(CLUSTERING.read, saved["clusterings"])),
        autocorrelation=order,
        effective_df=saved.get("effective_df"),
        saturated=tuple(tuple(row) if isinstance(row, list) else row for row in saved["saturated"]),
    )


def _plain_label(label: object) -> object:
    if isinstance(label, tuple):
        return list(map(_plain_label, label))
    return label if isinstance(label, str | int | float) else str(label)
