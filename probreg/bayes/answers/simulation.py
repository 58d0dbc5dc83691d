"""Joint draws of new rows. `prediction` needs each row's margin alone, and draws less."""

import numpy as np

from probreg.bayes.answers.prediction import DrawnMeans, check_has_mean, mean_corrections
from probreg.bayes.correlated.whitening import correlated
from probreg.bayes.model.draws import Parameters
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.source import Chunk
from probreg.design.new_rows import NewBatch
from probreg.design.recipe import Batch, Recipe
from probreg.design.sharing import new_level_numbers, occasions_of
from probreg.inference.prediction.original import Original, original_mean
from probreg.numerics.arrays import Array


def simulate(
    posterior: PosteriorRecord,
    batch: NewBatch,
    chunk: Chunk,
    is_observed: bool,
    original: Original | None,
    random: np.random.Generator,
) -> Array:
    """Give draws × rows of the response, or of its mean. `chunk` has the rows' labels and times."""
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
