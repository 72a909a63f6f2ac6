"""Routes for a survey's images and their ground coverage."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from wiltwatch_app.api.dependencies import Db, SurveyDep
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.review import coverage

router = APIRouter(tags=["surveys"])


class ImageName(BaseModel):
    id: int
    name: str


@router.get("/surveys/{survey_id}/coverage")
def read_coverage(survey: SurveyDep, db: Db) -> coverage.Coverage:
    return coverage.compute_coverage(db, survey)


@router.get("/surveys/{survey_id}/spot", name="find_spot")
def find_best_image(
    survey: SurveyDep,
    lon: Annotated[float, Query(ge=-180, le=180)],
    lat: Annotated[float, Query(ge=-90, le=90)],
    db: Db,
) -> coverage.Spot:
    """The image that shows a place best, and the place's pixel in it."""
    return coverage.find_best_image_position(db, survey.id, lon, lat)


@router.get("/surveys/{survey_id}/unplaced-images", name="list_unplaced_images")
def list_ungeoreferenced_images(survey: SurveyDep, paging: Paging, db: Db) -> Page[ImageName]:
    """Searched images that are on no map."""
    rows = coverage.list_ungeoreferenced_images(db, survey.id, paging)
    return paging.build_page(
        [ImageName(id=image_id, name=name) for image_id, name in rows], lambda image: image.id
    )
