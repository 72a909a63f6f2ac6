"""Localized display labels for the API's enum values, shared by templates and scripts."""

from functools import cache

from wiltwatch_web.i18n import load_translations


@cache
def get_display_labels(language: str) -> dict[str, dict[str, str]]:
    _ = load_translations(language).gettext
    return {
        "status": {
            "suspected": _("Suspected"),
            "confirmed": _("Confirmed"),
            "unsure": _("Unsure"),
            "rejected": _("Rejected"),
        },
        "stage": {"yellowing": _("Yellowing"), "red": _("Red"), "grey": _("Grey")},
        "reason": {
            "roof_or_vehicle": _("Roof or vehicle"),
            "bare_ground": _("Bare ground"),
            "broadleaf": _("Broadleaf"),
            "other": _("Other"),
            "duplicate": _("Duplicate"),
        },
        "finding": {
            "pine_wilt": _("Pine wilt"),
            "other_cause": _("Another cause"),
            "felled": _("Felled"),
            "not_found": _("Not found"),
            "standing": _("Still standing"),
            "gone": _("Gone"),
            "cleared": _("Record withdrawn"),
        },
        "treatment": {
            "chipped": _("Chipped"),
            "burned": _("Burned"),
            "fumigated": _("Fumigated"),
            "netted": _("Covered with wire mesh"),
            "buried": _("Buried"),
            "removed": _("Taken away"),
            "other": _("Other"),
        },
        "lab_result": {
            "pending": _("Awaiting the result"),
            "positive": _("Nematode found"),
            "negative": _("No nematode found"),
            "inconclusive": _("Inconclusive"),
        },
        "flag": {"far_from_tree": _("Far from the tree"), "photo_reused": _("Photo used twice")},
        "task": {"fell": _("Fell"), "check": _("Ground check"), "rework": _("Rework")},
        "item_state": {
            "pending": _("To do"),
            "felled": _("Felled"),
            "pine_wilt": _("Pine wilt"),
            "other_cause": _("Another cause"),
            "not_found": _("Not found"),
            "gone": _("Gone"),
            "cancelled": _("Cancelled"),
        },
        "inspection": {"passed": _("Passed"), "failed": _("Not passed")},
        "defect": {
            "still_standing": _("Still standing"),
            "stump_too_high": _("Stump too high"),
            "debris_left": _("Branches left on the ground"),
            "not_treated": _("Wood or stump not treated"),
            "other": _("Other"),
        },
        "outcome": {
            "affected": _("Diseased trees"),
            "undecided": _("To review"),
            "failed": _("Processing failed"),
            "processing": _("Being searched"),
            "partly_flown": _("Partly flown"),
            "nothing_detected": _("Nothing detected"),
            "clean": _("Clean"),
            "not_flown": _("Not flown"),
        },
        "progress": {
            "queued": _("Waiting"),
            "running": _("Searching"),
            "done": _("Done"),
            "failed": _("Failed"),
            "cancelled": _("Cancelled"),
        },
        "role": {
            "station": _("Ground station"),
            "crew": _("Crew"),
            "reviewer": _("Reviewer"),
            "admin": _("Admin"),
        },
        "resource": {
            "account": _("account"),
            "apikey": _("key"),
            "audit": _("audit"),
            "checkedarea": _("checked area"),
            "compartment": _("compartment"),
            "fieldphoto": _("photo"),
            "image": _("image"),
            "inspection": _("inspection"),
            "job": _("job"),
            "plot": _("plot"),
            "report": _("report"),
            "survey": _("survey"),
            "training": _("training"),
            "tree": _("tree"),
            "workorder": _("work order"),
        },
    }
