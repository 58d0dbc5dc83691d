"""The named tests that need the rows side by side, and so take a sample of large data."""

import numpy as np
import pandas as pd

from probreg.diagnostics.causes.layout import declared_order
from probreg.diagnostics.causes.model import Model, standardised
from probreg.diagnostics.causes.sample import Sample, codes_of
from probreg.diagnostics.design_effects import Allowance
from probreg.diagnostics.named.curvature import MOST_SQUARES
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Significance

FEWEST_STRETCHES = 10
PURE_ERROR = "the model's mean, against the scatter of rows with the same predictors"
DEPENDENT = "a straight mean, allowing for dependence"


def lack_of_fit(model: Model | None) -> Significance:
    """Test the model against one with a mean for each distinct row of predictors."""
    if model is None:
        return Significance(PURE_ERROR, reason="the design has too many columns")
    sample = model.sample
    recipe = sample.recipe
    if recipe.random or recipe.correlation or recipe.clusters:
        return Significance(PURE_ERROR, reason="the rows are not independent")
    cells = np.zeros(model.n, int)
    for name in recipe.predictors:
        codes = pd.factorize(sample.chunk.columns[name].identities(), use_na_sentinel=False)[0]
        cells = pd.factorize(cells * model.n + codes)[0]
    roots = model.within.root_weights
    sums = np.bincount(cells, model.e * roots)
    lack = float(sums @ (sums / np.bincount(cells, roots * roots)))
    df_pure = model.n - len(sums)
    df = model.df - df_pure
    if not df_pure:
        return Significance(PURE_ERROR, reason="no rows have the same predictors")
    if df <= 0:
        return Significance(PURE_ERROR, reason="the model has a mean for each set of predictors")
    if model.rss - lack <= 1e-12 * model.rss:
        return Significance(PURE_ERROR, reason="rows with the same predictors do not differ")
    statistic = lack / df / ((model.rss - lack) / df_pure)
    note = PURE_ERROR + (f", on a sample of {model.n:,} rows" if sample.rate < 1 else "")
    return Significance(note, statistic, df, f_p_value(statistic, df, df_pure), df_pure)


def declared_allowance(sample: Sample, covariance: Covariance) -> Allowance:
    """Allow for the clusters and the time that the user named."""
    recipe = sample.recipe
    timing = recipe.timing
    partitions = [sample.codes(cluster) for cluster in recipe.clusters]
    if timing and timing.panel and (units := sample.codes(timing.panel)).max() >= 4:
        partitions.append(units)
    if covariance.autocorrelation:
        times = sample.batch.times() if timing else np.arange(sample.size)
        places = np.unique(times, return_inverse=True)[1]
        periods = places.max() + 1
        stretches = max(FEWEST_STRETCHES, int(np.sqrt(periods)))
        partitions.append(codes_of(places * stretches // periods))
    is_ordered = timing or covariance.autocorrelation
    return Allowance(tuple(partitions), declared_order(sample) if is_ordered else None)


def allowed_curvature(model: Model, covariance: Covariance) -> Significance:
    """Test the fitted values' square and cube and each variable's square, under dependence."""
    fitted = standardised(model.fitted)
    columns = [standardised(predictor.values) ** 2 for predictor in model.numeric[:MOST_SQUARES]]
    if not model.within.members:  # whose effects would be in the fitted values
        columns += [fitted**2, fitted**3]
    curves = np.reshape(columns, (-1, model.n))
    larger = model.adding(curves)
    rank = model.df - larger.df
    if rank <= 0 or larger.df <= 0:
        return Significance(DEPENDENT, reason="no curve can be added")
    added = model.unit_columns(curves)
    added -= added @ model.basis.T @ model.basis
    directions = np.linalg.svd(added, full_matrices=False)[2][:rank]
    allowance = declared_allowance(model.sample, covariance)
    statistic = (model.rss - larger.rss) / rank / larger.variance
    tests = [
        (f_p_value(statistic / ratio, rank, min(df, larger.df)), ratio, min(df, larger.df))
        for ratio, df in allowance.inflations(directions, larger.std_residuals, larger.basis)
    ]
    p_value, ratio, df = max(tests)
    return Significance(DEPENDENT, statistic / ratio, rank, p_value, df)
