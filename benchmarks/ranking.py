"""Count the rejections before 90% of the true candidates are confirmed, in score order and in learned order.

python -m benchmarks.ranking DATASET [--model DIRECTORY] [--splits train val test] [--threshold SCORE]

A simulated reviewer decides through the API from the data set's labels. The model must not have been trained
on the site.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import httpx2

from benchmarks.labelled_site import build_argument_parser, open_labelled_site
from testing.deployment import Json, fetch_all_items
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.datasets.voc import VocObject

TARGET_RECALL = 0.9
VERDICTS_PER_HAND_OUT = 10

# An image's name, and the index of one of its labels.
LabelKey = tuple[str, int]


@dataclass
class ReviewResult:
    initial_tree_count: int
    true_candidate_count: int
    rejections_at_target: int | None = None
    surfaced_decisions: Counter[str] = field(default_factory=Counter)
    # After each hand-out: the verdicts so far, the estimate of diseased trees in the queue, and their number.
    estimates: list[tuple[int, float, int]] = field(default_factory=list)


def find_label(tree: Json, labels: dict[str, list[VocObject]]) -> LabelKey | None:
    view = tree["views"][0]
    matches = match_boxes([view["box"]], [label.box for label in labels[view["image_name"]]])
    return (view["image_name"], matches[0]) if matches else None


def review_survey(
    client: httpx2.Client,
    survey_id: int,
    labels: dict[str, list[VocObject]],
    order: str,
    run_tasks: Callable[[], None],
) -> ReviewResult:
    """Decide every tree in `order`. A `difficult` label gives `unsure`, and a second box a rejection."""
    url = f"/surveys/{survey_id}"

    def find_true_labels(trees: Sequence[Json]) -> set[LabelKey]:
        label_keys = (find_label(tree, labels) for tree in trees)
        return {key for key in label_keys if key and not labels[key[0]][key[1]].difficult}

    queue_url = f"{url}/tree-cards?status=suspected&limit=1000"
    initial_trees = fetch_all_items(client, queue_url)
    true_labels = find_true_labels(initial_trees)
    result = ReviewResult(len(initial_trees), len(true_labels))
    confirmed_labels: set[LabelKey] = set()
    decisions: Counter[str] = Counter()
    body = {"order": order, "limit": VERDICTS_PER_HAND_OUT}
    while trees := client.post(f"{url}/hand-outs", json=body).raise_for_status().json()["items"]:
        for tree in trees:
            if (key := find_label(tree, labels)) is None:
                verdict = {"decision": "rejected"}
            elif labels[key[0]][key[1]].difficult:
                verdict = {"decision": "unsure"}
            elif key in confirmed_labels:
                verdict = {"decision": "rejected", "reason": "duplicate"}
            else:
                verdict = {"decision": "confirmed"}
                confirmed_labels.add(key)
            client.post(f"/trees/{tree['id']}/verdicts", json=verdict).raise_for_status()
            decisions[verdict["decision"]] += 1
            result.surfaced_decisions[verdict["decision"]] += tree["surfaced"]
            is_at_target = len(confirmed_labels & true_labels) >= math.ceil(TARGET_RECALL * len(true_labels))
            if is_at_target and result.rejections_at_target is None:
                result.rejections_at_target = decisions["rejected"]
        run_tasks()
        estimate = client.get(f"{url}/ranking").raise_for_status().json()["expected_diseased_count"]
        if estimate is not None and order == "learned":
            remaining_labels = find_true_labels(fetch_all_items(client, queue_url)) - confirmed_labels
            result.estimates.append((decisions.total(), estimate, len(remaining_labels)))
    return result


def print_result(order: str, result: ReviewResult) -> None:
    surfaced = result.surfaced_decisions
    print(
        f"{order}: {result.rejections_at_target} rejections before {TARGET_RECALL:.0%} of "
        f"{result.true_candidate_count} true candidates, among {result.initial_tree_count} trees. "
        f"Surfaced: {surfaced['confirmed']} confirmed, {surfaced['rejected']} rejected."
    )
    for verdict_count, estimate, actual_count in result.estimates[:: len(result.estimates) // 8 or 1]:
        print(f"  After {verdict_count} verdicts: {estimate:.0f} estimated to remain, {actual_count} remain")


def main() -> None:
    options = build_argument_parser(__doc__).parse_args()
    with open_labelled_site(options) as site:
        for order in ("score", "learned"):
            survey_id = site.search_images(order)
            print_result(order, review_survey(site.client, survey_id, site.labels, order, site.run_tasks))


if __name__ == "__main__":
    main()
