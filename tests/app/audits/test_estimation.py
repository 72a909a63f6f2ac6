from dataclasses import astuple, replace

import numpy as np
import pytest

from wiltwatch_app.audits import estimation
from wiltwatch_app.audits.estimation import PlotSample, compute_recall, estimate_missed_count
from wiltwatch_app.audits.sampling import design_sample
from wiltwatch_app.audits.sampling_frame import AUDIT_PLOT_SIDE_M

AUDIT_COUNT, PLOT_COUNT = 200, 60


def make_sample(stratum_sizes, strata, found_counts):
    plot_count = len(strata)
    arrays = np.array(stratum_sizes), np.array(strata), np.ones(plot_count, bool)
    return PlotSample(*arrays, np.array(found_counts, float), np.zeros(plot_count))


def simulate_audit(generator, trees_per_ha, recall, evidence_rate, plots_per_side=25):
    """Audit a square forest whose trees stand in groups of eight, with a standard deviation of 15 m.

    A miss leaves evidence with probability `evidence_rate`, among 0.3 false pieces in each plot. Return the
    complete sample, the strata of all plots in order, and the true confirmed and missed counts.
    """
    side_m, total_count = plots_per_side * AUDIT_PLOT_SIDE_M, plots_per_side**2
    tree_count = generator.poisson(trees_per_ha * side_m**2 / 10_000)
    centres = generator.uniform(0, side_m, (max(tree_count // 8, 1), 2))
    positions = (generator.choice(centres, tree_count) + generator.normal(0, 15, (tree_count, 2))) % side_m
    plot_indices = (positions // AUDIT_PLOT_SIDE_M).astype(int) @ (plots_per_side, 1)
    is_missed = generator.random(tree_count) > recall
    missed_counts = np.bincount(plot_indices[is_missed], minlength=total_count)
    suspicions = generator.binomial(missed_counts, evidence_rate) + generator.poisson(0.3, total_count)
    design = design_sample(np.ones(total_count), suspicions, PLOT_COUNT, generator)
    drawn = design.order[:PLOT_COUNT]
    sample = make_sample(np.bincount(design.strata), design.strata[drawn], missed_counts[drawn])
    return sample, design.strata[design.order], (~is_missed).sum(), is_missed.sum()


def measure_recall_intervals(select_complete=lambda sample: sample.is_complete, **forest):
    """Return the share of `AUDIT_COUNT` intervals that hold the true recall, and their widths."""
    generator, hit_count, widths = np.random.default_rng(1), 0, []
    for _ in range(AUDIT_COUNT):
        sample, _, confirmed_count, missed_count = simulate_audit(generator, **forest)
        is_complete = select_complete(sample)
        sample = replace(sample, is_complete=is_complete, found_counts=sample.found_counts * is_complete)
        recall = compute_recall(confirmed_count, estimate_missed_count(sample))
        hit_count += recall.low <= confirmed_count / (confirmed_count + missed_count) <= recall.high
        widths.append(recall.high - recall.low)
    return hit_count / AUDIT_COUNT, np.array(widths)


@pytest.mark.parametrize("evidence_rate", [0, 0.6])
@pytest.mark.parametrize("recall", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("trees_per_ha", [1, 20])
def test_recall_interval_holds_true_recall(trees_per_ha, recall, evidence_rate):
    coverage, widths = measure_recall_intervals(
        trees_per_ha=trees_per_ha, recall=recall, evidence_rate=evidence_rate
    )
    # docs/audits.md cites these figures.
    print(f"Coverage {coverage:.1%}, mean width {widths.mean():.3f}, maximum {widths.max():.3f}")
    assert coverage >= 0.9
    if trees_per_ha == 20:
        assert (widths.max() if evidence_rate else widths.mean()) <= 0.2


@pytest.mark.parametrize("trees_per_ha", [1, 20])
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"select_complete": lambda _: np.arange(PLOT_COUNT) < 12}, id="first_plots"),
        pytest.param({"select_complete": lambda sample: sample.found_counts == 0}, id="empty_plots"),
        pytest.param({"select_complete": lambda sample: sample.found_counts > 0}, id="occupied_plots"),
        pytest.param({"plots_per_side": 8}, id="near_census"),
    ],
)
def test_recall_interval_holds_for_partial_audit_and_small_survey(trees_per_ha, options):
    coverage, _ = measure_recall_intervals(
        trees_per_ha=trees_per_ha, recall=0.7, evidence_rate=0.6, **options
    )
    assert coverage >= 0.9


def test_estimate_missed_count_weights_each_stratum():
    sample = make_sample([100, 4], [1, 0, 1, 0], [3, 1, 1, 0])
    assert estimate_missed_count(sample).estimate == 100 * 0.5 + 4 * 2


def test_estimate_missed_count_matches_exact_poisson_limits():
    # Garwood's 95% limits are 0 to 3.689 for no event, and 1.623 to 11.668 for five.
    for found_count, low, high in [(0, 0, 3.689), (5, 1.623, 11.668)]:
        sample = make_sample([100_000], [0] * 100, np.arange(100) < found_count)
        expected = 1000 * found_count, 1000 * low, 1000 * high
        assert astuple(estimate_missed_count(sample)) == pytest.approx(expected, rel=0.01)


def test_census_is_exact_and_undecided_trees_raise_only_upper_limit():
    sample = make_sample([3], [0, 0, 0], [1, 0, 0])
    assert astuple(compute_recall(3, estimate_missed_count(sample))) == (0.75, 0.75, 0.75)
    assert astuple(estimate_missed_count(replace(sample, undecided_counts=np.ones(3)))) == (1, 1, 4)
    assert astuple(compute_recall(0, estimation.Interval(0, 0, 0))) == (None, 0, 1)


def test_count_plots_to_halve_interval_halves_it():
    generator = np.random.default_rng(2)
    sample, strata, _, _ = simulate_audit(generator, 20, 0.7, 0.6)
    empty_sample = replace(sample, found_counts=np.zeros(PLOT_COUNT))
    plot_count = PLOT_COUNT + estimation.count_plots_to_halve_interval(empty_sample, strata)
    extended_sample = make_sample(sample.stratum_sizes, strata[:plot_count], np.zeros(plot_count))
    ratio = estimate_missed_count(extended_sample).high / estimate_missed_count(empty_sample).high
    assert 0.4 < ratio < 0.52
    # With many finds the width follows sqrt(1 / n - 1 / N), which 186 of 625 plots halve.
    assert 90 < estimation.count_plots_to_halve_interval(sample, strata) < 150
    assert estimation.count_plots_to_halve_interval(sample, strata[:70]) is None


@pytest.mark.parametrize("plot_count", [1, 2, 9, 10, 31, 60])
def test_design_sample_gives_every_plot_a_positive_probability(plot_count):
    generator = np.random.default_rng(plot_count)
    suspicions = np.where(np.arange(300) < 10, 1000.0, 0)
    design = design_sample(generator.uniform(1, 1600, 300), suspicions, plot_count, generator)
    sample_sizes = np.bincount(design.strata[design.order[:plot_count]], minlength=design.strata.max() + 1)
    probabilities = (sample_sizes / np.bincount(design.strata))[design.strata]
    assert sorted(design.order) == list(range(300))
    assert probabilities.min() > 0
    assert plot_count < 10 or probabilities[:10].min() > 1.5 * probabilities.min()
