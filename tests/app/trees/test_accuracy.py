"""Linking accuracy against ground truth. The benchmarks measure the same on more flights."""

from dataclasses import replace

import numpy as np

from testing.flight_simulation import FlightConditions, simulate_flight
from testing.scenarios.linking import link_flight
from testing.scenarios.tie_points import link_points, read_flight, subsample_tie_points
from wiltwatch_app.geo.camera import Attitude
from wiltwatch_app.trees import link_scope


def test_link_survey_matches_brighton_tie_points(context, real_data_directory):
    photos = read_flight(real_data_directory / "flights" / "brighton")
    results = [
        link_points(context, photos, subsample_tie_points(photos, seed), features=True)
        for seed in range(100, 104)
    ]
    pair_count, true_positives, false_positives = np.sum(
        [(result.pair_count, result.correct_count, result.incorrect_count) for result in results], axis=0
    )
    assert pair_count >= 15
    assert true_positives >= 0.95 * pair_count
    assert false_positives <= 0.01 * (true_positives + false_positives)


def test_link_survey_split_and_fuse_rates_below_2_percent_on_hilly_flight(context):
    result = link_flight(context, simulate_flight(200, 100, FlightConditions()))
    assert result.score.tree_count > 250
    assert result.score.split_rate < 0.02
    assert result.score.merge_rate < 0.02
    assert np.median(result.error_m) < 1.5
    assert np.mean(result.error_m <= result.accuracy_m) >= 0.9


def override_placements(flight, get_overrides):
    photos = [
        replace(photo, placement=photo.placement.model_copy(update=get_overrides(index, photo.placement)))
        for index, photo in enumerate(flight.photos)
    ]
    return replace(flight, photos=photos)


def test_link_survey_handles_different_take_off_elevations(context):
    def offset_height(index, placement):
        return {"altitude_m": placement.height_m + 500, "height_m": placement.height_m + 30 * (index >= 14)}

    result = link_flight(
        context, override_placements(simulate_flight(21, 5, FlightConditions()), offset_height)
    )
    assert result.score.split_rate < 0.1


def test_link_survey_uses_tie_points_for_sparse_trees_and_rotated_photo(context):
    def rotate_third_photo(index, placement):
        return {"attitude": Attitude(yaw=placement.attitude.yaw + 180 * (index == 2), pitch=-90)}

    sparse_flight = simulate_flight(
        8, 4, FlightConditions(trees_per_ha=3, terrain_amplitude_m=10, miss_rate=0.2)
    )
    assert len(sparse_flight.photos[2].boxes)
    result = link_flight(context, override_placements(sparse_flight, rotate_third_photo), features=True)
    assert (result.score.split_rate, result.score.merge_rate) == (0, 0)
    assert (result.error_m <= result.accuracy_m).all()


def test_link_survey_in_parts_is_as_accurate_as_in_one_task(context, monkeypatch):
    flight = simulate_flight(48, 100, FlightConditions(trees_per_ha=10))
    expected = link_flight(context, flight).score
    monkeypatch.setattr(link_scope, "MAX_REQUESTED_IMAGES", 16)
    actual = link_flight(context, flight).score
    assert actual.tree_count > 50
    assert actual.split_rate <= expected.split_rate + 0.02
    assert actual.merge_rate <= expected.merge_rate + 0.02
