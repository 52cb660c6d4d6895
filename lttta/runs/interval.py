"""A confidence interval for a mean over images that resemble their neighbours."""

import math

import numpy as np

FEWEST_BLOCKS = 10


def margin(shares: np.ndarray, weights: np.ndarray, strata: np.ndarray, reach: float = 1) -> float:
    """Half the 95% interval of `shares.sum()`, by resampling blocks of neighbouring images.

    The variance of such a bootstrap has a closed form, so nothing is drawn. How far the likeness
    reaches is unknown, so blocks of 1, 2, 4... images are tried, and the widest interval is taken.

    Args:
        shares: Each image's value times its weight.
        weights: They add up to 1.
        strata: Groups whose sizes are given. Differences between their means are no chance.
        reach: How large an image's value could well be.
    """
    groups = np.unique(strata, return_inverse=True)[1]
    means = np.bincount(groups, shares) / np.bincount(groups, weights)
    sums, widest = shares - weights * means[groups], 0.0
    # As if one more image had gone each way, so that a handful of lucky ones proves nothing.
    doubt = 2 * float(reach * weights.max()) ** 2
    while True:
        freedom = max(1, len(sums) - 1)
        variance = np.square(sums).sum() * len(sums) / freedom + doubt
        student = 1.96 + 2.4 / freedom + 3 / freedom**2  # Within 1% of the quantile, from 4 on.
        widest = max(widest, student * math.sqrt(variance))
        if len(sums) < 2 * FEWEST_BLOCKS:
            return widest
        sums = np.add.reduceat(sums, np.arange(0, len(sums), 2))
