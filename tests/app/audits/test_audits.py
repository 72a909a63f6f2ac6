import json
import math

import pytest
import shapely
from pyproj import Transformer

from testing.deployment import fetch_all_items, submit_job
from tests.scripted_survey import get_cell_box, make_detection
from tests.synthetic_images import make_test_image, write_jpeg
from wiltwatch_app.audits.sampling_frame import build_sampling_frame
from wiltwatch_app.db.images import Image
from wiltwatch_app.geo.placement import load_placement


def post_json(client, url, **body):
    return client.post(url, json=body).raise_for_status().json()


def draw_audit(survey, **body):
    response = survey.client.post(f"{survey.url}/audits", json={"plot_count": 60, "seed": 1} | body)
    assert response.status_code == 201
    url = f"/audits/{response.json()['id']}"
    return url, fetch_all_items(survey.client, f"{url}/plots?limit=3")


def complete_plots(client, plots):
    for plot in plots:
        assert post_json(client, f"/audit-plots/{plot['id']}/completion")["completed"]


def lease_sweep_plots(survey, **body):
    survey.client.post(f"{survey.url}/sweep").raise_for_status()
    survey.run_tasks()
    return post_json(survey.client, f"{survey.url}/plot-hand-outs", **{"limit": 100} | body)["items"]


def compute_total_area(plots):
    shapes = (
        shapely.geometry.shape(plot["outline"]) if plot["outline"] else shapely.box(*plot["box"])
        for plot in plots
    )
    return sum(shape.area for shape in shapes)


def put_compartment(client, x0, y0, x1, y1):
    """Import one compartment, in metres east and south of the scripted mosaics' corner."""
    transformer = Transformer.from_crs(32651, 4326, always_xy=True)
    box = shapely.box(284_000 + x0, 4_007_000 - y1, 284_000 + x1, 4_007_000 - y0)
    boundary = shapely.transform(box, transformer.transform, interleaved=False)
    feature = {"type": "Feature", "properties": {"name": "1"}, "geometry": shapely.geometry.mapping(boundary)}
    client.put("/compartment-files/a.geojson", content=json.dumps({"features": [feature]})).raise_for_status()


@pytest.mark.both_databases
def test_census_audit_counts_trees_confirmed_since_draw(scripted_survey):
    survey, client = scripted_survey, scripted_survey.client
    survey.add_image([make_detection(cell, 0.9) for cell in (0, 2, 4, 6, 8, 10)])
    [second_image] = survey.add_image([])["images"]
    survey.decide_cells([0, 2, 4, 6], "confirmed")
    url, plots = draw_audit(survey)
    audit = client.get(url).json()
    assert (audit["plot_count"], audit["bounded"], audit["recall"]["estimate"]) == (4, False, None)
    assert [plot["inclusion_probability"] for plot in plots] == [1] * 4

    image_url, original = f"/images/{plots[0]['image_id']}", survey.get_trees_by_cell()[0]
    # This centre is on the corner of all four plots.
    post_json(client, f"{image_url}/trees", box=(280, 280, 320, 320))
    duplicate = post_json(client, f"/images/{second_image['id']}/trees", box=get_cell_box(0))
    post_json(client, f"/trees/{duplicate['id']}/merge", tree_id=original["id"])
    survey.decide_cells([6], "rejected")
    survey.decide_cells([8], "confirmed")
    complete_plots(client, plots + plots)
    audit = client.get(url).json()
    assert audit["missed_tree_count"] == {"estimate": 2, "low": 2, "high": 3}
    assert audit["recall"] == {"estimate": 0.6, "low": 0.5, "high": 0.6}
    areas = fetch_all_items(client, f"{image_url}/checked-areas")
    assert [area["box"] for area in areas] == [plot["box"] for plot in plots]

    client.delete(f"/checked-areas/{areas[0]['id']}").raise_for_status()
    client.delete(f"/audit-plots/{plots[1]['id']}/completion").raise_for_status()
    assert client.get(url).json()["completed_plot_count"] == 2
    assert len(fetch_all_items(client, f"{image_url}/checked-areas")) == 2


def test_audit_covers_overlap_once_and_includes_image_without_position(scripted_survey):
    survey = scripted_survey
    for east_m in (0, 0, 20):
        survey.add_image([], east_m)
    survey.add_image([], is_georeferenced=False)
    _, plots = draw_audit(survey)
    assert compute_total_area(plots) == 800 * 600 + 600 * 600
    assert compute_total_area(lease_sweep_plots(survey)) == 800 * 600 + 600 * 600


def test_audit_is_reproducible_and_extends_its_sample(scripted_survey):
    survey, client = scripted_survey, scripted_survey.client
    for east_m in (0, 100, 200):
        survey.add_image([], east_m)
    (url, plots), (_, same_plots), (_, other_plots) = (
        draw_audit(survey, plot_count=4, seed=seed) for seed in (1, 1, 2)
    )
    first, same, other = (
        [(plot["image_id"], plot["box"]) for plot in items] for items in (plots, same_plots, other_plots)
    )
    assert first == same != other
    assert client.post(f"/audit-plots/{plots[-1]['id'] + 1}/completion", json={}).status_code == 404
    post_json(client, f"/images/{plots[0]['image_id']}/trees", box=[*plots[0]["box"]])
    complete_plots(client, plots)
    assert client.get(url).json()["missed_tree_count"]["estimate"] == 3

    assert client.patch(url, json={"plot_count": 3}).status_code == 409
    assert client.patch(url, json={"plot_count": 6}).json()["completed_plot_count"] == 4
    extended_plots = fetch_all_items(client, f"{url}/plots")
    assert [plot["id"] for plot in extended_plots[:4]] == [plot["id"] for plot in plots]
    assert [plot["inclusion_probability"] for plot in extended_plots] == [0.5] * 6


