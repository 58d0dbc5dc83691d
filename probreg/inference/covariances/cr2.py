"""CR2: each cluster's residuals times (I - H_gg)^-½, with Satterthwaite's df.

Where a leverage is 1, that is the root of the pseudo-inverse (Pustejovsky and Tipton 2018). With
M = Q_g'Q_g, a cluster's corrected score is (I - M)^-½·Q_g'e_g. Clusters are decomposed while they
fit in memory. The rest have little leverage, so a short series in M does.
"""

import numpy as np

from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clusters import (
    ClusterKeys,
    clustering,
    sum_of_blind,
)
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Smaller
from probreg.inference.covariances.leverage import (
    ClusterRows,
    blind_directions,
    decompose,
    gram_of_rows,
    stacked,
    stays_sparse,
    whitened_gram,
)
from probreg.inference.covariances.low_leverage import (
    LOW_LEVERAGE,
    LowLeverageClusters,
    scores_and_grams,
)
from probreg.inference.covariances.satterthwaite import Satterthwaite

# All the clusters are decomposed up to so many cells, unless both rows and clusters are many.
DECOMPOSED_CELLS = 2_000_000
DECOMPOSED_ROWS = 50_000
DECOMPOSED_CLUSTERS = 2_000


def two_way(first: Covariance, second: Covariance) -> Covariance:
    """Give the sum for two clusterings, which is conservative but never negative."""
    return Covariance(
        first.estimate,
        "robust",
        first.matrix + second.matrix,
        Smaller(first.degrees, second.degrees),
        first.clusterings + second.clusterings,
        blind=sum_of_blind([first.blind, second.blind]),
        is_df_approximate=first.is_df_approximate or second.is_df_approximate,
        is_leverage_approximate=first.is_leverage_approximate or second.is_leverage_approximate,
        allows_for_weights=first.allows_for_weights,
    )


def cr2(
    estimate: Estimate, rows: Rows, keys_of: ClusterKeys, prior: ClusterRows | None = None
) -> Covariance:
    """Give CR2 for one clustering. `prior` holds any rows that are not the data's."""
    rank = estimate.rank
    matrix = np.zeros((rank, rank))
    high_keys = low = None
    used = estimate.row_counts.used
    is_large = used * rank > DECOMPOSED_CELLS or used > DECOMPOSED_ROWS
    if is_large and not (stays_sparse(estimate) or prior):
        sums, grams = scores_and_grams(estimate, rows, keys_of)
        is_low = sums.leverage <= LOW_LEVERAGE
        cells = np.minimum(sums.sizes, rank).sum() * rank
        if is_low.sum() > (0 if cells > DECOMPOSED_CELLS else DECOMPOSED_CLUSTERS):
            high_keys = sums.keys[~is_low]
            low = LowLeverageClusters(grams, sums.leverage * is_low, is_low)
            matrix += gram_of_rows(low.corrected(sums.scores.T).T)

    decomposed = []
    if high_keys is None or len(high_keys):
        scores = []
        for leverages, residuals in decompose(estimate, rows, keys_of, high_keys, prior):
            decomposed.append(leverages)
            scores.append(leverages.summed(residuals * np.sqrt(leverages.inflation)))
        matrix += whitened_gram(gram_of_rows(stacked(scores)), decomposed[0].basis)

    clusters = len(low.is_low) if low else sum(len(leverages.h) for leverages in decomposed)
    blind = blind_directions(decomposed)
    degrees = Satterthwaite(estimate.whitener, decomposed, low, blind, clusters)
    return Covariance(
        estimate,
        "robust",
        matrix,
        degrees,
        (clustering(keys_of, clusters),),
        blind=blind,
        is_df_approximate=not degrees.is_exact(),
    )
