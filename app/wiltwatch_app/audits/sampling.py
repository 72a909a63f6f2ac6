"""Stratified random sampling of plots. Pure functions on arrays."""

from dataclasses import dataclass

import numpy as np

from wiltwatch_models.core.boxes import Floats, Indices

MAX_STRATUM_COUNT = 6
_MIN_PLOTS_PER_STRATUM = 5
# The design assumes that this fraction of the misses is spread evenly, whatever the suspicion. It limits the
# weight of the least suspicious plots, and so the cost of a misleading suspicion.
_UNIFORM_FRACTION = 0.5


@dataclass(frozen=True)
class SampleDesign:
    """Every prefix of `order` is a simple random sample within each stratum."""

    order: Indices  # (N,) a permutation of the plots
    strata: Indices  # (N,) each plot's stratum, from 0 for the least suspicious


def design_sample(
    areas: Floats, suspicions: Floats, plot_count: int, generator: np.random.Generator
) -> SampleDesign:
    """Stratify N plots by `areas` and non-negative `suspicions`, both (N,), and order them at random.

    The first `plot_count` plots include every stratum. The allocation is Neyman's for Poisson counts:
    proportional to the square root of the expected count.
    """
    area_fractions = areas / areas.sum()
    suspicion_fractions = suspicions / suspicions.sum() if suspicions.any() else area_fractions
    sizes = np.sqrt(_UNIFORM_FRACTION * area_fractions + (1 - _UNIFORM_FRACTION) * suspicion_fractions)
    strata = _assign_strata(sizes, min(max(plot_count // _MIN_PLOTS_PER_STRATUM, 1), MAX_STRATUM_COUNT))
    sort_keys = np.empty(len(sizes))
    for stratum in range(strata.max() + 1):
        members = generator.permutation(np.flatnonzero(strata == stratum))
        sort_keys[members] = np.arange(len(members)) / sizes[members].sum()
    return SampleDesign(np.lexsort((-strata, sort_keys)), strata)


def _assign_strata(sizes: Floats, max_stratum_count: int) -> Indices:
    """Cut the sorted `sizes` into consecutively numbered strata of about equal total size."""
    order = np.argsort(sizes, kind="stable")
    midpoints = np.cumsum(sizes[order]) - sizes[order] / 2
    strata = np.empty(len(sizes), np.intp)
    strata[order] = np.unique(midpoints * max_stratum_count // sizes.sum(), return_inverse=True)[1]
    return strata
