"""What a report holds, and in what order."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TYPE_CHECKING

import pandas as pd

from probreg._version import __version__
from probreg.bayes.panels import panels_of as posterior_panels
from probreg.bayes.posterior import Posterior, default_posterior
from probreg.data.writing import PathLike, check_output, replacing
from probreg.diagnostics.diagnosis import Diagnostics
from probreg.diagnostics.panels import Panels
from probreg.errors import ProbregError, counted
from probreg.inference.call import Call, literal
from probreg.inference.wald import by_variable
from probreg.models.fit import Fit
from probreg.models.fitting import completed
from probreg.models.multi import MultiFit
from probreg.models.narrative import verdict
from probreg.models.plots import INTERVAL_READING, before_and_after, unweighted
from probreg.models.summary import (
    coefficient_table,
    fit_facts,
    headings,
    method,
    model_facts,
    shortened,
)
from probreg.present.document import Code, Table
from probreg.present.page import Block, Bullets, Heading, Section, render
from probreg.present.panels import interval_panels

if TYPE_CHECKING:
    from probreg.models.penalised import PenalisedFit

NUTS_COLUMNS = 100  # past this, exact draws serve where they can
_VARIANCE_TESTS = ["breusch_pagan", "breusch_pagan_normal", "white", "goldfeld_quandt"]
_TEST_NAMES = {
    "breusch_pagan": "Breusch-Pagan (Koenker)",
    "breusch_pagan_normal": "Breusch-Pagan (original)",
    "white": "White",
    "goldfeld_quandt": "Goldfeld-Quandt",
    "reset": "RESET",
    "curvature": "Curvature (robust)",
    "jarque_bera": "Jarque-Bera",
    "outliers": "Largest residual",
    "durbin_watson": "Durbin-Watson",
    "ljung_box": "Ljung-Box",
}


def write_report(
    fits: list[Fit],
    path: PathLike,
    bayes: bool,
    title: str | None,
    seed: int | None,
    multi: MultiFit | None = None,
) -> None:
    check_output(path, fits[0]._evidence.inputs)
    analyses = [_Analysis.of(fit, bayes, seed) for fit in fits]
    sections = [
        replace(section, group=a.response * bool(multi))
        for a in analyses
        for section in a.sections()
    ]
    recipe, call = (multi or fits[0])._estimate.recipe, fits[0]._call
    if multi:
        sections.append(Section("Responses together", _together(multi)))
    seed = next((a.posterior._draws.seed for a in analyses if a.posterior), seed)
    arguments = f"bayes={bayes}" + f", seed={seed}" * bayes
    sections.append(_reproduction(call.of_formula(recipe.formula), arguments, title, bayes))
    subtitle = f"{method(recipe)} of {shortened(recipe.formula)}, on {counted(fits[0].nobs, 'row')}"
    title = title or f"Regression of {' and '.join(a.response for a in analyses)}"
    page = render(title, subtitle, sections)
    with replacing(path) as file:
        file.write(page)


def write_penalised_report(fit: "PenalisedFit", path: PathLike, title: str | None) -> None:
    document, response = fit.summary(), fit._linear.recipe.responses[0].name
    facts, table, *notes = document.parts
    sizes = fit._slopes()["per sd"]
    leading = sizes[sizes != 0].abs().nlargest(4).index
    findings = [
        f"The model accounts for {fit._path.rsquared:.1%} of the variation in {response}, with "
        f"{fit.effective_df:.1f} effective parameters."
    ]
    findings += [
        f"One sd more of {name} goes with {response} {'higher' if sizes[name] > 0 else 'lower'} "
        f"by {abs(sizes[name]):.3g}."
        for name in leading
    ]
    sections = [
        Section(
            "Verdict",
            [
                Bullets(findings),
                *notes,
                "These are associations in this data, and need not be causes.",
            ],
        ),
        Section("Data and model", [facts]),
        Section("Coefficients", [table]),
        Section("The penalty", [list(fit._panels().values())]),
        _reproduction(fit._call, "", title, bayes=False),
    ]
    check_output(path, fit._linear.inputs)
    page = render(title or f"Penalised regression of {response}", document.title, sections)
    with replacing(path) as file:
        file.write(page)


@dataclass(frozen=True)
class _Analysis:
    """A fit, with all that its report compares it with."""

    fit: Fit
    checks: Diagnostics
    repaired: Fit | None
    posterior: Posterior | None
    no_posterior: str

    @classmethod
    def of(cls, fit: Fit, bayes: bool, seed: int | None) -> "_Analysis":
        fit = replace(fit, _call=fit._call.shareable())
        checks, repaired, posterior, reason = fit.diagnose(), None, None, ""
        if checks.heteroskedastic and not fit.variance_model and not fit._estimate.known:
            kind = fit.cov_type if fit._covariance.allows_dependence else "robust"
            lags = int(fit._call.options.get("lags", 0))
            call = fit._call.changed(variance="auto")
            repaired = completed(
                fit._estimate, fit._evidence.rows, call, "auto", "auto", kind, lags
            )
        if bayes and (fit.ssr or fit._estimate.known):
            exact = len(fit.params) > NUTS_COLUMNS and not fit.variance_model
            sampler = "exact" if exact else "nuts"
            posterior = default_posterior(fit._evidence, fit._covariance, sampler, seed)
        elif bayes:
            reason = "The fit is perfect, so there is no posterior."
        return cls(
            fit,
            checks,
            repaired if repaired and repaired.variance_model else None,
            posterior,
            reason,
        )

    @property
    def response(self) -> str:
        return self.fit._estimate.recipe.responses[0].name

    def sections(self) -> Iterator[Section]:
        fit = self.fit
        quoted = (
            fit.with_cov("robust")
            if self.checks.heteroskedastic and fit.cov_type == "classical"
            else fit
        )
        effects = quoted.effects()
        yield Section("Verdict", verdict(fit, quoted, effects, self.checks, self.repaired))
        facts = (
            {"Formula": shortened(fit.formula)}
            | model_facts(fit, fit._call, fit.variance_model)
            | fit_facts(fit)
        )
        yield Section("Data and model", [facts, *fit._covariance.notes])
        yield Section("Effects", list(self._effects(quoted, effects)))
        if fit.ssr:
            panels = Panels(fit._evidence)
            yield Section("Variance", list(self._variance(panels)))
            yield Section("Intervals compared", self._intervals())
            yield Section("Other checks", list(self._other_checks(panels)))
        if self.posterior or self.no_posterior:
            yield Section(
                "Posterior", _posterior(self.posterior) if self.posterior else [self.no_posterior]
            )

    def _effects(self, quoted: Fit, effects: pd.DataFrame) -> Iterator[Block]:
        if len(effects):
            yield (
                f"The average change in {self.response} for one unit more of a variable, or for a "
                "level against its baseline, through all transforms and interactions. Errors are "
                f"{quoted._covariance.description}."
            )
            yield Table(effects.drop(columns=["statistic", "df"]), headings())
            yield interval_panels(
                {"": effects}, f"change in {self.response}", INTERVAL_READING, most=8
            )
            yield Heading("Joint test of each variable")
            yield "Whether all the terms that hold a variable could be zero together."
            joint = by_variable(quoted._estimate, quoted._covariance)
            yield Table(joint, headings() | {"statistic": "F"})
            yield " ".join(
                f"{name} has no test, as {why}."
                for name, why in list(joint.attrs["reasons"].items())[:5]
            )
        yield Heading("Coefficients")
        yield coefficient_table(self.fit)

    def _variance(self, panels: Panels) -> Iterator[Block]:
        fit, checks = self.fit, self.checks
        yield " ".join(
            filter(None, map(checks._advice.get, ("verdict", "alarms", "standard errors")))
        )
        if len(checks.by_variable):
            yield Table(
                checks.by_variable, headings() | {"statistic": "χ²", "adjusted_p_value": "Holm's p"}
            )
        yield from _tests(checks.table.loc[_VARIANCE_TESTS])
        yield panels.by_variable()[:3] + panels.scale_location()
        weighted = self.repaired or (fit if fit._estimate.recipe.has_precisions else None)
        if weighted is None:
            return
        yield Heading("The weighted fit" if self.repaired else "Before and after weighting")
        if model := weighted.variance_model:
            yield (
                f"The variance is modelled as: {model.equation}. Against constant variance, "
                f"{model.test.outcome}."
            )
            yield Table(model.table().drop(columns="df"), headings() | {"statistic": "z"})
        if self.repaired:
            yield (
                f"{weighted._evidence.sentence} AIC goes from {fit.aic:.1f} to "
                f"{weighted.aic:.1f}. The weighted coefficients are:"
            )
            yield coefficient_table(weighted)
        before = fit._evidence if self.repaired else unweighted(fit._evidence)
        yield before_and_after(before, weighted._evidence) + Panels(weighted._evidence).sigma()

    def _intervals(self) -> list[Block]:
        fit = self.fit
        fits = {
            "classical": fit.with_cov("classical"),
            "robust": fit.with_cov("robust") if fit.cov_type == "classical" else fit,
        }
        results = fits | {"weighted": self.repaired, "posterior": self.posterior}
        series = {
            name: result.table().reindex(
                fit.params.index[fit.params.index != "Intercept"]
                if fit.df_model
                else fit.params.index
            )
            for name, result in results.items()
            if result
        }
        reading = "Where robust and classical intervals differ, trust the robust one."
        reading += " Weighting moves the estimate too, as it trusts quiet rows more." * bool(
            self.repaired
        )
        reading += " The posterior makes no allowance for robustness." * bool(self.posterior)
        return [interval_panels(series, "coefficient and 95% interval", reading, most=8)]

    def _other_checks(self, panels: Panels) -> Iterator[Block]:
        yield from _tests(self.checks.table.drop(index=_VARIANCE_TESTS))
        yield "A test can flag a departure too small to matter. The verdict names those that do."
        yield panels.residuals() + panels.qq() + panels.leverage() + panels.partial()[:3]
        if len(vif := self.fit.vif()) > 1:
            yield Heading("Collinearity")
            yield (
                "How many times the other terms inflate each one's variance. Past about 10 for "
                "each df, the data can hardly tell it from them."
            )
            yield Table(vif.sort_values("gvif", ascending=False))


def _tests(table: pd.DataFrame) -> Iterator[Block]:
    table = table.rename(index=_TEST_NAMES)
    if len(ran := table.dropna(subset="statistic")):
        yield Table(ran[["statistic", "df", "p_value", "flagged"]], headings(), {"statistic": 6})
    yield " ".join(
        f"{name} was {note}." for name, note in table.drop(index=ran.index)["note"].items()
    )


def _posterior(posterior: Posterior) -> list[Block]:
    names = {
        "ls_estimate": "least squares",
        "ls_std_error": "se",
        "posterior_mean": "posterior mean",
        "posterior_sd": "sd",
        "sd_ratio": "sd / se",
    }
    checks = posterior.check()
    flagged = ", ".join(
        dict.fromkeys(name.rpartition(": ")[0] or name for name in checks.index[checks["flagged"]])
    )
    return [
        posterior._convergence(),
        posterior._facts(),
        Heading("Priors"),
        posterior._prior_table(),
        Heading("Beside least squares"),
        *posterior._reasons(),
        Table(
            posterior.compare()[
                [
                    "ls_estimate",
                    "ls_std_error",
                    "posterior_mean",
                    "posterior_sd",
                    "shift",
                    "sd_ratio",
                    "agrees",
                ]
            ],
            names,
        ),
        Heading("Predictive checks"),
        f"Data simulated from the posterior differs from the real data in: {flagged}."
        if flagged
        else "Data simulated from the posterior resembles the real data, in shape and in spread.",
        posterior_panels(posterior, "check"),
    ]


def _together(multi: MultiFit) -> list[Block]:
    blocks: list[Block] = ["The covariance of the residuals:", Table(multi.resid_cov)]
    try:
        table = multi.manova()[["pillai", "statistic", "df", "df_denom", "p_value"]]
    except ProbregError as error:
        return [*blocks, str(error)]
    return [
        *blocks,
        "Each term, tested on all responses together (MANOVA):",
        Table(table, headings() | {"statistic": "F"}),
    ]


def _reproduction(call: Call, arguments: str, title: str | None, bayes: bool) -> Section:
    given = ", ".join(
        filter(None, ['"report.html"', arguments, title and f"title={literal(title)}"])
    )
    packages = ["numpy", "scipy", "pandas", "patsy", *["pymc", "nutpie", "arviz"] * bayes]
    versions = [
        f"probreg {__version__}",
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in packages),
    ]
    return Section(
        "To reproduce",
        [
            Code(f"import probreg\n\nfit = {call.shareable()}\nfit.report({given})"),
            f"Made with {', '.join(versions)}.",
        ],
    )
