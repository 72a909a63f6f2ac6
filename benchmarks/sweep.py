"""Measure the share of the missed trees that a sweep of 10% of the ground recovers.

python -m benchmarks.sweep DATASET [--model DIRECTORY] [--splits train val test] [--threshold SCORE]

A simulated reviewer decides every suspected tree through the API, and then adds each label whose centre is in
a plot that is handed out. A miss is a label that is not `difficult` and matches no confirmed tree. The model
must not have been trained on the site.
"""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.labelled_site import LabelledSite, build_argument_parser, open_labelled_site
from benchmarks.ranking import review_survey
from testing.deployment import Json, fetch_all_items
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.core.detection import Box

GROUND_FRACTIONS = (0.05, 0.1, 0.2)


def find_missed_boxes(site: LabelledSite, survey_id: int) -> dict[str, list[Box]]:
    confirmed_boxes = defaultdict(list)
    for tree in fetch_all_items(site.client, f"/surveys/{survey_id}/tree-cards?status=confirmed"):
        confirmed_boxes[tree["views"][0]["image_name"]].append(tree["views"][0]["box"])
    missed_boxes = {}
    for name, labels in site.labels.items():
        boxes = [label.box for label in labels if not label.difficult]
        matched_indices = set(match_boxes(confirmed_boxes[name], boxes).values())
        missed_boxes[name] = [box for index, box in enumerate(boxes) if index not in matched_indices]
    return missed_boxes


def iter_sweep_plots(site: LabelledSite, survey_id: int) -> Iterator[Json]:
    url = f"/surveys/{survey_id}"
    while True:
        site.client.post(f"{url}/sweep").raise_for_status()
        site.run_tasks()
        hand_out = site.client.post(f"{url}/plot-hand-outs", json={"limit": 100}).raise_for_status().json()
        if not hand_out["items"]:
            return
        yield from hand_out["items"]


def search_plot(site: LabelledSite, plot: Json, missed_boxes: list[Box]) -> int:
    """Add each of `missed_boxes` whose centre is in `plot`, and complete it. Return how many were added."""
    x0, y0, x1, y1 = plot["box"]
    boxes = [
        box for box in missed_boxes if x0 <= (box[0] + box[2]) / 2 < x1 and y0 <= (box[1] + box[3]) / 2 < y1
    ]
    for box in boxes:
        site.client.post(f"/images/{plot['image_id']}/trees", json={"box": box}).raise_for_status()
    site.client.post(f"/audit-plots/{plot['id']}/completion", json={}).raise_for_status()
    return len(boxes)


def main() -> None:
    with open_labelled_site(build_argument_parser(__doc__).parse_args()) as site:
        survey_id = site.search_images("sweep")
        review_survey(site.client, survey_id, site.labels, "learned", site.run_tasks)
        missed_boxes = find_missed_boxes(site, survey_id)
        missed_count = sum(map(len, missed_boxes.values()))
        total_m2 = site.client.get(f"/surveys/{survey_id}/coverage").json()["unplaced_m2"]
        print(f"{missed_count} misses in {len(site.labels)} images, {total_m2 / 10_000:.1f} ha")
        fractions, swept_m2, recovered_count = list(GROUND_FRACTIONS), 0.0, 0
        for plot_count, plot in enumerate(iter_sweep_plots(site, survey_id)):
            x0, y0, x1, y1 = plot["box"]
            swept_m2 += (x1 - x0) * (y1 - y0) * site.gsd_m**2
            if swept_m2 > fractions[0] * total_m2:
                print(
                    f"{fractions.pop(0):.0%} of the ground, {plot_count} plots: {recovered_count} misses "
                    f"recovered, {recovered_count / max(missed_count, 1):.0%}"
                )
            if not fractions:
                break
            recovered_count += search_plot(site, plot, missed_boxes[plot["image_name"]])


if __name__ == "__main__":
    main()
