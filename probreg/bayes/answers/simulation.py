"""Joint draws of new rows. `prediction` needs each row's margin alone, and draws less."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.bayes.answers.prediction import DrawnMeans, check_has_mean, mean_corrections, pooled
from probreg.bayes.correlated.whitening import correlated
from probreg.bayes.model.draws import Parameters
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.source import Chunk
from probreg.design.new_rows import NewBatch, NewRows
from probreg.design.recipe import Batch, Recipe
from probreg.design.sharing import new_level_numbers, occasions_of, unplaced_notes
from probreg.inference.prediction.intervals import add_notes
from probreg.inference.prediction.original import Original, original_mean
from probreg.numerics.arrays import Array
from probreg.terminal import watched

MOST_CELLS = 50_000_000  # draws × rows
STREAM = 4  # apart from those of a posterior with the same seed


@watched("Predicting")
def predictive_draws(
    posterior: PosteriorRecord, new: NewRows, original: Original | None, seed: int
) -> pd.DataFrame:
    """Give draws × rows, with NaN for a row that lacks a value."""
    recipe = posterior.estimate.recipe
    count = len(pooled(posterior).sigma)
    random = np.random.default_rng([seed, STREAM])
    most_rows = max(MOST_CELLS // count, 1)
    new = replace(new, is_on_original_scale=original is not None, most_together=most_rows)
    notes: list[str] = []

    def draw(batch: NewBatch) -> Array:
        if new.observed and batch.chunk:
            notes.extend(unplaced_notes(recipe, batch.chunk))
        return simulate(posterior, batch, new.observed, original, random)

    mapped = new.map(recipe, draw, count, {})
    table = pd.DataFrame(mapped.values, pd.RangeIndex(count, name="draw"), mapped.index, copy=False)
    add_notes(table, notes)
    return table


def simulate(
    posterior: PosteriorRecord,
    batch: NewBatch,
    is_observed: bool,
    original: Original | None,
    random: np.random.Generator,
) -> Array:
    """Give draws × rows of the response, or of its mean."""
    chunk = batch.chunk
    assert chunk is not None
    means = DrawnMeans.of(posterior)
    draws = means.draws
    values = means.deviations(batch)
    values += means.centre(batch)
    _add_undrawn_effects(values, posterior, draws, batch, chunk, random)
    if not batch.row_variance:
        return values
    sds = means.row_sds(batch.row_variance)
    if is_observed:
        errors = _errors(posterior.estimate.recipe, draws, chunk, random)
        errors *= sds
        errors *= np.sqrt(batch.row_variance.variance)
        values += errors
        return original.scale.inverse(values) if original else values
    assert original is not None  # as a mean has a variance for nothing else
    check_has_mean(draws)
    shared = random.standard_normal(len(values))  # all rows have one smearing factor
    corrections = mean_corrections(posterior, original, batch, sds, shared)
    return original_mean(original.scale, values, corrections)


def _add_undrawn_effects(
    values: Array,
    posterior: PosteriorRecord,
    draws: Parameters,
    batch: NewBatch,
    chunk: Chunk,
    random: np.random.Generator,
) -> None:
    """Draw once for each level: an absorbed effect's error, or a new level's random effect."""
    recipe = posterior.estimate.recipe
    if recipe.absorbed:
        errors = posterior.groups.absorbed_errors(batch.members, len(values), random)
        values += draws.sigma[:, None] * errors
        return
    roots = draws.group_roots(posterior.estimate)
    for grouping, members, root in zip(recipe.random, batch.members, roots, strict=True):
        if len(new := np.flatnonzero(members.codes < 0)):
            level = new_level_numbers(grouping.levels, chunk.take(new))
            effects = root @ random.standard_normal((len(values), members.width, level.max() + 1))
            for term, of_term in enumerate(members.values):
                values[:, new] += effects[:, term, level] * of_term[new]


def _errors(recipe: Recipe, draws: Parameters, chunk: Chunk, random: np.random.Generator) -> Array:
    """Give standard errors, as draws × rows."""
    shape = (len(draws.sigma), chunk.size)
    if draws.nu is not None:
        return random.standard_t(draws.nu[:, None], shape)
    errors = random.standard_normal(shape)
    if recipe.correlation and (occasions := occasions_of(recipe, chunk)):
        distinct = Batch(recipe, chunk.take(occasions.first_rows))
        of_occasions = correlated(distinct, draws, errors[:, occasions.first_rows])
        errors[:, occasions.rows] = of_occasions[:, occasions.numbers]
    return errors
