"""What a posterior allows for, and what it does not."""

from collections.abc import Iterator

from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.units import unit_of
from probreg.diagnostics.verdict import Verdict
from probreg.inference.covariances.covariance import Covariance
from probreg.report.left_out import unit_name
from probreg.report.verdict import verdict_sentence

OF_THE_ROWS = "Sigma, loo() and check() use the model of the rows: independent, normal errors."


def allowance(posterior: PosteriorRecord, covariance: Covariance) -> Iterator[str]:
    if posterior.settings.sandwich:
        yield _replacement(posterior, covariance)
    if unit := unit_of(covariance):
        yield f"loo() leaves out {unit_name(unit)}."


def _replacement(posterior: PosteriorRecord, covariance: Covariance) -> str:
    sentences = [
        f"The posterior allows for {_allowed_for(covariance)}: the coefficients' likelihood is "
        "replaced by one with the fit's sandwich covariance, so under weak priors each 95% "
        "interval is the fit's own, on its own df."
    ]
    if log_variance := posterior.estimate.recipe.log_variance:
        sentences.append(
            f"The weights of the variance model {log_variance.formula} are held at their estimates."
        )
    return " ".join([*sentences, OF_THE_ROWS])


def ignored(likelihood: str, covariance: Covariance) -> str:
    return (
        f'likelihood="{likelihood}" ignores {_allowed_for(covariance)}, which the fit\'s standard '
        "errors allow for, so the posterior may be too narrow. Leave likelihood= out to allow for "
        "the same."
    )


def refuted(verdict: Verdict | str, covariance: Covariance) -> str:
    assumed = "constant variance"
    if covariance.estimate.recipe.has_precisions:
        assumed = "that the weights give the variance"
    sentences = [
        f"This posterior assumes {assumed}, which the data refutes, so do not rely on its "
        "intervals.",
        verdict_sentence(verdict),
    ]
    if covariance.kind == "classical":
        sentences.append('Use fit.with_cov("robust").bayes(), or fit with variance="auto".')
    return " ".join(sentences)


def _allowed_for(covariance: Covariance) -> str:
    if covariance.clusterings:
        names = " and ".join(clustering.name for clustering in covariance.clusterings)
        return f"dependence within the clusters of {names}"
    return "correlation over time" if covariance.autocorrelation else "unequal variances"
