"""The survey, tree, image, account and admin pages."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from wiltwatch_app.api.dependencies import Admin, ContextDep, Crew, Db, ImageDep, SurveyDep, TreeDep
from wiltwatch_app.audits.results import load_survey_estimate
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.imagery.file_names import IMAGE_SUFFIXES, LIST_SUFFIXES, WORLD_SUFFIXES
from wiltwatch_app.training.reruns import count_outdated_images
from wiltwatch_models.core.directory_walk import HIDDEN_PREFIXES
from wiltwatch_web import work_orders
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui")

_FILE_NAME_RULES = {
    "fileNames": {
        "pictures": [*IMAGE_SUFFIXES, *WORLD_SUFFIXES],
        "lists": LIST_SUFFIXES,
        "hidden": HIDDEN_PREFIXES,
    }
}


@router.get("")
def show_home_page(caller: Crew, request: Request, db: Db, context: ContextDep) -> Response:
    if caller.role is Role.CREW:
        return RedirectResponse(work_orders.CREW_HOME_PATH, 303)
    outdated_count = count_outdated_images(db, context.storage)
    return render_page(request, "home.html", data=_FILE_NAME_RULES, outdated_count=outdated_count)


@router.get("/surveys/{survey_id}")
def show_survey_overview(survey: SurveyDep, request: Request, db: Db, context: ContextDep) -> Response:
    outdated_count = count_outdated_images(db, context.storage, survey.id)
    return render_page(
        request,
        "survey.html",
        survey=survey,
        audit=load_survey_estimate(db, survey.id),
        data=_FILE_NAME_RULES,
        outdated_count=outdated_count,
    )


@router.get("/surveys/{survey_id}/review")
def show_review_page(survey: SurveyDep, request: Request) -> Response:
    return render_page(request, "review.html", survey=survey)


@router.get("/surveys/{survey_id}/grid")
def show_review_grid(survey: SurveyDep, request: Request) -> Response:
    return render_page(request, "grid.html", survey=survey)


@router.get("/surveys/{survey_id}/list")
def show_tree_list(survey: SurveyDep, request: Request) -> Response:
    return render_page(request, "list.html", survey=survey)


@router.get("/surveys/{survey_id}/map")
def show_survey_map(survey: SurveyDep, request: Request, context: ContextDep) -> Response:
    settings = context.settings
    basemap = settings.basemap_url and {"url": settings.basemap_url, "credit": settings.basemap_credit}
    return render_page(request, "map.html", survey=survey, data={"basemap": basemap})


@router.get("/trees/{tree_id}")
def show_tree_page(tree: TreeDep, request: Request, db: Db) -> Response:
    if tree.merged_into_id:
        return RedirectResponse(f"/ui/trees/{tree.merged_into_id}")
    survey = get_row(db, Survey, tree.survey_id)
    return render_page(request, "tree.html", survey=survey, data={"treeId": tree.id}, tree=tree)


@router.get("/images/{image_id}")
def show_image_page(image: ImageDep, request: Request) -> Response:
    return render_page(request, "image.html", survey=image.survey, data={"imageId": image.id}, image=image)


@router.get("/account")
def show_account_page(_caller: Crew, request: Request) -> Response:
    return render_page(request, "account.html")


@router.get("/admin")
def show_admin_page(_admin: Admin, request: Request) -> Response:
    return render_page(request, "admin.html")
