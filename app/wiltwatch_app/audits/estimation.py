"""Estimation of the missed trees from a stratified sample of plots. Pure functions on arrays.

The trees in searched plots are known, so only those in the other plots are estimated. Their interval is the
gamma interval for a weighted sum of counts (Fay and Feuer, 1997), whose upper limit allows for one more find
at the largest weight. Unlike a normal interval, it does not collapse when few or no trees are found.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from wiltwatch_models.core.boxes import Floats, Indices

_TAIL_PROBABILITY = 0.025
# The only bound for a stratum with no searched plot: crowns 2 m apart in the largest plot.
MAX_TREES_PER_PLOT = 784


@dataclass(frozen=True)
class Interval:
    estimate: float | None
    low: float
    high: float


@dataclass(frozen=True)
class PlotSample:
    """The n plots of an audit in their drawn order, from H strata."""

    stratum_sizes: Indices  # (H,) the number of plots that could have been drawn
    strata: Indices  # (n,)
    is_complete: NDArray[np.bool_]  # (n,)
    found_counts: Floats  # (n,) trees that were confirmed since the audit was drawn
    undecided_counts: Floats  # (n,) trees that are still suspected or unsure

    @property
    def is_in_prefix(self) -> NDArray[np.bool_]:
        """Which plots precede the first incomplete one."""
        return np.logical_and.accumulate(self.is_complete)

    @property
    def is_bounded(self) -> bool:
        """Whether the interval's upper limit comes from searched plots in every stratum."""
        return len(np.unique(self.strata[self.is_in_prefix])) == len(self.stratum_sizes)


@dataclass(frozen=True)
class _StratumMoments:
    """Each array is (H,)."""

    sizes: Floats
    sample_sizes: Floats
    means: Floats
    variances: Floats
    # The expected count in a plot, given that it holds a particular tree.
    cluster_size: float


def estimate_missed_count(sample: PlotSample) -> Interval:
    """Return the number of trees in all plots that were not confirmed before the audit, with 95% limits.

    Reviewers may skip the plots that are hard to search, so the completed plots need not be a random sample.
    The interval therefore also spans that of the plots before the first incomplete one. Undecided trees
    count towards the upper limit only.
    """
    found_count = float(sample.found_counts.sum())
    possible_counts = sample.found_counts + sample.undecided_counts
    subsets = sample.is_complete, sample.is_in_prefix
    intervals = [
        _compute_total_interval(_compute_moments(sample, counts, is_included))
        for counts in (sample.found_counts, possible_counts)
        for is_included in subsets
    ]
    # The count is an integer, which matters where few plots are unsearched, so the limits round outwards.
    return Interval(
        intervals[0].estimate,
        max(math.floor(min(interval.low for interval in intervals)), found_count),
        math.ceil(max(interval.high for interval in intervals)),
    )


def compute_recall(confirmed_count: int, missed_count: Interval) -> Interval:
    """Return `confirmed_count` as a fraction of all trees. With no tree at all, the estimate is None."""

    def compute_fraction(count: float | None) -> float | None:
        total = 0 if count is None else confirmed_count + count
        return confirmed_count / total if total else None

    high = compute_fraction(missed_count.low)
    return Interval(
        compute_fraction(missed_count.estimate),
        compute_fraction(missed_count.high) or 0.0,
        1.0 if high is None else high,
    )


def compute_empty_domain_limit(sample: PlotSample) -> float:
    """Return the upper limit of the missed trees in any part of the ground where `sample` found none."""
    moments = _compute_moments(sample, sample.found_counts, sample.is_in_prefix)
    zeros = np.zeros(len(moments.sizes))
    return _compute_total_interval(replace(moments, means=zeros, variances=zeros)).high


def count_plots_to_halve_interval(sample: PlotSample, strata_in_order: Indices) -> int | None:
    """Return how many more plots would halve the interval of the missed count, at the rates seen so far.

    `strata_in_order` is the stratum of every plot that the audit has or can add. Return None if they are
    too few, or if `sample` is not bounded.
    """
    if not sample.is_bounded:
        return None
    moments = _compute_moments(sample, sample.found_counts, sample.is_in_prefix)

    def compute_width(plot_count: int) -> float:
        sample_sizes = np.bincount(strata_in_order[:plot_count], minlength=len(moments.sizes))
        interval = _compute_total_interval(replace(moments, sample_sizes=sample_sizes.astype(float)))
        return interval.high - interval.low

    plot_counts = range(int(sample.is_in_prefix.sum()), len(strata_in_order) + 1)
    target_width = compute_width(plot_counts.start) / 2
    index = bisect_left(plot_counts, True, key=lambda plot_count: compute_width(plot_count) <= target_width)
    return index if index < len(plot_counts) else None


def _compute_moments(sample: PlotSample, counts: Floats, is_included: NDArray[np.bool_]) -> _StratumMoments:
    strata, counts = sample.strata[is_included], counts[is_included]
    sample_sizes, sums, square_sums = (
        np.bincount(strata, counts**power, len(sample.stratum_sizes)) for power in (0, 1, 2)
    )
    means = sums / np.maximum(sample_sizes, 1)
    variances = (square_sums - sums * means) / np.maximum(sample_sizes - 1, 1)
    cluster_size = float(square_sums.sum() / sums.sum()) if sums.any() else 1.0
    # A few plots often understate the variance, so it is at least that of Poisson counts.
    return _StratumMoments(
        sample.stratum_sizes.astype(float), sample_sizes, means, np.maximum(variances, means), cluster_size
    )


def _compute_total_interval(moments: _StratumMoments) -> Interval:
    is_sampled = moments.sample_sizes > 0
    if not is_sampled.any():
        return Interval(None, 0.0, MAX_TREES_PER_PLOT * float(moments.sizes.sum()))
    unseen_sizes = np.where(is_sampled, moments.sizes - moments.sample_sizes, 0)
    # How many unsearched plots each searched plot represents.
    weights = unseen_sizes / np.maximum(moments.sample_sizes, 1)
    known_count = round(float(moments.sample_sizes @ moments.means), 6)
    mean = float(unseen_sizes @ moments.means)
    variance = float((weights * moments.sizes) @ moments.variances)
    max_weight = float(weights.max())
    extra_mean = moments.cluster_size * max_weight
    extra_variance = moments.cluster_size**2 * max_weight * (max_weight + 1)
    low = _compute_gamma_quantile(mean, variance, _TAIL_PROBABILITY)
    high = _compute_gamma_quantile(mean + extra_mean, variance + extra_variance, 1 - _TAIL_PROBABILITY)
    unsampled_size = float(moments.sizes[~is_sampled].sum())
    pooled_mean = known_count / float(moments.sample_sizes.sum())
    return Interval(
        known_count + mean + unsampled_size * pooled_mean,
        known_count + low,
        known_count + max(high, mean) + unsampled_size * MAX_TREES_PER_PLOT,
    )


def _compute_gamma_quantile(mean: float, variance: float, probability: float) -> float:
    return float(gammaincinv(mean**2 / variance, probability)) * variance / mean if mean else 0.0