def test_audit_refuses_bad_requests(reviewer_client, station_client, row_factory):
    url = f"/surveys/{row_factory.create_survey().id}/audits"
    assert reviewer_client.post(url, json={}).json()["code"] == "audit_no_ground"
    assert reviewer_client.post(url, json={"plot_count": 1001}).status_code == 422
    assert reviewer_client.post("/surveys/99/audits", json={}).status_code == 404
    assert station_client.post(url, json={}).status_code == 403


def test_sampling_frame_covers_real_flight_once(real_data_directory, scripted_survey, context, db):
    paths = sorted((real_data_directory / "flights/brighton-strips").glob("DJI_*"))[:3]
    scripted_survey.script_detections([])
    survey_id = submit_job(scripted_survey.client, paths, survey="flight")["survey_id"]
    scripted_survey.run_tasks()
    frame = build_sampling_frame(db, context.storage, survey_id, 40, {})
    images = [db.get(Image, image_id) for image_id in frame.image_ids.tolist()]
    parts = [
        load_placement(image.placement).transform_to_ground(region)
        for image, region in zip(images, frame.regions, strict=True)
    ]
    footprints = [shapely.geometry.shape(db.get(Image, key).footprint) for key in frame.searched_image_ids]
    expected_area = shapely.union_all(footprints).area
    assert shapely.area(footprints).sum() > 1.3 * expected_area
    assert shapely.area(parts).sum() / expected_area == pytest.approx(1, abs=0.02)
    assert shapely.union_all(parts).area / expected_area == pytest.approx(1, abs=0.02)


def test_sweep_ranks_unboxed_colour_and_candidates_first(scripted_survey, context, tmp_path):
    survey = scripted_survey
    survey.script_detections([make_detection(13, 0.9), make_detection(100, 0.25)])
    path = write_jpeg(tmp_path / "a.jpg", make_test_image(600, 600, [get_cell_box(13), (430, 230, 470, 270)]))
    job = submit_job(survey.client, [path], survey="S", gsd=0.1)
    survey.run_tasks()
    survey.url = f"/surveys/{job['survey_id']}"
    # An upgraded or restored installation has none, so the sweep must compute them.
    for anomaly_path in context.settings.data_dir.rglob("colour-anomalies-*"):
        anomaly_path.unlink()
    plots = lease_sweep_plots(survey)
    assert [plot["box"] for plot in plots[:3]] == [
        [400, 200, 500, 300],
        [200, 400, 300, 500],
        [0, 0, 100, 100],
    ]
    assert [tree["box"] for tree in plots[2]["trees"]] == [list(get_cell_box(13))]


@pytest.mark.both_databases
def test_sweep_hands_out_each_piece_of_ground_once(scripted_survey):
    survey, client = scripted_survey, scripted_survey.client
    survey.add_image([])
    [hidden_image] = survey.add_image([])["images"]
    post_json(client, f"/images/{hidden_image['id']}/checked-areas", box=[0, 0, 250, 600])
    tree = post_json(client, f"/images/{hidden_image['id']}/trees", box=[430, 230, 470, 270])
    first_plots = lease_sweep_plots(survey, limit=5, device="a")
    [shown_tree] = first_plots[0]["trees"]
    assert (shown_tree["id"], shown_tree["has_view"]) == (tree["id"], False)
    assert shapely.box(*shown_tree["box"]).centroid.distance(shapely.Point(450, 250)) < 1
    complete_plots(client, first_plots[:2])
    second_plots = lease_sweep_plots(survey, device="b")
    assert compute_total_area(first_plots + second_plots) == 350 * 600
    assert lease_sweep_plots(survey, device="a", keep=[first_plots[2]["id"]]) == first_plots[3:]
    assert lease_sweep_plots(survey, device="c") == []


def test_compartment_is_clean_only_when_checked(scripted_survey):
    survey = scripted_survey
    [image] = survey.add_image([])["images"]
    put_compartment(survey.client, 10, 10, 20, 20)

    def check_area(box):
        post_json(survey.client, f"/images/{image['id']}/checked-areas", box=box)
        [report] = survey.get_json("/compartments")["items"]
        return report["outcome"], report["checked_share"]

    assert check_area([300, 300, 600, 600]) == ("nothing_detected", 0)
    assert check_area([0, 0, 150, 300]) == ("nothing_detected", 0.5)
    assert check_area([150, 0, 300, 300]) == ("clean", 1)


def test_compartment_is_clean_when_current_audit_bounds_misses(scripted_survey):
    survey, client = scripted_survey, scripted_survey.client
    for index in range(12):
        survey.add_image([], east_m=60 * index)

    def get_report():
        [report] = survey.get_json("/compartments")["items"]
        return report["outcome"], report["max_missed_tree_count"]

    put_compartment(client, 0, 0, 720, 60)
    url, plots = draw_audit(survey, plot_count=9)
    complete_plots(client, plots[:-1])
    assert get_report() == ("nothing_detected", None)
    complete_plots(client, plots[-1:])
    outcome, limit = get_report()
    # With 9 of 48 plots searched, 14 scattered trees are all overlooked in 5% of audits.
    assert outcome == "nothing_detected"
    assert math.log(0.05) / math.log(39 / 48) < limit < 20

    client.patch(url, json={"plot_count": 44}).raise_for_status()
    complete_plots(client, fetch_all_items(client, f"{url}/plots"))
    assert survey.get_json("/compartments")["items"][0]["checked_share"] < 0.95
    assert get_report()[0] == "clean"
    survey.add_image([], east_m=1000)
    assert client.get(url).json()["outdated"]
    assert get_report() == ("nothing_detected", None)
