"""What a posterior allows for, and what it does not."""

from collections.abc import Iterator

from probreg.bayes.loo.units import LeftOut
from probreg.bayes.posterior import PosteriorRecord
from probreg.diagnostics.variance.verdict import Verdict
from probreg.estimators.description import Feature
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.evaluation.units import Unit
from probreg.report.words.resistance import posterior_notes
from probreg.report.words.verdict import verdict_sentence


def row_likelihood_note(posterior: PosteriorRecord) -> str:
    """Say which results use the rows' likelihood, and not the robust one of the coefficients."""
    if correlation := posterior.estimate.recipe.correlation:
        return (
            "The sds, the correlations, loo() and check() use the model of the rows, with its "
            f"normal, {correlation.title} errors."
        )
    if posterior.settings.groups:
        return (
            "Sigma, the groups' sds, loo() and check() use the model of the rows: normal effects, "
            "and independent, normal errors."
        )
    if posterior.estimate.recipe.has_sampling_weights:
        return "Sigma and check() use the model of the rows: independent, normal errors."
    if posterior.estimate.description.resistance:
        return "loo() and check() use the model of the rows: independent, Student-t errors."
    return "Sigma, loo() and check() use the model of the rows: independent, normal errors."


def allowance(
    posterior: PosteriorRecord, covariance: Covariance, unit: Unit | None
) -> Iterator[str]:
    recipe = posterior.estimate.recipe
    if names := " and ".join(grouping.name for grouping in recipe.absorbed):
        yield f"The effects of {names} have flat priors, and are integrated out."
    if posterior.settings.follows_covariance:
        yield _robust_likelihood(posterior, covariance)
    else:
        yield from posterior_notes(posterior.estimate)
    if recipe.has_sampling_weights:  # which have no loo()
        return
    if unit and posterior.estimate.kind.supports(Feature.LOO_BY_UNITS):
        yield f"loo() leaves out {unit_name(unit)}."
    elif recipe.groupings and not unit:
        yield "loo() leaves out single rows, and predicts each given the other rows of its groups."


def _robust_likelihood(posterior: PosteriorRecord, covariance: Covariance) -> str:
    how = (
        "replaced by one with the fit's sandwich covariance, so under weak priors each 95% "
        "interval is the fit's own, on its own df"
    )
    if posterior.settings.is_collapsed:
        how = (
            "widened by what the fit's robust intervals add to the model's errors, so under weak "
            "priors each 95% interval is at least as wide as the fit's own"
        )
    sentences = [
        f"The posterior allows for {_allowed_for(covariance)}: the coefficients' likelihood is "
        f"{how}."
    ]
    if log_variance := posterior.estimate.recipe.log_variance:
        sentences.append(
            f"The weights of the variance model {log_variance.formula} are held at their estimates."
        )
    return " ".join([*sentences, row_likelihood_note(posterior)])


def ignored_covariance_warning(likelihood: str, covariance: Covariance) -> str:
    return (
        f'likelihood="{likelihood}" ignores {_allowed_for(covariance)}, which the fit\'s standard '
        "errors allow for, so the posterior may be too narrow. Leave likelihood= out to allow for "
        "the same."
    )


def refuted(verdict: Verdict | str, covariance: Covariance) -> str:
    assumed = "constant variance"
    if covariance.estimate.recipe.has_precisions:
        assumed = "that the weights give the variance"
    if covariance.estimate.kind.supports(Feature.ERROR_COV):
        assumed = "that each time has one variance"
    sentences = [
        f"This posterior assumes {assumed}, which the data refutes, so do not rely on its "
        "intervals.",
        verdict_sentence(verdict),
    ]
    if covariance.estimate.description.resistance:
        sentences.append("Use the fit's robust intervals, or give the rows weights.")
    elif covariance.is_model_based:
        can_model = covariance.estimate.kind.supports(Feature.VARIANCE_MODEL)
        or_model = ', or fit with variance="auto"' if can_model else ""
        sentences.append(f'Use fit.with_cov("robust").bayes(){or_model}.')
    return " ".join(sentences)


def _allowed_for(covariance: Covariance) -> str:
    if covariance.kind == "survey":
        return "the survey's design"
    if covariance.clusterings:
        names = " and ".join(clustering.name for clustering in covariance.clusterings)
        return f"dependence within the clusters of {names}"
    return "correlation over time" if covariance.autocorrelation else "unequal variances"


def unit_name(unit: Unit | None) -> str:
    if unit is None:
        return "single rows"
    if unit.kind == "cluster":
        return f"whole clusters of {unit.name}"
    return f"unbroken stretches of {unit.name or 'the rows, in their order'}"


def left_out_sentence(left_out: LeftOut) -> str:
    count = left_out.units.max() + 1
    turns = "one at a time" if count == left_out.folds else f"in {left_out.folds} folds"
    rows = "their rows jointly" if left_out.scoring == "together" else "each of their rows"
    return (
        f"LOO leaves out {unit_name(left_out.unit)} ({count:,}, {turns}), and predicts {rows} "
        "from the rest, under the model of the rows."
    )
