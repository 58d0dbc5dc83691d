"""A least-squares fit, and all that can be asked of it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from probreg.data.writing import PathLike
from probreg.design.extending import with_clusters
from probreg.diagnostics import influence
from probreg.diagnostics.diagnosis import Diagnostics, diagnose
from probreg.diagnostics.evidence import Evidence
from probreg.errors import ProbregError, warn
from probreg.inference import storage, wald
from probreg.inference.call import Call
from probreg.inference.covariance import Covariance, settle
from probreg.inference.effects import average_effects
from probreg.inference.prediction import predict
from probreg.inference.records import Test
from probreg.inference.variance import VarianceModel
from probreg.models.bridge import to_statsmodels
from probreg.models.figures import Figures
from probreg.models.summary import summary_of
from probreg.present.document import Document, Shown
from probreg.present.panels import figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from probreg.bayes.posterior import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Figures, Shown):
    """An OLS or WLS fit, made by `probreg.fit`.

    Attributes
    ----------
    variance_model : VarianceModel or None
        The model of the variance, if the weights were estimated.

    Examples
    --------
    >>> import probreg
    >>> fit = probreg.fit("foodexp ~ income", "examples/data/engel.csv")
    >>> fit.nobs, round(fit.rsquared, 3)
    (235, 0.83)
    """

    _call: Call
    variance_model: VarianceModel | None

    def summary(self, alpha: float = 0.05, *, standardized: bool = False) -> Document:
        """Summarise, with robust errors beside classical ones and a verdict on the variance.

        The result prints, and has `to_html`, `to_markdown` and `to_latex`. The arguments are
        those of `table`.

        Examples
        --------
        >>> print(fit.summary())
        OLS: foodexp ~ income
        ...
        """
        return summary_of(self, self._call, self.variance_model, alpha, standardized)

    def _document(self) -> Document:
        return self.summary()

    def with_cov(
        self, cov_type: str | None = None, cluster: Any = None, lags: int | None = None
    ) -> Self:
        """Give the same fit under another covariance. The arguments are those of `probreg.fit`.

        Examples
        --------
        >>> round(float(fit.with_cov("HC3").bse["income"]), 4)
        0.0664
        """
        rows, call = (
            self._evidence.held,
            self._call.changed(cov_type=cov_type, cluster=cluster, lags=lags),
        )
        if cluster is not None:
            rows = with_clusters(self._evidence.rows, cluster)
        elif cov_type == "cluster" and self._covariance.clusters:  # the fit's own clusters
            rows, call = self._evidence.rows, self._call.changed(cov_type=cov_type)
        elif rows:
            rows = rows.under(clusters=())
        kind = settle(cov_type, bool(rows and rows.recipe.clusters), lags)
        covariance = self._evidence.covariance(rows, kind, lags)
        if kind == "robust" and self._covariance.clusters and cluster is None:
            warn(
                'with_cov("robust") leaves out this fit\'s clusters. For CR2, pass cluster= again.'
            )
        for note in covariance.notes:
            warn(note)
        return replace(self, _evidence=self._evidence.on(rows), _covariance=covariance, _call=call)

    def test(self, hypothesis: str) -> Test:
        """Test linear hypotheses jointly, by a Wald F test under this fit's covariance.

        Parameters
        ----------
        hypothesis : str
            Equations in the coefficients, such as ``"x1 = x2, x3 = 0"``. The bare name of a
            variable stands for all of its terms.

        Examples
        --------
        >>> fit.test("income = 0.5")
        Test of income = 0.5: F(1, 233) = 1.064, p = 0.303
        """
        test = wald.joint(self._estimate, self._covariance, hypothesis)
        if test.reason:
            raise ProbregError(
                f"{hypothesis!r} cannot be tested, as {test.reason}. Test fewer coefficients, or "
                "use another covariance."
            )
        return test

    def anova(self, type: int = 2) -> pd.DataFrame:
        """Test each term, under this fit's covariance.

        Parameters
        ----------
        type : {1, 2, 3}
            Adjust each term for those written before it, for all that do not contain it, or for
            all others. Type 3 is the answer under sum contrasts, whatever the coding. A test that
            cannot be computed is NaN, with its reason in ``.attrs["reasons"]``.

        Examples
        --------
        >>> fit.anova()["statistic"].round(1).to_dict()
        {'income': 1140.5}
        """
        return wald.anova(self._estimate, self._covariance, type)

    def effects(self, by: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Give each variable's average effect, through all its transforms and interactions.

        Parameters
        ----------
        by : str, optional
            A column within whose levels to average.
        alpha : float
            Intervals have the level 1 - alpha.

        Examples
        --------
        >>> curved = probreg.fit("foodexp ~ income + I(income**2)", "examples/data/engel.csv")
        >>> curved.effects()["estimate"].round(3).to_dict()
        {'income': 0.58}
        """
        evidence = self._evidence
        return average_effects(
            self._estimate, self._covariance, evidence.rows, evidence.variables, by, alpha
        )

    def predict(
        self, new: Any, interval: str | None = None, alpha: float = 0.05, weights: Any = None
    ) -> Any:
        """Predict, with one output row for each row of `new`.

        Parameters
        ----------
        new : table, dict of arrays or path
            A row that lacks a value, or that an aliased design cannot estimate, gives NaN.
        interval : {None, "mean", "observation"}
            With one, the result is a DataFrame that also flags rows outside the data's range.
        alpha : float
            Intervals have the level 1 - alpha.
        weights : str, number, Series or array, optional
            The new rows' weights, for an observation interval. By default the fit's weight
            expression and variance model are evaluated on the new rows.

        Examples
        --------
        >>> fit.predict({"income": [1000]}, interval="observation").round(1)
            mean  std_error  lower  upper  extrapolated
        0  632.7      114.4  407.4  857.9         False
        """
        name = self._estimate.recipe.responses[0].name
        fits = {name: (self._estimate, self._covariance)}
        return predict(fits, self._evidence.ranges, new, interval, alpha, weights)[name]

    def diagnose(self, *, order_by: str | None = None, alpha: float = 0.05) -> Diagnostics:
        """Check the variance, the mean's shape, the errors and single rows, and advise.

        Parameters
        ----------
        order_by : str, optional
            The column at whose median Goldfeld-Quandt splits the rows. By default it is the
            first numeric driver of the variance, or else the first numeric variable.
        alpha : float
            The level of the verdict and of the flags.

        Examples
        --------
        >>> fit.diagnose().advice[0]
        'The variance grows with income: ...'
        """
        return diagnose(self._evidence, self._covariance, self._call, order_by, alpha)

    def influence(self) -> pd.DataFrame:
        """Give each row's leverage, externally studentized residual, Cook's distance and DFFITS.

        Examples
        --------
        >>> int(fit.influence()["cooks_distance"].idxmax())
        137
        """
        return influence.influence(self._estimate, self._evidence.rows)

    def vif(self) -> pd.DataFrame:
        """Give each term's generalised variance inflation factor.

        Examples
        --------
        >>> fit.vif()["gvif"].round(6).to_dict()
        {'income': 1.0}
        """
        return influence.vif(self._estimate)

    def plot(self, kind: str = "diagnostics") -> "Figure":
        """Draw a Matplotlib figure.

        Parameters
        ----------
        kind : str
            "diagnostics" is a panel of "residuals", "scale_location", "qq" and "leverage". The
            others are "variables", "partial", "sigma", "weighting", "coefficients" and "effects".

        Examples
        --------
        >>> len(fit.plot().axes)
        4
        """
        from probreg.models.plots import panels_of

        return figure(panels_of(self, kind))

    def bayes(
        self,
        *,
        priors: Any = None,
        sigma_prior: Any = None,
        variance_prior: Any = None,
        likelihood: str = "normal",
        sampler: str = "nuts",
        draws: int = 1000,
        chains: int = 4,
        seed: int | None = None,
    ) -> "Posterior":
        """Sample the posterior of the same model, with the same weights and variance model.

        Parameters
        ----------
        priors : prior or dict of priors, optional
            From `probreg.priors`: one for all slopes, or some by column name. `Flat()` alone
            covers the intercept too. The defaults are weak, and scale with the data.
        sigma_prior : prior, optional
            For σ.
        variance_prior : Normal, optional
            For each slope of a variance model.
        likelihood : {"normal", "student"}
            Student-t errors resist outliers.
        sampler : {"nuts", "exact"}
            "exact" needs no MCMC and no compiler, but only suits a normal likelihood with flat
            or normal priors and fixed weights.
        draws, chains : int
            Draws for each chain, and chains.
        seed : int, optional
            The same seed gives the same draws.

        Examples
        --------
        >>> posterior = fit.bayes(sampler="exact", seed=1)
        >>> posterior.table()["estimate"].round(1)["income"].item()
        0.5
        """
        from probreg.bayes.posterior import sample_posterior
        from probreg.bayes.settings import settle_priors

        settings = settle_priors(self._evidence, priors, sigma_prior, variance_prior, likelihood)
        return sample_posterior(
            self._evidence, self._covariance, settings, sampler, draws, chains, seed
        )

    def pymc_model(
        self,
        *,
        priors: Any = None,
        sigma_prior: Any = None,
        variance_prior: Any = None,
        likelihood: str = "normal",
    ) -> Any:
        """Give the plain, row-wise `pm.Model` to extend. The arguments are those of `bayes`.

        Examples
        --------
        >>> fit.pymc_model().observed_RVs
        [y]
        """
        from probreg.bayes.plain import plain_model
        from probreg.bayes.settings import settle_priors

        settings = settle_priors(self._evidence, priors, sigma_prior, variance_prior, likelihood)
        return plain_model(self._evidence, settings)

    def to_statsmodels(self) -> Any:
        """Give the same model as a statsmodels result, with this fit's covariance.

        Examples
        --------
        >>> round(float(fit.to_statsmodels().rsquared), 3)
        0.83
        """
        return to_statsmodels(self)

    def report(
        self, path: PathLike, *, bayes: bool = True, title: str | None = None, seed: int | None = 0
    ) -> None:
        """Write one self-contained HTML file with the findings, tables and plots.

        Parameters
        ----------
        path : path
            It is replaced only once the report is whole.
        bayes : bool
            Whether to sample the posterior too.
        title : str, optional
            The heading.
        seed : int
            For the sampler.

        Examples
        --------
        >>> fit.report(folder / "engel.html", bayes=False)
        """
        from probreg.models.report import write_report

        write_report([self], path, bayes, title, seed)

    def save(self, path: PathLike) -> None:
        """Save as JSON with no data rows, for `probreg.load`.

        Examples
        --------
        >>> fit.save(folder / "engel.json")
        """
        storage.write(path, "fit", self._record(), self._evidence.inputs)

    def _record(self) -> storage.Record:
        model = self.variance_model
        return self._evidence.record() | {
            "covariance": storage.plain(self._covariance),
            "options": self._call.options,
            "variance_model": model and model.record(),
        }

    @classmethod
    def _from_record(cls, record: storage.Record, context: storage.Context) -> Self:
        evidence, model = Evidence.from_record(record, context), record["variance_model"]
        call = Call("fit", evidence.estimate.recipe.formula, options=record["options"])
        return cls(
            evidence,
            Covariance(**record["covariance"]),
            call,
            model and VarianceModel.from_record(model),
        )
